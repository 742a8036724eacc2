// Faults of memory's life and contents, which CUDA and HIP have alike.
#ifndef __HIP__
#include <cuda_fp16.h>
#define HAS_PAIRS
#elif !defined __OPTIMIZE__
#include <hip/hip_fp16.h>
#define HAS_PAIRS
#endif
#include "cases.h"

__global__ void number(int *out, int count) {
  if (threadIdx.x < count) out[threadIdx.x] = threadIdx.x;
}

void short_kernel(bool bug) {
  int host[64], *out, sum = 0;
  cudaMalloc(&out, sizeof host);
  number<<<1, 64>>>(out, 63);
  cudaMemcpy(host, out, sizeof host, cudaMemcpyDeviceToHost);  // BUG short_kernel uninitialized
  for (int i = 0; i < 63 + bug; i++) sum += ((volatile int *)host)[i];  // BUG short_kernel uninitialized
  printf("%d\n", sum);
}

__global__ void accumulate(const int *in, int *sums) {
  sums[threadIdx.x] += in[threadIdx.x];  // BUG half_cleared uninitialized
}

void half_cleared(const int *in, bool bug) {
  int *sums;
  cudaMallocManaged(&sums, 256 * sizeof(int));
  memset(sums, 0, (bug ? 128 : 256) * sizeof(int));
  accumulate<<<1, 256>>>(in, sums);
}

__attribute__((noinline)) void upload(int *to, cudaStream_t stream, bool bug) {
  static int lasting[4] = {1, 2, 3, 4};
  int passing[4] = {1, 2, 3, 4};
  cudaMemcpyAsync(to, bug ? passing : lasting, 16, cudaMemcpyHostToDevice, stream);  // BUG left_scope use-after-free
  asm volatile("" ::"r"(passing) : "memory");
}

void left_scope(int *out, bool bug) {
  cudaStream_t stream;
  cudaGraph_t graph;
  cudaGraphExec_t exec;
  int own[4] = {5, 6, 7, 8}, *kept = new int[4](), *other = new int[4];
  cudaStreamCreate(&stream);
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  upload(out, stream, bug);
  cudaMemcpyAsync(out + 4, own, 16, cudaMemcpyHostToDevice, stream);
  cudaMemcpyAsync(out + 8, kept, 16, cudaMemcpyHostToDevice, stream);
  cudaStreamEndCapture(stream, &graph);
  delete[] other;
  cudaGraphInstantiate(&exec, graph, nullptr, nullptr, 0);
  cudaGraphLaunch(exec, stream);
  cudaStreamSynchronize(stream);
  delete[] kept;
}

__global__ void heap_tail(int *out, bool bug) {
  int *volatile block = (int *)malloc(5 * sizeof(int));
  for (int i = 0; i < 5 + bug; i++) block[i] = i;  // BUG heap_tail out-of-bounds
  out[threadIdx.x] = block[4];
  free(block);
}

__global__ void heap_reuse(int *out, bool clears, bool frees) {
  int *volatile block = (int *)malloc(64);
  block[3] = 1;
  free(block);
  block = (int *)malloc(64);
  if (clears) block[3] = 2;
  if (frees) free(block);
  if (frees) out[1] = block[2];  // BUG heap_freed use-after-free
  int third = frees ? 0 : block[3];  // BUG heap_unset uninitialized
  *out = 3 * third;
}

__device__ int table[64], next_table[64];

__global__ void module_tail(int *out, int shift, int index) {
  table[threadIdx.x + shift] = 1;  // BUG module_tail out-of-bounds
  __syncthreads();
  next_table[threadIdx.x] = 2;
  __syncthreads();
  out[threadIdx.x] = next_table[index];
}

__global__ void absent(const int *in, int *out, bool bug) {
  if (threadIdx.x >= 20) return;
#ifdef __HIP__
  int last = __shfl(in[threadIdx.x], bug ? 31 : 19);
#else
  int last = __shfl_sync(0xfffff, in[threadIdx.x], bug ? 31 : 19);
#endif
  out[threadIdx.x] = last;  // BUG absent uninitialized
}

#ifdef HAS_PAIRS
__global__ void pairs(const float *in, float *out, bool bug) {
  __half2 pair = __floats2half2_rn(in[threadIdx.x], in[threadIdx.x] * (bug ? 100 : 1));
  float2 squares = __half22float2(__hmul2(pair, pair));  // BUG pairs nan
  out[threadIdx.x] = squares.x + squares.y * (in[0] - 1);  // BUG pairs nan
}
#endif

__global__ void total(const float *in, float *sums, bool bug) {
  float own = in[blockIdx.x * 64 + threadIdx.x];
  // Whole numbers, equal terms and two terms give one sum in any order.
  atomicAdd(sums, own);
  atomicAdd(sums + 1, 0.1f);
  if (threadIdx.x == 0 && blockIdx.x < 2) atomicAdd(sums + 2, 1 / (own + 2));
  if (bug) atomicAdd(sums + 3, 1 / own);  // BUG total nondeterministic
}

__global__ void last_wins(int *out, float *number) {
  int own = threadIdx.x + blockIdx.x;
  atomicExch(out, own);
  atomicExch(number, own);
}

int main(int, char **words) {
  faulty_case = words[1];
  int *in = counting<int>(256), *out = counting<int>(256);
  float *numbers = counting<float>(256);
  cudaMemset(out, 0, 16);
  CASE(total, total<<<4, 64>>>(numbers, (float *)out, bug))
  CASE(short_kernel, short_kernel(bug))
  CASE(half_cleared, half_cleared(in, bug))
  CASE(left_scope, left_scope(out, bug))
  CASE(heap_tail, heap_tail<<<1, 4>>>(out, bug))
  CASE(heap_unset, heap_reuse<<<1, 1>>>(out, !bug, false))
  CASE(heap_freed, heap_reuse<<<1, 1>>>(out, true, bug))
  CASE(module_tail, module_tail<<<1, 64>>>(out, bug, 6))
  CASE(absent, absent<<<1, 32>>>(in, out, bug))
#ifdef HAS_PAIRS
  CASE(pairs, pairs<<<1, 32>>>(numbers, (float *)out, bug))
#endif
  CASE(last_wins, last_wins<<<2, 128>>>(out, numbers))
}
