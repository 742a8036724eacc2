// Cancellation makes a variance negative, and its root a NaN.
__global__ void deviation(float *out, float mean_square, float mean) {
  float variance = mean_square - mean * mean;
#ifdef FIXED
  variance = fmaxf(variance, 0.0f);
#endif
  out[threadIdx.x] = sqrtf(variance);  // BUG nan
}
int main() {
  float *out;
  cudaMalloc(&out, 128);
  deviation<<<1, 32>>>(out, 8.99f, 3.0f);
  return cudaDeviceSynchronize() != cudaSuccess;
}
