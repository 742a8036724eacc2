// Two launches, whose inputs the arguments choose: a constant, a texture, and a buffer behind a stored pointer.
// With a fourth argument, one more buffer comes first, and so all addresses change. The first launch prints its number.
#include <cassert>
#include <cstdio>
#include <cstdlib>

__constant__ float bias;

__global__ void first(float *out, int label) {
  out[threadIdx.x] = 1;
  if (threadIdx.x == 0) printf("first %d\n", label);
}

// `stale` is like an old pointer in a structure's unused bytes: it means another buffer in each run.
__global__ void second(float *stale, float *out, float **rows, cudaTextureObject_t texture, int n) {
  assert(n > 0);
  out[threadIdx.x] += bias + rows[0][1] + tex1Dfetch<float>(texture, 0) + STEP;
}

int main(int argc, char **argv) {
  float *out, *row, **rows, *texels, *spare;
  if (argc > 4) cudaMalloc(&spare, 100);
  cudaMalloc(&out, 4 * sizeof(float));
  cudaMalloc(&row, 2 * sizeof(float));
  cudaMalloc(&rows, sizeof row);
  cudaMalloc(&texels, sizeof(float));

  // No kernel reads the first element of the row.
  float constant = atof(argv[1]), texel = atof(argv[2]), values[] = {float(argc), float(atof(argv[3]))};
  cudaMemcpyToSymbol(bias, &constant, sizeof constant);
  cudaMemcpy(texels, &texel, sizeof texel, cudaMemcpyHostToDevice);
  cudaMemcpy(row, values, sizeof values, cudaMemcpyHostToDevice);
  cudaMemcpy(rows, &row, sizeof row, cudaMemcpyHostToDevice);

  cudaResourceDesc resource = {};
  resource.resType = cudaResourceTypeLinear;
  resource.res.linear = {texels, cudaCreateChannelDesc<float>(), sizeof(float)};
  cudaTextureDesc sampling = {};
  cudaTextureObject_t texture;
  cudaCreateTextureObject(&texture, &resource, &sampling, nullptr);

  first<<<1, 4>>>(out, argc > 4 ? atoi(argv[4]) : 0);
  second<<<1, 4>>>(argc > 4 ? row : out, out, rows, texture, 4);
  return cudaDeviceSynchronize();
}
