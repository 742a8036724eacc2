// The image that driver.cc loads.
__device__ unsigned base;

extern "C" __global__ void add(unsigned *values, unsigned amount) { values[threadIdx.x] += base + amount; }
