// Prints from both sides, then ends as its argument says.
#include <cassert>
#include <cstring>
#include "check.h"

__global__ void greet(int number) { printf("device %d\n", number); }
__global__ void overrun(int *values) { values[threadIdx.x] = 1; }
__global__ void insist(int value) { assert(value == 1); }
__global__ void spin(volatile int *flag) { while (!*flag) {} }

int main(int, char **argv) {
  int *values;
  OK(cudaMalloc(&values, 4 * sizeof(int)));
  printf("before\n");
  greet<<<1, 1>>>(7);
  OK(cudaDeviceSynchronize());
  printf("after\n");
  fflush(stdout);
  if (!strcmp(argv[1], "overrun")) overrun<<<1, 5>>>(values);
  if (!strcmp(argv[1], "assert")) insist<<<1, 1>>>(2);
  if (!strcmp(argv[1], "spin")) spin<<<1, 1>>>(values);
  if (!strcmp(argv[1], "unsupported")) {
    cudaIpcMemHandle_t handle;
    for (int i = 0; i < 3; i++) GIVES(cudaIpcGetMemHandle(&handle, values), cudaErrorNotSupported);
    return 0;
  }
  OK(cudaGetLastError());
  cudaError_t error = cudaDeviceSynchronize();
  GIVES(cudaMalloc(&values, 4), error);
  OK(cudaDeviceReset());
  OK(cudaMalloc(&values, 4));
  puts(cudaGetErrorString(error));
  return 3;
}
