// Variables that an optimised kernel keeps in registers.
__device__ __attribute__((noinline)) float halve(float value) {
    return value / 2; // halved
}

__global__ void sum_up(float *out, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    float sum = 0;
#pragma nounroll
    for (int j = 0; j < n; j++) sum += j * i;
    out[i] = sum; // stored
    __syncthreads();
    out[i] = halve(out[i ^ 1]) + i; // called
}

int main() {
    float *out;
    hipMalloc(&out, 128 * sizeof *out);
    sum_up<<<2, 64>>>(out, 5);
    return hipDeviceSynchronize();
}
