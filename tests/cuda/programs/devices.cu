// Two devices, their attributes, occupancy, the heap and a cooperative launch.
#include <cooperative_groups.h>
#include "check.h"

__device__ int counter;

__global__ void bump(int by) { counter += by; }

__global__ void rotate(int *values) {
  values[blockIdx.x] = blockIdx.x + 1;
  cooperative_groups::this_grid().sync();
  values[gridDim.x + blockIdx.x] = values[(blockIdx.x + 1) % gridDim.x];
}

__global__ void __launch_bounds__(128) bounded(int *out) {
  __shared__ int cells[100];
  cells[threadIdx.x] = 1;
  __syncthreads();
  *out = cells[99 - threadIdx.x];
}

__global__ void hoard(int *out) { out[0] = !!malloc(20 << 20), out[1] = !!malloc(20 << 20); }

int main() {
  int count, value, *values[2];
  OK(cudaGetDeviceCount(&count));
  EXPECT(count == 2);
  GIVES(cudaSetDevice(2), cudaErrorInvalidDevice);
  for (int device = 0; device < 2; device++) {
    OK(cudaSetDevice(device));
    OK(cudaMalloc(&values[device], 8 * sizeof(int)));
    bump<<<1, 1>>>(device + 1);
    OK(cudaMemcpyFromSymbol(&value, counter, sizeof value));
    EXPECT(value == device + 1);
  }
  OK(cudaDeviceSetLimit(cudaLimitMallocHeapSize, 32 << 20));
  hoard<<<1, 1>>>(values[1]);
  EXPECT(fetch(values[1]) == 1 && fetch(values[1] + 1) == 0);
  GIVES(cudaDeviceSetLimit(cudaLimitMallocHeapSize, 64 << 20), cudaErrorInvalidValue);
  void *arguments[] = {&values[1]};
  OK(cudaLaunchCooperativeKernel((void *)rotate, 4, 1, arguments));
  GIVES(cudaLaunchCooperativeKernel((void *)rotate, 1 << 20, 1, arguments), cudaErrorCooperativeLaunchTooLarge);
  OK(cudaMemcpyPeer(values[0], 0, values[1], 1, 8 * sizeof(int)));
  EXPECT(fetch(values[0] + 4) == 2 && fetch(values[0] + 7) == 1);

  cudaDeviceProp properties;
  cudaFuncAttributes attributes;
  int grid, block;
  OK(cudaGetDeviceProperties(&properties, 1));
  OK(cudaDeviceGetAttribute(&value, cudaDevAttrMultiProcessorCount, 1));
  EXPECT(properties.warpSize == 32 && properties.multiProcessorCount == value);
  OK(cudaFuncGetAttributes(&attributes, bounded));
  EXPECT(attributes.maxThreadsPerBlock == 128 && attributes.sharedSizeBytes == 400);
  OK(cudaOccupancyMaxPotentialBlockSize(&grid, &block, bounded));
  EXPECT(block == 128 && grid == value * properties.maxThreadsPerMultiProcessor / 128);
  puts("ok");
}
