// A label is outside the range that the kernel asserts.
#include <cassert>
__global__ void gather(int classes) {
  assert(threadIdx.x < classes);  // BUG assert
}
int main() {
  int classes = 10;
#ifdef FIXED
  classes = 32;
#endif
  gather<<<1, 32>>>(classes);
  return cudaDeviceSynchronize() != cudaSuccess;
}
