// cudaGetLastError stays right when it is called so often that the program answers it itself.
#include <cassert>
#include <cstdio>
#include <thread>

static void ask_often() {
    for (int i = 0; i < 10000; i++) assert(cudaPeekAtLastError() == cudaSuccess && cudaGetLastError() == cudaSuccess);
}

int main() {
    for (int round = 0; round < 3; round++) {
        ask_often();
        assert(cudaSetDevice(99) == cudaErrorInvalidDevice);
        std::thread([] { assert(cudaGetLastError() == cudaSuccess); }).join();
        assert(cudaPeekAtLastError() == cudaErrorInvalidDevice && cudaGetLastError() == cudaErrorInvalidDevice);
    }
    puts("ok");
}
