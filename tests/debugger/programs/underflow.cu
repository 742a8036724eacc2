// A NaN in a long sum of doubles, and an unsigned index that goes below zero.
#include <cmath>

__global__ void directions(const float *x, double *sums, bool shifts) {
  unsigned i = threadIdx.x;
  double sum = 0;
  for (int k = 0; k < 50; k++) {
    double away = x[i] - k;
    sum += away / fabs(away);  // divide
  }
  sums[i] = sum;  // store
  size_t before = i - 1;  // wrap
  if (shifts) sums[before] = 0;  // wild
}

int main() {
  float values[64], *x;
  double results[64], *sums;
  for (int i = 0; i < 64; i++) values[i] = i == 7 ? 9 : 0.5f;
  cudaMalloc(&x, sizeof values);
  cudaMalloc(&sums, sizeof results);
  cudaMemcpy(x, values, sizeof values, cudaMemcpyHostToDevice);
  directions<<<1, 64>>>(x, sums, false);
  cudaMemcpy(results, sums, sizeof results, cudaMemcpyDeviceToHost);
  directions<<<1, 64>>>(x, sums, true);  // again
  return cudaDeviceSynchronize() == cudaSuccess;
}
