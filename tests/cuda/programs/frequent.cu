// Calls that are answered inside the program once they are frequent must give the same answers as before.
#include <cstdio>
#include <cstdlib>
#include <thread>
#include <vector>

#define EXPECT(condition) if (!(condition)) printf("line %d fails\n", __LINE__), exit(1)

__global__ void shape(unsigned *out, int) {
    unsigned shared;
    asm("mov.u32 %0, %%dynamic_smem_size;" : "=r"(shared));
    *out = gridDim.x + 10 * gridDim.y + 100 * gridDim.z + 1000 * blockDim.x + 10000 * blockDim.z + 100000 * shared;
}

int current() {
    int device = -1;
    EXPECT(cudaGetDevice(&device) == cudaSuccess);
    return device;
}

// Other launches, and other threads, come between the configuration and its own launch.
int launch(unsigned *out, unsigned depth) {
    if (depth == 0) return std::this_thread::yield(), 0;
    shape<<<dim3(depth, 2, 3), dim3(2, 1, depth), 4 * depth>>>(out, launch(out + 1, depth - 1));
    unsigned seen;
    cudaMemcpy(&seen, out, sizeof seen, cudaMemcpyDeviceToHost);
    EXPECT(seen == 2320 + 410001 * depth);
    return 0;
}

void work(int device, int rounds) {
    EXPECT(current() == 0);
    cudaSetDevice(device);
    unsigned *out;
    cudaMalloc(&out, 3 * sizeof *out);
    for (int round = 0; round < rounds; round++) {
        launch(out, 1 + round % 3);
        for (int call = 0; call < 1000; call++) EXPECT(current() == device);
    }
    EXPECT(cudaGetDevice(nullptr) == cudaErrorInvalidValue && cudaGetLastError() == cudaErrorInvalidValue);
    cudaSetDevice(1 - device);
    EXPECT(current() == 1 - device);
    cudaSetDevice(device);
}

int main() {
    work(1, 40);
    // A later thread gets the stack and the block of an earlier one.
    for (int generation = 0; generation < 2; generation++) {
        std::vector<std::thread> threads;
        for (int number = 0; number < 3; number++) threads.emplace_back(work, number % 2, 6);
        for (auto &thread : threads) thread.join();
    }
    puts("ok");
}
