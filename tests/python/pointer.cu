// Puts six numbers on the device.
int main() {
    short numbers[] = {0, 1, 2, -3, 4, 5};
    short *values;
    cudaMalloc(&values, sizeof numbers);
    cudaMemcpy(values, numbers, sizeof numbers, cudaMemcpyHostToDevice);
    cudaDeviceSynchronize();
    return 0;
}
