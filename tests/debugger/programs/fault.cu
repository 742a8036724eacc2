// One thread of the grid writes through a wild pointer.
#include <cstdio>

__device__ void put(int *to, int value) {
    *to = value; // fault
}

__global__ void scatter(int *out) {
    int id = blockIdx.x * blockDim.x + threadIdx.x;
    long offset = id == 77 ? 1L << 30 : id; // wrong
    put(out + offset, id); // call
}

int main() {
    int *out;
    cudaMalloc(&out, 128 * sizeof(int));
    scatter<<<2, 64>>>(out); // launch
    puts(cudaGetErrorName(cudaDeviceSynchronize()));
    *(volatile int *)8 = 0; // crash
}
