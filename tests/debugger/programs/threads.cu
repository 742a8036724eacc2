// Three host threads launch a kernel each.
#include <thread>
#include <vector>

__global__ void add(int *counter, int amount) {
    atomicAdd(counter, amount); // add
}

static void worker(int *counter, int amount) {
    add<<<1, 32>>>(counter, amount); // launch
    std::this_thread::sleep_for(std::chrono::milliseconds(20)); // wait
    cudaDeviceSynchronize();
}

int main() {
    int *counter, total;
    cudaMalloc(&counter, sizeof total);
    cudaMemset(counter, 0, sizeof total);
    std::vector<std::thread> threads;
    for (int amount = 1; amount <= 3; amount++)
        threads.emplace_back(worker, counter, amount);
    for (auto &thread : threads)
        thread.join();
    cudaMemcpy(&total, counter, sizeof total, cudaMemcpyDeviceToHost);
    return total != 192; // joined
}
