// Kernels whose blocks or warps wait for each other, long enough for the software device to try all cores.
#include <cub/device/device_scan.cuh>
#include <cub/device/device_select.cuh>

#include <cstdio>
#include <vector>

constexpr int BLOCKS = 600, THREADS = 64;

__device__ unsigned work(unsigned seed) {
  for (int round = 0; round < 200; round++) seed = seed * 5 + (seed >> 7) + 1;
  return seed | 1;
}

// Compilers put a loop's head last, and let the body run on into it. Such a loop has no jump back to its head.
__device__ unsigned await_rotated(unsigned *flag) {
  unsigned value;
  asm volatile(
      "{ .reg .pred p; bra HEAD;\n"
      "BODY: membar.cta;\n"
      "HEAD: ld.volatile.u32 %0, [%1]; setp.eq.u32 p, %0, 0; @p bra BODY; }"
      : "=r"(value)
      : "l"(flag)
      : "memory");
  return value;
}

enum Wait { VOLATILE, ROTATED, ATOMIC, COUNTING };

// Each block takes a value from the block before it.
template <Wait wait> __global__ void chain(unsigned *flags, unsigned *polls) {
  unsigned own = work(blockIdx.x + threadIdx.x), *flag = flags + blockIdx.x, seen = 0;
  if (threadIdx.x != 0) return;
  if (wait == ROTATED) seen = await_rotated(flag);
  while (wait == VOLATILE && !(seen = *(volatile unsigned *)flag)) {}
  while (wait == ATOMIC && !(seen = atomicCAS(flag, 0, 0))) {}
  while (wait == COUNTING && !(seen = atomicAdd(flag, 2) & 1)) atomicAdd(polls, 1);
  __threadfence();
  atomicOr(flag + 1, (seen + own) | 1);
}

// A block waits for a later one, and a warp for a later warp.
__global__ void backward(unsigned *flags, unsigned *) {
  __shared__ unsigned box;
  if (threadIdx.x == 0) box = 0;
  __syncthreads();
  unsigned own = work(blockIdx.x + threadIdx.x);
  bool waits = blockIdx.x % 200 == 150;
  if (threadIdx.x == 32) *(volatile unsigned *)&box = own;
  if (threadIdx.x != 0) return;
  if (waits) own += 2 * await_rotated(&box) + 2 * await_rotated(flags + blockIdx.x + 2);
  *(volatile unsigned *)(flags + blockIdx.x + 1) = own;
}

// Nothing here looks like waiting, but a block that ran too early would loop on a stale zero.
__global__ void stale_stride(unsigned *flags, unsigned *) {
  unsigned own = work(blockIdx.x + threadIdx.x);
  if (threadIdx.x != 0) return;
  asm volatile(
      "{ .reg .pred p; .reg .u32 at, stride; ld.u32 stride, [%1]; mov.u32 at, 0; bra HEAD;\n"
      "BODY: add.u32 at, at, stride; add.u32 %0, %0, 2;\n"
      "HEAD: setp.lt.u32 p, at, 64; @p bra BODY; }"
      : "+r"(own)
      : "l"(flags + blockIdx.x)
      : "memory");
  flags[blockIdx.x + 1] = own % 8;
}

struct Third {
  __device__ bool operator()(int value) const { return value % 3 == 0; }
};

bool single_pass(int count) {
  std::vector<int> host(count, 1);
  int *ones, *sums, *thirds, *found, selected = 0;
  for (int **buffer : {&ones, &sums, &thirds, &found}) cudaMalloc(buffer, count * sizeof(int));
  cudaMemcpy(ones, host.data(), count * sizeof(int), cudaMemcpyHostToDevice);
  void *scratch;
  size_t bytes = 1 << 20;
  cudaMalloc(&scratch, bytes);
  cub::DeviceScan::InclusiveSum(scratch, bytes, ones, sums, count);
  cub::DeviceSelect::If(scratch, bytes, sums, thirds, found, count, Third());
  cudaMemcpy(&selected, found, sizeof(int), cudaMemcpyDeviceToHost);
  cudaMemcpy(host.data(), thirds, count / 3 * sizeof(int), cudaMemcpyDeviceToHost);
  for (int at = 0; at < count / 3; at++)
    if (host[at] != 3 * (at + 1)) return false;
  return selected == count / 3;
}

// An argument leaves out the kernel that needs its blocks to run in order.
int main(int count, char **) {
  unsigned *flags, one = 1, all[BLOCKS + 2];
  cudaMalloc(&flags, sizeof all);
  for (auto kernel : {chain<VOLATILE>, chain<ROTATED>, chain<ATOMIC>, chain<COUNTING>, backward, stale_stride}) {
    if (count > 1 && kernel == stale_stride) continue;
    cudaMemset(flags, 0, sizeof all);
    cudaMemcpy(flags, &one, sizeof one, cudaMemcpyHostToDevice);
    kernel<<<BLOCKS, THREADS>>>(flags, flags + BLOCKS + 1);
    cudaMemcpy(all, flags, sizeof all, cudaMemcpyDeviceToHost);
    unsigned digest = 0;
    for (unsigned value : all) digest = digest * 31 + value;
    printf("%08x\n", digest);
  }
  puts(single_pass(300000) && cudaDeviceSynchronize() == cudaSuccess ? "ok" : "wrong");
}
