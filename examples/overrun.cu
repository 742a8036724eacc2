// Crashes with "an illegal memory access": one of the labels is -100, which means "ignore this sample".
#include <cstdio>

constexpr int CLASSES = 1 << 16, SAMPLES = 256;

__global__ void count(const int *labels, int *totals) {
    int label = labels[threadIdx.x];
    atomicAdd(&totals[label], 1);
}

int main() {
    int labels[SAMPLES];
    for (int i = 0; i < SAMPLES; i++) labels[i] = i == 77 ? -100 : i;
    int *on_device, *totals;
    cudaMalloc(&on_device, sizeof labels);
    cudaMalloc(&totals, CLASSES * sizeof(int));
    cudaMemset(totals, 0, CLASSES * sizeof(int));
    cudaMemcpy(on_device, labels, sizeof labels, cudaMemcpyHostToDevice);
    count<<<1, SAMPLES>>>(on_device, totals);
    puts(cudaGetErrorString(cudaDeviceSynchronize()));
}
