// The image that driver.cc loads.
__device__ unsigned base;
__managed__ unsigned seen_by_host[2] = {5, 6};

extern "C" __global__ void add(unsigned *values, unsigned amount) { values[threadIdx.x] += base + amount; }
