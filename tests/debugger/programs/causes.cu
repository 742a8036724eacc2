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

__global__ void square(float *x, float tiny) {
  *x = tiny * tiny;  // underflow
}

__global__ void logarithms(const float *x, float *single, double *wide) {
  *single = logf(*x);  // single
  *wide = log((double)*x);  // wide
}

__attribute__((noinline)) void report(const float *loss, const int *index, float *single, double *wide) {
  asm volatile("" ::"r"(loss), "r"(index), "r"(single), "r"(wide));
}

int main() {
  float *x, *loss, *single;
  double *wide;
  int *index;
  cudaMalloc(&x, 64), cudaMalloc(&loss, 4), cudaMalloc(&index, 4);
  cudaMalloc(&single, 4), cudaMalloc(&wide, 8);
  poison<<<1, 16>>>(x, 0);
  log_sum_exp<<<1, 32>>>(x, 16, loss);
  index_of<<<1, 1>>>(index, 5000000, 64, 1 << 26, 1 << 27);
  square<<<1, 1>>>(x, 1e-30f);
  logarithms<<<1, 1>>>(x, single, wide);
  cudaDeviceSynchronize();
  report(loss, index, single, wide);
}
