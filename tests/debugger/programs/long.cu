// Computes for a long time on the device.

__global__ void spin(unsigned *out) {
    unsigned value = threadIdx.x;
    for (int i = 0; i < 40000; i++) value = value * 3 + i;
    out[threadIdx.x] = value;
}

int main() {
    unsigned *out;
    cudaMalloc(&out, 4096);
    spin<<<1 << 20, 32>>>(out);
    return cudaDeviceSynchronize();
}
