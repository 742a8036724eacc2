// Blocks add their parts to one total without an atomic.
__global__ void total(int *sum) {
  if (threadIdx.x != 0) return;
#ifdef FIXED
  atomicAdd(sum, blockIdx.x + 1);
#else
  *sum += blockIdx.x + 1;  // BUG global-race
#endif
}
int main() {
  int *sum;
  cudaMalloc(&sum, 4);
  cudaMemset(sum, 0, 4);
  total<<<8, 32>>>(sum);
  return cudaDeviceSynchronize() != cudaSuccess;
}
