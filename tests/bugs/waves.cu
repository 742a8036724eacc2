// For HIP: lanes of one wave exchange values. The first argument names a faulty kernel, and with none all are correct.
#include <cstring>

__device__ void rest() { __builtin_amdgcn_wave_barrier(); }

__global__ void paused(int *out) {
  __shared__ int row[64];
  row[threadIdx.x] = out[threadIdx.x];
  rest();
  out[threadIdx.x] = row[threadIdx.x ^ 1];
}

// What other kernels of the file do is no excuse for this one.
__global__ void hasty(int *out) {
  __shared__ int row[64];
  row[threadIdx.x] = out[threadIdx.x];      // BUG hasty shared-race
  out[threadIdx.x] = row[threadIdx.x ^ 1];  // BUG hasty shared-race
}

template <bool fenced> __global__ void last_block(int *parts, unsigned *count, int *total) {
  if (threadIdx.x != 0) return;
  parts[blockIdx.x] = blockIdx.x + 1;  // BUG unfenced global-race
  if (fenced) __threadfence();
  if (atomicAdd(count, 1) != gridDim.x - 1) return;
  for (int block = 0; block < gridDim.x; block++) *total += parts[block];  // BUG unfenced global-race
}

int main(int count, char **words) {
  int *data;
  cudaMalloc(&data, 1024), cudaMemset(data, 0, 1024);
  if (count == 1) paused<<<1, 64>>>(data), last_block<true><<<4, 64>>>(data, (unsigned *)data + 100, data + 101);
  else if (!strcmp(words[1], "hasty")) hasty<<<1, 64>>>(data);
  else last_block<false><<<4, 64>>>(data, (unsigned *)data + 100, data + 101);
  return cudaDeviceSynchronize() != cudaSuccess;
}
