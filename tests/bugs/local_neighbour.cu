// A loop bound is one too high for a local array that has another beside it.
__global__ void bins(int *out, int count) {
  int low[4], high[4] = {};
  for (int i = 0; i < count; i++)
    low[i] = i;  // BUG out-of-bounds
  out[threadIdx.x] = low[threadIdx.x % 4] + high[threadIdx.x % 4];
}
int main() {
  int *out, count = 5;
#ifdef FIXED
  count = 4;
#endif
  cudaMalloc(&out, 128);
  bins<<<1, 32>>>(out, count);
  return cudaDeviceSynchronize() != cudaSuccess;
}
