// Three rounds of two kernels. The arguments are the first round with another rate, and whether to trace each.
#include <cstdlib>

__global__ void update(double *weights, double rate) { weights[threadIdx.x] += rate * threadIdx.x; }
__global__ void measure(const double *weights, double *norm) { *norm = weights[3]; }
__global__ void trace(int *log) { ++*log; }

int main(int count, char **words) {
  double *weights, *norm;
  int *log;
  if (count > 2) cudaMalloc(&log, sizeof *log);
  cudaMalloc(&weights, 4 * sizeof *weights);
  cudaMalloc(&norm, sizeof *norm);
  for (int round = 0; round < 3; round++) {
    if (count > 2) trace<<<1, 1>>>(log);
    update<<<1, 4>>>(weights, round < atoi(words[1]) ? 0.5 : 0.25);
    measure<<<1, 1>>>(weights, norm);
  }
}
