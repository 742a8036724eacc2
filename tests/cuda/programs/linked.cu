// Calls a device function and reads a variable of another unit.
#include "check.h"

extern __device__ int offset;
__device__ int scale(int value);

__global__ void apply(int *out) { *out = scale(6) + offset; }

int main() {
  int *out;
  OK(cudaMalloc(&out, sizeof *out));
  apply<<<1, 1>>>(out);
  EXPECT(fetch(out) == 43);
  puts("ok");
}
