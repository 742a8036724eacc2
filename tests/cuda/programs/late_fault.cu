// Launch 300 faults. The program makes a thousand more before it waits.
#include "check.h"

__global__ void advance(int *values) { values[threadIdx.x] += 1; }
__global__ void scatter(int *values) { values[(size_t)(threadIdx.x == 5) * values[0] << 22] = 1; }

int main() {
  int *values;
  OK(cudaMalloc(&values, 300 << 20));
  OK(cudaMemset(values, 0, 32 * sizeof(int)));
  for (int i = 0; i < 300; i++) advance<<<1, 32>>>(values);
  scatter<<<1, 32>>>(values);
  for (int i = 0; i < 1000; i++) advance<<<1, 32>>>(values);
  GIVES(cudaDeviceSynchronize(), cudaErrorIllegalAddress);
  puts("ok");
}
