// Faults for the tests of what `check` says about them. The first argument names one.
#include <cstdio>
#include <cstring>

namespace grid {
template <class T> __global__ void stray(T *cells) {
  cells[blockIdx.y == 1 && threadIdx.x == 7 && threadIdx.y == 1 ? 1000 : 0] = 1;
}
}  // namespace grid

// Lanes of a warp race here too, but only the pair across two warps can spoil the result.
__global__ void shift(int *out, int rounds) {
  __shared__ int cell[64];
  int t = threadIdx.x;
  cell[t] = t;
  __syncthreads();
  for (int round = 0; round < rounds; round++) {
    int left = t ? cell[t - 1] : -1;
    cell[t] = left;
    __syncthreads();
  }
  out[t] = cell[t];
}

__global__ void fill(int *out) { out[threadIdx.x] = threadIdx.x + 1; }
__global__ void follow(int *a) { a[0] = a[a[20] % 8]; }
__global__ void sparse(int *pages) {
  if (pages[(blockIdx.x * blockDim.x + threadIdx.x) * 1024]) pages[0] = 1;
}
__global__ void unsupported() { asm volatile("{ .reg .u32 r; vmad.u32.u32.u32 r, 1, 2, 3; }"); }

int main(int, char **words) {
  auto is = [&](const char *name) { return !strcmp(words[1], name); };
  int *a, *b, *pinned;
  cudaStream_t one, other;
  cudaMalloc(&a, 256), cudaMalloc(&b, 1 << 16), cudaMallocHost(&pinned, 1 << 16);
  cudaStreamCreate(&one), cudaStreamCreate(&other);
  if (is("stray")) grid::stray<<<dim3(3, 2), dim3(8, 2)>>>(a);
  if (is("shift")) shift<<<1, 64>>>(a, 2);
  if (is("fine")) fill<<<1, 64>>>(a);
  if (is("unsupported")) fill<<<1, 64>>>(a), unsupported<<<1, 1>>>();
  if (is("huge")) cudaMalloc(&a, 520 << 20), cudaMemset(a, 0, 520 << 20), sparse<<<520, 256>>>(a);
  if (is("old_race")) {
    cudaMemsetAsync(a, 0, 256, one);
    for (int later = 0; later < 1500; later++) cudaMemsetAsync(b + later, 0, 4, one);
    cudaMemsetAsync(a, 1, 256, other);
  }
  if (is("wide_graph")) {
    cudaGraph_t graph;
    cudaGraphExec_t ready;
    cudaEvent_t fork, join[140];
    cudaEventCreate(&fork);
    cudaStreamBeginCapture(one, cudaStreamCaptureModeGlobal), cudaEventRecord(fork, one);
    for (int branch = 0; branch < 140; branch++) {
      cudaStreamCreate(&other), cudaEventCreate(&join[branch]), cudaStreamWaitEvent(other, fork, 0);
      cudaMemsetAsync(b + (words[2] && branch == 101 ? 100 : branch), 0, 4, other);
      cudaEventRecord(join[branch], other);
    }
    for (cudaEvent_t event : join) cudaStreamWaitEvent(one, event, 0);
    cudaStreamEndCapture(one, &graph), cudaGraphInstantiate(&ready, graph, nullptr, nullptr, 0);
    cudaGraphLaunch(ready, one);
  }
  if (is("early_use")) cudaMallocAsync(&a, 256, one), fill<<<1, 64, 0, other>>>(a);
  if (is("last_row")) {
    cudaMemcpy2DAsync(pinned, 64, b, 4, 4, 1000, cudaMemcpyDeviceToHost, one);
    printf("%d\n", pinned[16 * 999]);
  }
  if (is("copied_rows")) {
    cudaMemcpy2D(a, 64, b, 128, 64, 4, cudaMemcpyDeviceToDevice);
    follow<<<1, 1>>>(a);
  }
  cudaDeviceSynchronize();
}
