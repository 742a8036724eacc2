// Launches that depend on module variables. With an argument, one of them is also given a variable's address.
#include "check.h"

__device__ int total = 5, table[3000];
__constant__ int factor;

__global__ void add(int *out, const int *extra) {
  table[threadIdx.x * 11] += total * factor + threadIdx.x + (extra ? *extra : 0);
  __syncthreads();
  if (threadIdx.x == 0) *out = total += table[11];
}

int main(int argc, char **) {
  int *out, *extra = nullptr, two = 2, result;
  OK(cudaMalloc(&out, sizeof(int)));
  OK(cudaMemcpyToSymbol(factor, &two, sizeof two));
  if (argc > 1) OK(cudaGetSymbolAddress((void **)&extra, total));
  for (int round = 0; round < 3; round++) add<<<1, 256>>>(out, extra);
  OK(cudaMemcpyFromSymbol(&result, total, sizeof result));
  printf("%d\n", result);
}
