// Rewrites 64 KiB of a huge buffer with noise, as often as its argument says.
#include "check.h"

__global__ void scramble(unsigned *words, unsigned seed) {
  unsigned index = blockIdx.x * blockDim.x + threadIdx.x, x = (index + (seed << 14)) * 2654435761u;
  x = (x ^ x >> 15) * 2246822519u;
  words[index] = x ^ x >> 13;
}

int main(int, char **argv) {
  unsigned *words;
  OK(cudaMalloc(&words, size_t(32) << 30));
  OK(cudaMemset(words, 0, size_t(32) << 30));
  for (int i = 0; i < atoi(argv[1]); i++) scramble<<<64, 256>>>(words + (size_t(i) << 20), i);
  OK(cudaDeviceSynchronize());
  puts("ok");
}
