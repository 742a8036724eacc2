// The dot product of two vectors: each block sums its share in shared memory, and the host adds the blocks.
#include <cstdio>
#include <cstdlib>

constexpr int N = 1024;
constexpr int THREADS = 128;
constexpr int BLOCKS = N / THREADS;

__device__ float multiply(float x, float y) {
    float product = x * y;
    return product;
}

__global__ void dot(const float *a, const float *b, float *sums, int n) {
    __shared__ float partial[THREADS];
    int t = threadIdx.x;
    int i = blockIdx.x * blockDim.x + t;
    partial[t] = i < n ? multiply(a[i], b[i]) : 0.0f;
    __syncthreads();

    for (int stride = THREADS / 2; stride > 0; stride /= 2) {
        if (t < stride)
            partial[t] += partial[t + stride];
        __syncthreads();
    }
    if (t == 0)
        sums[blockIdx.x] = partial[0];
}

static void check(cudaError_t error) {
    if (error != cudaSuccess) {
        fprintf(stderr, "dot: %s\n", cudaGetErrorString(error));
        exit(1);
    }
}

int main() {
    float a[N], b[N], sums[BLOCKS];
    for (int i = 0; i < N; i++) {
        a[i] = i;
        b[i] = 2;
    }

    float *device_a, *device_b, *device_sums;
    check(cudaMalloc(&device_a, sizeof a));
    check(cudaMalloc(&device_b, sizeof b));
    check(cudaMalloc(&device_sums, sizeof sums));
    check(cudaMemcpy(device_a, a, sizeof a, cudaMemcpyHostToDevice));
    check(cudaMemcpy(device_b, b, sizeof b, cudaMemcpyHostToDevice));

    dot<<<BLOCKS, THREADS>>>(device_a, device_b, device_sums, N);
    check(cudaGetLastError());
    check(cudaMemcpy(sums, device_sums, sizeof sums, cudaMemcpyDeviceToHost));

    float total = 0;
    for (int block = 0; block < BLOCKS; block++)
        total += sums[block];
    printf("dot = %.0f\n", total);

    check(cudaFree(device_a));
    check(cudaFree(device_b));
    check(cudaFree(device_sums));
    return total == N * (N - 1) ? 0 : 1;
}
