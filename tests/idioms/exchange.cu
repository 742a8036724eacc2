// Threads put their names down by exchanges whose results are unused. With an argument, one uses a plain store.
__global__ void elect(int *winner, int *out) {
  __shared__ int local;
  atomicExch(&local, threadIdx.x);
  atomicExch(winner, threadIdx.x);
  __syncthreads();
  out[threadIdx.x] = local;
}

__global__ void mixed(int *winner) {
  if (blockIdx.x == 0) atomicExch(winner, 1);  // BUG global-race
  __syncthreads();
  if (blockIdx.x == 1) *winner = 2;  // BUG global-race
}

int main(int count, char **) {
  int *data;
  cudaMalloc(&data, 1024);
  if (count == 1) elect<<<1, 128>>>(data, data + 1);
  else mixed<<<2, 1>>>(data);
  return cudaDeviceSynchronize() != cudaSuccess;
}
