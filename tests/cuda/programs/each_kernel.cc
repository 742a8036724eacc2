// Launches each kernel of the module that its argument names, with one block of 256 threads and one buffer.
// A second argument names a file that gets a line for each kernel: its name, and the buffer in hexadecimal.
#include <cuda.h>
#include <dlfcn.h>
#include <vector>
#include "check.h"

static void *driver = dlopen("libcuda.so.1", RTLD_NOW);

#define QUOTE(name) #name
#define CALL(name, ...) OK(((decltype(&name))dlsym(driver, QUOTE(name)))(__VA_ARGS__))

const int BYTES = 256 * 16;

static void save(FILE *file, CUfunction kernel, CUdeviceptr results) {
  const char *name;
  unsigned char bytes[BYTES];
  CALL(cuFuncGetName, &name, kernel);
  CALL(cuMemcpyDtoH, bytes, results, BYTES);
  fprintf(file, "%s ", name);
  for (unsigned char byte : bytes) fprintf(file, "%02x", byte);
  fprintf(file, "\n");
}

int main(int argc, char **argv) {
  CUcontext context;
  CUmodule module;
  CUdeviceptr results;
  unsigned count;
  CALL(cuInit, 0);
  CALL(cuDevicePrimaryCtxRetain, &context, 0);
  CALL(cuCtxSetCurrent, context);
  CALL(cuModuleLoad, &module, argv[1]);
  CALL(cuMemAlloc, &results, BYTES);
  CALL(cuModuleGetFunctionCount, &count, module);
  std::vector<CUfunction> kernels(count);
  CALL(cuModuleEnumerateFunctions, kernels.data(), count, module);
  void *arguments[] = {&results};
  FILE *file = argc > 2 ? fopen(argv[2], "w") : nullptr;
  for (CUfunction kernel : kernels) {
    if (file) CALL(cuMemsetD8, results, 0, BYTES);
    CALL(cuLaunchKernel, kernel, 1, 1, 1, 256, 1, 1, 0, nullptr, arguments, nullptr);
    CALL(cuCtxSynchronize);
    if (file) save(file, kernel, results);
  }
  printf("%u kernels\nok\n", count);
}
