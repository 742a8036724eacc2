// Threads add doubles by compare-and-swap, as they had to before `atomicAdd` took them. The sum depends on their order.
__global__ void total(unsigned long long *sum) {
#ifdef FIXED
  double term = threadIdx.x;
#else
  double term = 1.0 / (3 + threadIdx.x);
#endif
  unsigned long long seen, old = 0;
  do {
    seen = old;
    old = atomicCAS(sum, seen, __double_as_longlong(__longlong_as_double(seen) + term));  // BUG nondeterministic
  } while (old != seen);
}

int main() {
  unsigned long long *sum;
  cudaMalloc(&sum, sizeof *sum);
  cudaMemset(sum, 0, sizeof *sum);
  total<<<1, 64>>>(sum);
  return cudaDeviceSynchronize() != cudaSuccess;
}
