// Reports its arrays through a function with the name of PyTorch's, and then runs from one into the next.
#include <cublas_v2.h>

namespace c10 {
struct Device {
    char type, index;
};

long reported;

__attribute__((noinline)) void reportMemoryUsageToProfiler(void *, long size, size_t, size_t, Device) { reported += size; }
} // namespace c10

__global__ void fill(float *array) { array[threadIdx.x] = 1; }

int main() {
    float *pool, factor = 2;
    cudaMalloc(&pool, 1024);
    for (float *array : {pool, pool + 128}) {
        c10::reportMemoryUsageToProfiler(array, 512, 0, 0, {});
        fill<<<1, 128>>>(array);
    }
    cublasHandle_t blas;
    cublasCreate(&blas);
    cublasSscal(blas, 128, &factor, pool, 1);
    cublasSscal(blas, 129, &factor, pool, 1); // BUG out-of-bounds

    // When the graph runs, a larger array has the address.
    cudaGraph_t graph;
    cudaGraphExec_t ready;
    cudaStreamBeginCapture(cudaStreamPerThread, cudaStreamCaptureModeGlobal);
    fill<<<1, 128, 0, cudaStreamPerThread>>>(pool + 128);
    fill<<<1, 129, 0, cudaStreamPerThread>>>(pool);
    cudaStreamEndCapture(cudaStreamPerThread, &graph);
    cudaGraphInstantiate(&ready, graph);
    for (float *array : {pool, pool + 128}) c10::reportMemoryUsageToProfiler(array, -512, 0, 0, {});
    c10::reportMemoryUsageToProfiler(pool, 1024, 0, 0, {});
    cudaGraphLaunch(ready, 0);
    cudaDeviceSynchronize();
    return c10::reported != 1024;
}
