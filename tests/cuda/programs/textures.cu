// Texture objects over arrays and linear memory.
#include "check.h"

__global__ void sample(cudaTextureObject_t image, cudaTextureObject_t bytes, float *out) {
  out[0] = tex2D<float>(image, 1.5f, 0.5f);
  out[1] = tex2D<float>(image, 1.0f, 1.0f);
  out[2] = tex2D<float>(image, -3.0f, 9.0f);
  out[3] = tex1Dfetch<float>(bytes, 1);
}

__global__ void look(cudaTextureObject_t sky, float *out) {
  float directions[4][3] = {{2, 1, 1}, {-2, 1, 1}, {1, -2, 1}, {1, -1, -2}}, *to = directions[threadIdx.x];
  out[threadIdx.x] = texCubemap<float>(sky, to[0], to[1], to[2]);
}

static void cubemap(float *out) {
  float faces[24];
  for (int i = 0; i < 24; i++) faces[i] = i;
  cudaChannelFormatDesc format = cudaCreateChannelDesc<float>();
  cudaMemcpy3DPeerParms copy = {};
  copy.srcPtr = make_cudaPitchedPtr(faces, 8, 2, 2), copy.extent = make_cudaExtent(2, 2, 6);
  OK(cudaMalloc3DArray(&copy.dstArray, &format, copy.extent, cudaArrayCubemap));
  OK(cudaMemcpy3DPeer(&copy));
  cudaResourceDesc resource = {}, told;
  cudaTextureDesc sampling = {};
  cudaTextureObject_t sky;
  resource.res.array.array = copy.dstArray, sampling.normalizedCoords = 1;
  OK(cudaCreateTextureObject(&sky, &resource, &sampling, nullptr));
  OK(cudaGetTextureObjectResourceDesc(&told, sky));
  look<<<1, 4>>>(sky, out);
  // The faces and places are those of the table in the programming guide.
  EXPECT(fetch(out) == 0 && fetch(out + 1) == 5 && fetch(out + 2) == 13 && fetch(out + 3) == 22);
  EXPECT(told.res.array.array == copy.dstArray);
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
  cubemap(out);
  puts("ok");
}
