// Record with --devices 2. A kernel on one device reads a table on the other, which needs peer access.
__global__ void look_up(const int *table, int *out) {
  out[threadIdx.x] = table[threadIdx.x];  // BUG wrong-device
}

int main() {
  int *table, *out;
  cudaMalloc(&table, 256);
  cudaMemset(table, 1, 256);
  cudaDeviceSynchronize();
  cudaSetDevice(1);
#ifdef FIXED
  cudaDeviceEnablePeerAccess(0, 0);
#endif
  cudaMalloc(&out, 256);
  look_up<<<1, 64>>>(table, out);
  return cudaDeviceSynchronize() != cudaSuccess;
}
