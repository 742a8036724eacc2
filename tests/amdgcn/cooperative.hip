// Blocks hand values round a ring, with a barrier of the whole grid between rounds.
#include <cstdio>

// What cooperative groups call. HIP 7's headers, as the tests have them, lack that library.
extern "C" __device__ __attribute__((convergent)) void __ockl_grid_sync();

__global__ void rotate(int *values) {
  int own = blockIdx.x * blockDim.x + threadIdx.x, count = gridDim.x * blockDim.x;
  values[own] = own;
  for (int round = 0; round < 3; round++) {
    __ockl_grid_sync();
    int next = values[(own + blockDim.x) % count];
    __ockl_grid_sync();
    values[own] = next;
  }
}

int main() {
  int *values, last;
  void *arguments[] = {&values};
  hipMalloc(&values, 5 * 128 * sizeof(int));
  for (int blocks : {5, 2}) {
    hipLaunchCooperativeKernel((void *)rotate, blocks, 128, arguments, 0, 0);
    hipMemcpy(&last, values + blocks * 128 - 1, sizeof last, hipMemcpyDeviceToHost);
    printf("%d\n", last);
  }
}
