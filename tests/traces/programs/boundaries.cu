// Cases for a program that has machine code only. The first argument chooses one.
#include <cuda_fp16.h>

#include <cmath>
#include <cstdio>
#include <string>
#include <thread>

constexpr int COUNT = 64;

// As in a framework's kernels, the signature does not say what these point to.
struct Operands {
  char *out, *in;
};

__global__ void fill(float *out, float value) { out[threadIdx.x] = value; }
__global__ void largest(int *out) { out[threadIdx.x] = 0x7fffffff; }
__global__ void put(float *out, int place, float value) { out[place] = value; }
__global__ void exponentiate(float *out, const float *in) { out[threadIdx.x] = expf(in[threadIdx.x]); }
__global__ void ratio(float *out, const float *in) { out[threadIdx.x] = in[threadIdx.x] / (in[threadIdx.x] + 1); }
__global__ void twice(float *out, const float *in, int offset) { out[offset + threadIdx.x] = 2 * in[offset + threadIdx.x]; }
__global__ void mask(float *out, const float *in) { out[threadIdx.x] = threadIdx.x % 2 ? -INFINITY : in[threadIdx.x]; }
__global__ void _amp_foreach_non_finite_check_and_unscale(float *gradients) { gradients[threadIdx.x] /= 4; }

template <class T> __global__ void root(Operands operands) {
  ((T *)operands.out)[threadIdx.x] = sqrtf(((float *)operands.in)[threadIdx.x]);
}

float *a, *b, *c, *d, host[COUNT];
cudaStream_t streams[2];

void download(const float *from) {
  cudaMemcpy(host, from, sizeof host, cudaMemcpyDeviceToHost);
  printf("%g\n", host[5]);  // downloaded
}

void overflow() {
  put<<<1, 1>>>(a, 5, 100);
  exponentiate<<<1, COUNT>>>(b, a);  // overflow
  ratio<<<1, COUNT>>>(c, b);  // ratio
}

int main(int count, char **words) {
  std::string name = words[1];
  for (float **buffer : {&a, &b, &c, &d}) cudaMalloc(buffer, sizeof host);  // allocate
  for (cudaStream_t &stream : streams) cudaStreamCreate(&stream);
  fill<<<1, COUNT>>>(a, 1);
  cudaDeviceSynchronize();

  if (name == "nan") {
    overflow();
    twice<<<1, COUNT>>>(d, c, 0);
    put<<<1, 1>>>(d, 6, 3);
    download(d);
  } else if (name == "infinity") {
    overflow();
    fill<<<1, COUNT>>>(c, 0);
    put<<<1, 1>>>(a, 9, 200);
    exponentiate<<<1, COUNT>>>(d, a);  // infinity
    download(d);
  } else if (name == "half") {
    put<<<1, 1>>>(a, 5, -1);
    root<__half><<<1, COUNT>>>({(char *)b, (char *)a});  // half
  } else if (name == "race") {
    twice<<<1, COUNT, 0, streams[0]>>>(b, a, 0);  // producer
    fill<<<1, COUNT, 0, streams[1]>>>(b, 7);  // rival
    cudaDeviceSynchronize();
    exponentiate<<<1, COUNT, 0, streams[0]>>>(c, a);  // writer
    ratio<<<1, COUNT, 0, streams[1]>>>(d, c);  // reader
  } else if (name == "scaled") {
    std::thread(overflow).join();
    _amp_foreach_non_finite_check_and_unscale<<<1, COUNT>>>(c);
  } else if (name == "correct") {
    // A new tensor holds what was there before, which here depends on the second argument.
    for (float &value : host) value = count > 2 ? NAN : 3;
    cudaMemcpy(b, host, sizeof host, cudaMemcpyHostToDevice);
    mask<<<1, COUNT>>>(b, a);
    exponentiate<<<1, COUNT>>>(c, b);
    download(b);
    fill<<<1, COUNT>>>(d, INFINITY);
    download(d);
    largest<<<1, COUNT>>>((int *)d);
    // Each stream has its own half of both buffers.
    for (int half = 0; half < 2; half++) {
      cudaMemsetAsync(a + half * COUNT / 2, 1, sizeof host / 2, streams[half]);
      twice<<<1, COUNT / 2, 0, streams[half]>>>(c, a, half * COUNT / 2);
    }
  }
  return cudaDeviceSynchronize();
}
