// Every launch depends on all before it. The last of argv[1] launches writes out of bounds if there is an argv[2].
#include <cstdio>
#include <cstdlib>
#include <unistd.h>

constexpr int COUNT = 4096;
__device__ unsigned launches;

__global__ void step(unsigned *values, const unsigned *constants, int shift) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    unsigned next = values[i] * 1664525 + constants[i];
    if (i == 0) launches++;
    if (i == COUNT - 1) values[i + shift] = next; // overrun
    else values[i] = next;
}

int main(int argc, char **argv) {
    static unsigned host[COUNT];
    for (int i = 0; i < COUNT; i++) host[i] = i + 1;
    unsigned *values, *constants;
    cudaMalloc(&values, sizeof host);
    cudaMalloc(&constants, sizeof host);
    cudaMemset(values, 0, sizeof host);
    cudaMemcpy(constants, host, sizeof host, cudaMemcpyHostToDevice);
    int rounds = atoi(argv[1]);
    for (int round = 0; round < rounds; round++) {
        step<<<COUNT / 256, 256>>>(values, constants, argc > 2 && round == rounds - 1);
        if (round % 4 == 3) {
            cudaMemcpy(host, values, sizeof host, cudaMemcpyDeviceToHost);
            printf("round %d %x\n", round, host[round]);
            fflush(stdout);
        }
        usleep(5000);
    }
    return cudaDeviceSynchronize() != cudaSuccess;
}
