// Calls, recursion, divergence and a loop on one line, the same on the host and on the device.
#include <cstdio>

struct Pair {
    int low;
    float high;
};

__host__ __device__ int factorial(int n) {
    if (n < 2) // test
        return 1; // base
    int below = factorial(n - 1); // recurse
    return n * below; // product
} // factorial_end

__host__ __device__ int work(int seed) {
    Pair pair = {seed, seed * 0.5f}; // first
    int result = factorial(seed % 4 + 2); // call
    int sum = 0; // zero
    for (int k = 0; k < 3000; k++) sum += k & seed; // loop
    if (seed & 1) // branch
        result += pair.low; // odd
    else
        result -= sum; // even
    return result; // last
} // work_end

__global__ void kernel(int *out) {
    int id = (blockIdx.y * gridDim.x + blockIdx.x) * 40 + threadIdx.y * 8 + threadIdx.x; // id
    out[id] = work(id); // store
}

int results[160];

int main() {
    int *out;
    cudaMalloc(&out, sizeof results); // allocate
    int expected = work(7); // host_call
    for (int round = 0; round < 2; round++)
        kernel<<<dim3(2, 2), dim3(8, 5)>>>(out); // launch
    cudaMemcpy(results, out, sizeof results, cudaMemcpyDeviceToHost); // copy
    printf("%d %d\n", expected, results[7]); // print
    cudaFree(results); // fails
    return 0; // exit
}
