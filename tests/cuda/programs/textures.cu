// Texture objects over arrays and linear memory.
#include "check.h"

__global__ void sample(cudaTextureObject_t image, cudaTextureObject_t bytes, float *out) {
  out[0] = tex2D<float>(image, 1.5f, 0.5f);
  out[1] = tex2D<float>(image, 1.0f, 1.0f);
  out[2] = tex2D<float>(image, -3.0f, 9.0f);
  out[3] = tex1Dfetch<float>(bytes, 1);
}

int main() {
  float pixels[2][2] = {{1, 2}, {3, 6}}, *out;
  unsigned char levels[2] = {0, 255}, *linear;
  cudaArray_t array;
  cudaChannelFormatDesc format = cudaCreateChannelDesc<float>();
  OK(cudaMallocArray(&array, &format, 2, 2));
  OK(cudaMemcpy2DToArray(array, 0, 0, pixels, 8, 8, 2, cudaMemcpyHostToDevice));
  OK(cudaMalloc(&linear, 2));
  OK(cudaMemcpy(linear, levels, 2, cudaMemcpyHostToDevice));
  OK(cudaMalloc(&out, 4 * sizeof(float)));

  cudaResourceDesc in_array = {}, in_memory = {};
  cudaTextureDesc filtered = {}, normalized = {};
  in_array.resType = cudaResourceTypeArray, in_array.res.array.array = array;
  filtered.filterMode = cudaFilterModeLinear;
  in_memory.resType = cudaResourceTypeLinear, in_memory.res.linear = {linear, cudaCreateChannelDesc<unsigned char>(), 2};
  normalized.readMode = cudaReadModeNormalizedFloat;
  cudaTextureObject_t image, bytes;
  OK(cudaCreateTextureObject(&image, &in_array, &filtered, nullptr));
  OK(cudaCreateTextureObject(&bytes, &in_memory, &normalized, nullptr));
  sample<<<1, 1>>>(image, bytes, out);
  EXPECT(fetch(out) == 2 && fetch(out + 1) == 3 && fetch(out + 2) == 3 && fetch(out + 3) == 1);
  OK(cudaDestroyTextureObject(image));
  OK(cudaFreeArray(array));
  puts("ok");
}
