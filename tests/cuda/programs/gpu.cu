// What the vendors document, one case for each argument. Each is a correct program for any GPU of its maker.
#include <cstring>
#include "check.h"

#define CASE(name) if (!strcmp(argv[1], name))
const size_t MIB = 1 << 20;

__device__ int counter;
__managed__ int shared_counter = 5;
static int statics[2048];

__global__ void store(int *to, int value) { *to = value; }
__global__ void add(int *to, int value) { *to += value; }
__global__ void count() { counter++, shared_counter++; }
__global__ void through(int **pointer) { **pointer += 1; }
__global__ void stop() { __builtin_trap(); }
__global__ void spread(int *out) {
  extern __shared__ int scratch[];
  scratch[threadIdx.x] = threadIdx.x;
  __syncthreads();
  out[0] = scratch[0] + 3;
}

size_t free_bytes() {
  size_t free, total;
  OK(cudaMemGetInfo(&free, &total));
  return free;
}

void use_registered(int *host) {
  int *device, **pointer;
  *host = 1;
  OK(cudaHostRegister(host, 64, cudaHostRegisterMapped));
  OK(cudaHostGetDevicePointer((void **)&device, host, 0));
  OK(cudaMalloc(&pointer, sizeof device));
  OK(cudaMemcpy(pointer, &device, sizeof device, cudaMemcpyHostToDevice));
  add<<<1, 1>>>(device, 2);
  through<<<1, 1>>>(pointer);
  OK(cudaDeviceSynchronize());
  EXPECT(*host == 4);
  OK(cudaHostUnregister(host));
}

int main(int, char **argv) {
  CASE("visible") setenv(argv[2], "2,1", 1);
  int *small, *other, *large, value;
  OK(cudaMalloc(&small, sizeof(int)));
  store<<<1, 1>>>(small, 1);

  CASE("visible") {
    cudaDeviceProp first, second;
    OK(cudaGetDeviceCount(&value));
    OK(cudaGetDeviceProperties(&first, 0));
    OK(cudaGetDeviceProperties(&second, 1));
    EXPECT(value == 2 && first.pciBusID == second.pciBusID + 1);
  }
  CASE("reuse") {
    // A small neighbour must not keep freed memory alive.
    size_t most = free_bytes() / 4 * 3;
    for (int i = 0; i < 3; i++) {
      OK(cudaMalloc(&large, most + 1000));
      OK(cudaMalloc(&other, 4));
      GIVES(cudaMalloc(&other, most), 2);
      cudaGetLastError();
      store<<<1, 1>>>(large + most / sizeof(int), i);
      EXPECT(fetch(large + most / sizeof(int)) == i);
      OK(cudaFree(large));
    }
    EXPECT(free_bytes() > most);
  }
  CASE("host_memory") {
    // Neither pinned nor managed memory takes the GPU's own.
    int *pinned, *managed;
    size_t before = free_bytes();
    OK(cudaMallocHost((void **)&pinned, 24 * MIB));
    OK(cudaMallocManaged(&managed, 24 * MIB));
    store<<<1, 1>>>(pinned, 2);
    store<<<1, 1>>>(managed, 3);
    OK(cudaDeviceSynchronize());
    EXPECT(*pinned == 2 && *managed == 3);
    OK(cudaMalloc(&large, before - before / 64 - 4 * MIB));
    OK(cudaFree(large));
  }
  CASE("registered") {
    int stack[2048];
    use_registered(statics + 100);
    use_registered(stack + 1024);
    use_registered((int *)malloc(64));
    use_registered((int *)malloc(4 * MIB));
  }
  CASE("managed_variable") {
    count<<<1, 1>>>();
    OK(cudaDeviceSynchronize());
    EXPECT(shared_counter == 6);
  }
  CASE("occupancy") {
    int plain, with_shared, multiprocessors;
    OK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&plain, spread, 256, 0));
    OK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&with_shared, spread, 256, 1024));
    OK(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, 0));
    EXPECT(plain >= 4 && with_shared == plain);
    OK(cudaFuncSetAttribute((void *)spread, cudaFuncAttributeMaxDynamicSharedMemorySize, 60 << 10));
    void *arguments[] = {&small};
    OK(cudaLaunchCooperativeKernel((void *)spread, 4 * multiprocessors, 256, arguments, 1024, 0));
    GIVES(cudaLaunchCooperativeKernel((void *)spread, plain * multiprocessors + 1, 256, arguments, 1024, 0), 720);
    cudaGetLastError();
    spread<<<1, 32, 60 << 10>>>(small);
    OK(cudaGetLastError());
    EXPECT(fetch(small) == 3);
  }
  CASE("limits") {
    size_t stack;
    OK(cudaDeviceSetLimit(cudaLimitStackSize, 2001));
    OK(cudaDeviceGetLimit(&stack, cudaLimitStackSize));
    printf("stack %zu\n", stack);
    spread<<<1, 1024, 4096>>>(small);
    printf("1024 threads: %d\n", cudaGetLastError());
  }
  CASE("sticky") {
    stop<<<1, 1>>>();
    cudaError_t error = cudaDeviceSynchronize();
    GIVES(cudaMalloc(&other, 4), error);
    cudaDeviceReset();
    printf("error %d, and %d after a reset\n", error, cudaMalloc(&other, 4));
  }
  CASE("plain") {
    OK(cudaMalloc(&large, 3 * MIB));
    OK(cudaMemset(large, 1, 3 * MIB));
    add<<<1, 1>>>(large + MIB / 2, 1);
    EXPECT(fetch(large + MIB / 2) == 0x01010102 && fetch(small) == 1);
  }
  OK(strcmp(argv[1], "sticky") ? cudaDeviceSynchronize() : cudaSuccess);
  puts("ok");
}
