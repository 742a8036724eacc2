// An index runs one past a shared array, into the next.
__global__ void shift(int *out) {
  __shared__ int left[32], right[32];
  int t = threadIdx.x;
  left[t] = t, right[t] = -t;
  __syncthreads();
#ifdef FIXED
  int next = (t + 1) % 32;
#else
  int next = t + 1;
#endif
  out[t] = left[next];  // BUG out-of-bounds
  out[t] += right[31 - t];
}
int main() {
  int *out;
  cudaMalloc(&out, 128);
  shift<<<1, 32>>>(out);
  return cudaDeviceSynchronize() != cudaSuccess;
}
