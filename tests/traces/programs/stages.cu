// Three launches. The first argument changes the second launch's output, and the second the third's input.
#include <cstdio>
#include <cstdlib>

__global__ void fill(float *values) { values[threadIdx.x] = threadIdx.x; }
__global__ void nudge(float *values, float amount) { values[5] += amount; }
template <int Factor> __global__ void scale(float *values, const int *by) { values[threadIdx.x] *= Factor * *by; }

int main(int, char **argv) {
  float *values, result;
  int *by, factor = atoi(argv[2]);
  cudaMalloc(&values, 32 * sizeof(float));
  cudaMalloc(&by, sizeof factor);
  cudaMemcpy(by, &factor, sizeof factor, cudaMemcpyHostToDevice);
  fill<<<1, 32>>>(values);
  nudge<<<1, 1>>>(values, atof(argv[1]));
  scale<2><<<1, 32>>>(values, by);
  cudaMemcpy(&result, values + 5, sizeof result, cudaMemcpyDeviceToHost);
  printf("%g\n", result);
}
