// Three faults in one launch, of which the first ends it.
__global__ void several(const int *in, int *out, const int *nothing) {
  __shared__ int cells[64];
  int t = threadIdx.x, index = t;
  if (t == 3) index = *nothing;  // BUG out-of-bounds
  out[t] = in[index - 3 + (t < 3 ? 3 : 0)];
  cells[t] = t;                 // BUG shared-race
  out[64 + t] = cells[63 - t];  // BUG shared-race
  if (blockIdx.x == 0 && t == 40) out[128] = 1;  // BUG out-of-bounds
}

int main() {
  int *in, *out;
  cudaMalloc(&in, 256), cudaMalloc(&out, 512);
  cudaMemset(in, 0, 256);
  several<<<1, 64>>>(in, out, nullptr);
  return cudaDeviceSynchronize() != cudaSuccess;
}
