// The host reads managed memory while the kernel that fills it may still run.
__global__ void answer(int *out) {
  out[threadIdx.x] = 42;  // BUG host-race
}
int main() {
  int *out;
  cudaMallocManaged(&out, 256);
  answer<<<1, 32>>>(out);
  out[40] = 1;
#ifdef FIXED
  cudaDeviceSynchronize();
#endif
  return out[7] != 42;  // BUG host-race
}
