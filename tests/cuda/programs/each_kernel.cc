// Launches each kernel of the module that its argument names, with one block of 256 threads and one buffer.
#include <cuda.h>
#include <dlfcn.h>
#include <vector>
#include "check.h"

static void *driver = dlopen("libcuda.so.1", RTLD_NOW);

#define QUOTE(name) #name
#define CALL(name, ...) OK(((decltype(&name))dlsym(driver, QUOTE(name)))(__VA_ARGS__))

int main(int, char **argv) {
  CUcontext context;
  CUmodule module;
  CUdeviceptr results;
  unsigned count;
  CALL(cuInit, 0);
  CALL(cuDevicePrimaryCtxRetain, &context, 0);
  CALL(cuCtxSetCurrent, context);
  CALL(cuModuleLoad, &module, argv[1]);
  CALL(cuMemAlloc, &results, 256 * 16);
  CALL(cuModuleGetFunctionCount, &count, module);
  std::vector<CUfunction> kernels(count);
  CALL(cuModuleEnumerateFunctions, kernels.data(), count, module);
  void *arguments[] = {&results};
  for (CUfunction kernel : kernels) {
    CALL(cuLaunchKernel, kernel, 1, 1, 1, 256, 1, 1, 0, nullptr, arguments, nullptr);
    CALL(cuCtxSynchronize);
  }
  printf("%u kernels\nok\n", count);
}
