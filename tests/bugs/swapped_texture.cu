// Two streams share a buffer of two frames. One shows a frame through a texture, while the other decodes the wrong one.
__global__ void decode(int *frame) {
  frame[threadIdx.x] = 7;  // BUG stream-race
}

__global__ void show(cudaTextureObject_t frames, int *out) {
  out[threadIdx.x] = tex1Dfetch<int>(frames, threadIdx.x);  // BUG stream-race
}

int main() {
  int *frames, *out;
  cudaStream_t decoding, showing;
  cudaStreamCreate(&decoding);
  cudaStreamCreate(&showing);
  cudaMalloc(&frames, 512);
  cudaMalloc(&out, 256);
  cudaMemset(frames, 0, 512);
  cudaResourceDesc resource = {cudaResourceTypeLinear};
  resource.res.linear = {frames, cudaCreateChannelDesc<int>(), 512};
  cudaTextureDesc sampling = {};
  cudaTextureObject_t texture;
  cudaCreateTextureObject(&texture, &resource, &sampling, nullptr);
  show<<<1, 64, 0, showing>>>(texture, out);
#ifdef FIXED
  decode<<<1, 64, 0, decoding>>>(frames + 64);
#else
  decode<<<1, 64, 0, decoding>>>(frames);
#endif
  return cudaDeviceSynchronize() != cudaSuccess;
}
