// An accumulator is never set to zero.
__global__ void total(float *sum) {
  atomicAdd(sum, 1.0f);  // BUG uninitialized
}
int main() {
  float *sum;
  cudaMalloc(&sum, 4);
#ifdef FIXED
  cudaMemset(sum, 0, 4);
#endif
  total<<<2, 32>>>(sum);
  return cudaDeviceSynchronize() != cudaSuccess;
}
