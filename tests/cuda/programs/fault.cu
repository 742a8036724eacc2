// Prints from both sides, then ends as its argument says. A second one has it leave without waiting for the kernel.
#include <cassert>
#include <csignal>
#include <cstring>
#include <unistd.h>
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
    cudaIpcMemHandle_t foreign = {};
    for (int i = 0; i < 3; i++) GIVES(cudaIpcOpenMemHandle((void **)&values, foreign, 1), cudaErrorNotSupported);
    return 0;
  }
  if (argv[2]) {
    if (!strcmp(argv[2], "_exit")) _exit(0);
    if (!strcmp(argv[2], "exec")) execlp("true", "true", nullptr);
    raise(atoi(argv[2]));
  }
  OK(cudaGetLastError());
  cudaError_t error = cudaDeviceSynchronize();
  GIVES(cudaMalloc(&values, 4), error);
  OK(cudaDeviceReset());
  OK(cudaMalloc(&values, 4));
  puts(cudaGetErrorString(error));
  return 3;
}
