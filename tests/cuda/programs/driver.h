// Calls the driver API from a program that is linked only with the runtime.
#include <cuda.h>

inline void *entry_point(const char *name) {
  void *function = nullptr;
  cudaGetDriverEntryPointByVersion(name, &function, 12040, cudaEnableDefault);
  return function;
}

#define DRIVER(name) ((decltype(&name))entry_point(#name))
