// Two warps wait for each other at barriers with different numbers.
__global__ void meet(int other) {
  int number = threadIdx.x < 32 ? 1 : other;
  asm volatile("bar.sync %0, 64;" ::"r"(number));  // BUG hang
}
int main() {
  int other = 2;
#ifdef FIXED
  other = 1;
#endif
  meet<<<1, 64>>>(other);
  return cudaDeviceSynchronize() != cudaSuccess;
}
