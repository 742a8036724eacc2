// Notes the order in which threads pass a few places, so any change to the schedule changes the result.
#ifdef __HIP__
#include <hip/hip_runtime.h>
#define cudaMalloc hipMalloc
#define cudaDeviceSynchronize hipDeviceSynchronize
#endif

__global__ void order(unsigned *log) {
  unsigned id = blockIdx.x * blockDim.x + threadIdx.x, hash = id;
  auto note = [&](unsigned place) { log[2 + atomicAdd(log, 1)] = id << 4 | place; };
  if (id % 3) note(0);
  else if (id % 2) note(1);
  for (unsigned round = 0; round < id % 97 * 100; round++) hash = hash * 31 + (hash >> 7);
  note(2 + hash % 2);
  __syncthreads();
  // The first block waits for the last.
  if (id == 300) atomicExch(log + 1, 1);
  while (id == 5 && !atomicAdd(log + 1, 0)) {}
  note(4);
}

int main() {
  unsigned *log;
  if (cudaMalloc(&log, 8192)) return 1;
  order<<<3, 128>>>(log);
  return cudaDeviceSynchronize();
}
