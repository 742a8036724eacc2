// A wild index lands inside another live buffer, so nothing faults.
__device__ __noinline__ void mark(char *flags, long long at) {
  flags[at] = 1;  // BUG out-of-bounds
}
__global__ void visit(char *flags, long long at) { mark(flags, at); }
int main() {
  char *flags, *other;
  cudaMalloc(&flags, 100);
  cudaMalloc(&other, 100);
#ifdef FIXED
  other = flags;
#endif
  visit<<<1, 1>>>(flags, other - flags + 5);
  return cudaDeviceSynchronize() != cudaSuccess;
}
