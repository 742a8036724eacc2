// The module that hip_only.hip loads.
__device__ int step = 3;

extern "C" __global__ void scale(char factor, int *values) { values[blockIdx.x * blockDim.x + threadIdx.x] = factor * step; }
