// Each mistake begins in one segment and ends in a later one, or comes again there.
#include <cstdio>
#include <cstdlib>
#include <unistd.h>

constexpr int COUNT = 64;

__global__ void fill(int *values, int value) { values[threadIdx.x] = value; }
__global__ void count_positive(const int *values, int *count) {
    if (values[threadIdx.x] > 0) atomicAdd(count, 1); // BUG uninitialized
}
__global__ void fill_even(int *values) { values[2 * (blockIdx.x * blockDim.x + threadIdx.x)] = 1; }

static void let_segments_pass() {
    for (int nap = 0; nap < 8; nap++) usleep(15000);
}

static int *managed(size_t count) {
    int *values;
    cudaMallocManaged(&values, count * sizeof(int));
    return values;
}

static void race_with_the_host() {
    int *values = managed(COUNT);
    for (int round = 0; round < 3; round++) {
        for (int launch = 0; launch < 20; launch++) fill<<<1, COUNT>>>(values, launch);
        let_segments_pass();
        values[3] = round; // BUG host-race
        cudaDeviceSynchronize();
        values[4] = round;
    }
    cudaFree(values);
}

// The check drops what is over once it has noted so many runs of bytes, but the first launch is not over.
static void race_after_many_others() {
    int *values = managed(COUNT), *scattered = managed(1 << 17);
    cudaStream_t one, other;
    cudaStreamCreate(&one);
    cudaStreamCreate(&other);
    for (int launch = 0; launch < 2; launch++) fill<<<1, COUNT, 0, one>>>(values, launch);
    fill_even<<<256, 256, 0, other>>>(scattered);
    cudaStreamSynchronize(other);
    let_segments_pass();
    cudaStreamSynchronize(other);
    let_segments_pass();
    values[5] = scattered[0]; // BUG host-race
    cudaDeviceSynchronize();
    cudaFree(values);
    cudaFree(scattered);
}

static void race_between_streams(int *values) {
    cudaStream_t one, other;
    cudaStreamCreate(&one);
    cudaStreamCreate(&other);
    cudaMemsetAsync(values, 1, sizeof(int), one); // BUG stream-race
    let_segments_pass();
    cudaMemsetAsync(values, 2, sizeof(int), other);
    cudaDeviceSynchronize();
}

static void read_unwritten_memory(int *unwritten, int *count) {
    static int copy[COUNT];
    cudaMemcpy(copy, unwritten, sizeof copy, cudaMemcpyDeviceToHost); // BUG uninitialized
    let_segments_pass();
    printf("%d\n", copy[7]);

    int *values = managed(COUNT);
    values[0] = 0;
    let_segments_pass();
    count_positive<<<1, COUNT>>>(values, count);
    cudaDeviceSynchronize();
    cudaFree(values);
}

static void lend_to_a_graph(int *target) {
    int *source = (int *)calloc(COUNT, sizeof(int));
    cudaGraph_t graph;
    cudaGraphNode_t node;
    cudaGraphExec_t ready;
    cudaGraphCreate(&graph, 0);
    cudaGraphAddMemcpyNode1D(&node, graph, nullptr, 0, target, source, sizeof(int), cudaMemcpyHostToDevice); // BUG use-after-free
    cudaGraphInstantiate(&ready, graph);
    let_segments_pass();
    free(source);
    let_segments_pass();
    cudaGraphLaunch(ready, 0);
    cudaDeviceSynchronize();
}

int main() {
    int *count, *unwritten;
    cudaMalloc(&count, sizeof(int)); // BUG leak
    cudaMalloc(&unwritten, COUNT * sizeof(int));
    race_with_the_host();
    race_after_many_others();
    race_between_streams(count);
    read_unwritten_memory(unwritten, count);
    lend_to_a_graph(count);
    cudaFree(unwritten);
}
