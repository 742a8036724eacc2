// Loads the image that its argument names through the driver API, found with cuGetProcAddress.
#include <cuda.h>
#include <dlfcn.h>
#include <fstream>
#include <sstream>
#include "check.h"

static decltype(&cuGetProcAddress) get_address;

static void *find(const char *name) {
  void *address;
  OK(get_address(name, &address, CUDA_VERSION, 0, nullptr));
  return address;
}

#define CALL(name, ...) ((decltype(&name))find(#name))(__VA_ARGS__)

static void launch(CUmodule module) {
  CUfunction function;
  CUdeviceptr values, global;
  size_t size;
  unsigned result[4], amount = 5, base = 100;
  GIVES(CALL(cuModuleGetFunction, &function, module, "absent"), CUDA_ERROR_NOT_FOUND);
  OK(CALL(cuModuleGetFunction, &function, module, "add"));
  OK(CALL(cuModuleGetGlobal, &global, &size, module, "seen_by_host"));
  EXPECT(((unsigned *)global)[1] == 6);
  OK(CALL(cuModuleGetGlobal, &global, &size, module, "base"));
  OK(CALL(cuMemcpyHtoD, global, &base, size));
  OK(CALL(cuMemAlloc, &values, sizeof result));
  OK(CALL(cuMemsetD32, values, 1000, 4));
  void *arguments[] = {&values, &amount};
  OK(CALL(cuLaunchKernel, function, 1, 1, 1, 4, 1, 1, 0, nullptr, arguments, nullptr));
  struct { CUdeviceptr values; unsigned amount; } packed = {values, 20};
  size = 12;
  void *extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, &packed, CU_LAUNCH_PARAM_BUFFER_SIZE, &size, CU_LAUNCH_PARAM_END};
  OK(CALL(cuLaunchKernel, function, 1, 1, 1, 2, 1, 1, 0, nullptr, nullptr, extra));
  OK(CALL(cuMemcpyDtoH, result, values, sizeof result));
  EXPECT(result[1] == 1225 && result[3] == 1105);
  OK(CALL(cuMemFree, values));
  OK(CALL(cuModuleUnload, module));
}

int main(int, char **argv) {
  void *library = dlopen("libcuda.so.1", RTLD_NOW);
  EXPECT(library);
  get_address = (decltype(get_address))dlsym(library, "cuGetProcAddress_v2");
  EXPECT(find("cuMemAlloc") == dlsym(library, "cuMemAlloc_v2") && !find("cuNothing"));

  CUcontext context;
  CUdeviceptr early;
  CUmodule module;
  OK(CALL(cuInit, 0));
  GIVES(CALL(cuMemAlloc, &early, 4), CUDA_ERROR_INVALID_CONTEXT);
  OK(CALL(cuCtxCreate, &context, nullptr, 0, 0));
  GIVES(CALL(cuModuleLoadData, &module, "not code"), CUDA_ERROR_INVALID_IMAGE);
  OK(CALL(cuModuleLoad, &module, argv[1]));
  launch(module);

  std::stringstream file;
  file << std::ifstream(argv[1]).rdbuf();
  std::string image = file.str();
  OK(CALL(cuModuleLoadData, &module, image.c_str()));
  launch(module);

  CUlinkState link;
  void *linked;
  OK(CALL(cuLinkCreate, 0, nullptr, nullptr, &link));
  OK(CALL(cuLinkAddData, link, CU_JIT_INPUT_PTX, image.data(), image.size() + 1, "add", 0, nullptr, nullptr));
  OK(CALL(cuLinkComplete, link, &linked, nullptr));
  OK(CALL(cuModuleLoadData, &module, linked));
  OK(CALL(cuLinkDestroy, link));
  launch(module);
  OK(CALL(cuCtxDestroy, context));
  puts("ok");
}
