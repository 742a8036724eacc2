// Values whose trails pass something that only looks like their cause.
#include <cmath>

__global__ void poison(float *x, float zero) {
  x[threadIdx.x] = zero / zero;  // poison
}

__global__ void log_sum_exp(const float *x, int n, float *out) {
  float most = -INFINITY, sum = 0;
  for (int i = n - 32 + threadIdx.x; i >= 0; i -= 32) {
    float before = most;
    most = fmaxf(most, x[i]);
    sum = sum * expf(before - most) + expf(x[i] - most);
  }
  float top = most;
  for (int d = 16; d; d /= 2) top = fmaxf(top, __shfl_xor_sync(~0u, top, d));
  sum *= expf(most - top);
  for (int d = 16; d; d /= 2) sum += __shfl_xor_sync(~0u, sum, d);
  if (threadIdx.x == 0) *out = logf(sum);
}

__global__ void index_of(int *out, int base, int i, int mask, int large) {
  *out = base + i / 32 + (i & mask) + i / large + (i ^ mask) % 2;
}

__attribute__((noinline)) void report(const float *loss, const int *index) {
  asm volatile("" ::"r"(loss), "r"(index));
}

int main() {
  float *x, *loss;
  int *index;
  cudaMalloc(&x, 64), cudaMalloc(&loss, 4), cudaMalloc(&index, 4);
  poison<<<1, 16>>>(x, 0);
  log_sum_exp<<<1, 32>>>(x, 16, loss);
  index_of<<<1, 1>>>(index, 5000000, 64, 1 << 26, 1 << 27);
  cudaDeviceSynchronize();
  report(loss, index);
}
