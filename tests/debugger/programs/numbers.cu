// Short floats, mixed arithmetic and managed memory.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdio>

__global__ void quarters(float *both, int n) {
  float x = threadIdx.x * 0.25f;
  __half half = __float2half(x);
  __nv_bfloat16 brain = __float2bfloat16(-x);
  both[threadIdx.x] = __half2float(half) - __bfloat162float(brain);  // store
}

int main() {
  float *both;
  cudaMallocManaged(&both, 32 * sizeof *both);
  both[5] = 1;  // before
  quarters<<<1, 32>>>(both, 4);
  cudaDeviceSynchronize();
  printf("%g\n", both[5]);  // print
  both[5] = 7;  // after
}
