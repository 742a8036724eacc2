// Optimized code, whose calls are inlined, and an assertion that fails.
#include <cassert>

__device__ float twice(const float *x) {
    return 2 * *x;
}

__global__ void kernel(float *data, int *counter) {
    data[1] = twice(data + 2); // twice
    atomicAdd(counter, 1); // count
    data[threadIdx.x] = 1; // store
    assert(*counter == 0); // check
}

int main() {
    float *data;
    cudaMalloc(&data, 1024);
    kernel<<<1, 1>>>(data, (int *)data + 64);
    return cudaDeviceSynchronize() != cudaErrorAssert;
}
