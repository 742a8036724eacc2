// Values that travel through copies on the host, to the device, within it, and back.
#include <cstring>
#include <vector>

struct Range {
    short low;
    float high;
};

__global__ void square(const int *in, int *out, int *both, Range range) {
    if (threadIdx.x % 2)
        out[threadIdx.x] = in[threadIdx.x] * in[threadIdx.x]; // square
    if (threadIdx.x == range.low * range.low)
        both[1] = 81; // managed
}

int main() {
    std::vector<int> first(64);
    for (int i = 0; i < 64; i++)
        first[i] = i; // fill
    std::vector<int> second = first;
    int *in, *out, *both, result[64], untouched[4];
    cudaMalloc(&in, sizeof result);
    cudaMalloc(&out, sizeof result);
    cudaMallocManaged(&both, 8);
    both[0] = 7; // host_managed
    cudaMemcpy(in, second.data(), sizeof result, cudaMemcpyHostToDevice);
    cudaMemcpy(out, in, sizeof result, cudaMemcpyDeviceToDevice);
    cudaMemset(out + 60, 0, 4); // clear
    square<<<1, 32>>>(in, out, both, {-3, 1.5f});
    cudaMemcpy(result, out, sizeof result, cudaMemcpyDeviceToHost);
    int *fresh;
    cudaMalloc(&fresh, sizeof untouched);
    cudaMemcpy(untouched, fresh, sizeof untouched, cudaMemcpyDeviceToHost);
    return result[0]; // end
}
