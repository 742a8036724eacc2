// A launch asks for more threads than a block can have, and nobody looks at the error.
__global__ void idle() {}
int main() {
  int threads = 2048;
#ifdef FIXED
  threads = 1024;
#endif
  idle<<<1, threads>>>();  // BUG api-error
  return cudaDeviceSynchronize() != cudaSuccess;
}
