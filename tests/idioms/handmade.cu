// Correct code that looks like a race, an unwritten read or a NaN.
#include <cmath>
#include <cstdio>
#include <cstring>

__device__ unsigned finished;
__device__ int lock;

__global__ void last_block_sums(const float *in, float *parts, float *out) {
  __shared__ float part[64];
  __shared__ bool is_last;
  int t = threadIdx.x;
  part[t] = in[blockIdx.x * 64 + t];
  __syncthreads();
  if (t >= 32) return;
  for (int half = 32; half > 0; half /= 2) {
    float other = part[t + half];
    __syncwarp();
    part[t] += other;
    __syncwarp();
  }
  if (t == 0) {
    parts[blockIdx.x] = part[0];
    __threadfence();
    is_last = atomicInc(&finished, gridDim.x) == gridDim.x - 1;
  }
  __syncthreads();
  if (is_last && t < gridDim.x) atomicAdd(out, parts[t]);
}

__global__ void locked(int *count, double *sum, int *any) {
  while (atomicCAS(&lock, 0, 1)) {}
  __threadfence();
  ++*count;
  __threadfence();
  atomicExch(&lock, 0);

  unsigned long long *bits = (unsigned long long *)sum, old = *bits, assumed;
  do old = atomicCAS(bits, assumed = old, __double_as_longlong(__longlong_as_double(old) + 1));
  while (old != assumed);
  *any = 1;
}

__global__ void handover(int *data, volatile int *flag, int *out) {
  if (blockIdx.x == 1) {
    *data = 5;
    __threadfence();
    *flag = 1;
  } else {
    while (!*flag) {}
    *out = *data;
  }
}

__global__ void masked_softmax(const float *in, float *out) {
  float x = threadIdx.x < 20 ? in[threadIdx.x] : -INFINITY, most = x;
  for (int at = 16; at > 0; at /= 2) most = fmaxf(most, __shfl_xor_sync(~0, most, at));
  float sum = expf(x - most), own = sum, ratio = own / own;
  for (int at = 16; at > 0; at /= 2) sum += __shfl_xor_sync(~0, sum, at);
  out[threadIdx.x] = own / sum + (own > 0 ? ratio : 0) + powf(own, 2.5f) + tanhf(x) + (float)exp((double)x);
  out[32 + threadIdx.x] = x;
}

__global__ void clamp_in_place(int *values, int *out) {
  *out = values[1 - blockIdx.x] > 0;
  values[blockIdx.x] = max(values[blockIdx.x], 0);
}

struct Padded {
  char tag;
  double weight;
  short rank;
};
__global__ void fill(Padded *out) { out[threadIdx.x].tag = 1, out[threadIdx.x].weight = 2, out[threadIdx.x].rank = 3; }
__device__ __noinline__ Padded heavier(Padded it) { return it.weight += it.tag, it; }
__global__ void copy(const Padded *in, Padded *out) {
  __shared__ Padded staged[32];
  staged[threadIdx.x] = heavier(in[threadIdx.x]);
  __syncthreads();
  out[threadIdx.x] = staged[31 - threadIdx.x];
  int *scratch = (int *)malloc(8);
  if (scratch) *scratch = 1, free(scratch);
}

template <class T> T *zeros(int count) {
  T *buffer;
  cudaMalloc(&buffer, count * sizeof(T));
  cudaMemset(buffer, 0, count * sizeof(T));
  return buffer;
}

int main() {
  float *in = zeros<float>(512), *parts;
  cudaMalloc(&parts, 256);
  last_block_sums<<<8, 64>>>(in, parts, zeros<float>(1));
  locked<<<3, 40>>>(zeros<int>(1), zeros<double>(1), zeros<int>(1));
  handover<<<2, 1>>>(zeros<int>(1), zeros<int>(1), zeros<int>(1));
  masked_softmax<<<1, 32>>>(in, parts);
  int *ones = zeros<int>(2);
  cudaMemset(ones, 1, 8);
  clamp_in_place<<<2, 1>>>(ones, zeros<int>(1));
  Padded *first, *second;
  cudaMalloc(&first, 32 * sizeof(Padded)), cudaMalloc(&second, 32 * sizeof(Padded));
  fill<<<1, 32>>>(first);
  copy<<<1, 32>>>(first, second);

  // String functions load whole vectors, which here reach into a copy's destination on both sides.
  struct Labelled { char before[12]; float values[6]; char after[8]; } *labelled;
  cudaMallocHost(&labelled, sizeof *labelled);
  strcpy(labelled->before, "first"), strcpy(labelled->after, "last");
  cudaMemcpyAsync(labelled->values, in, sizeof labelled->values, cudaMemcpyDeviceToHost);
  char joined[32];
  strcat(strcpy(joined, labelled->after), labelled->before);
  printf("%s %s %d\n", joined, labelled->before, strcmp(labelled->before, labelled->after) < 0);

  // Two streams work on the halves of one pinned buffer, and a callback reads each half.
  float *pinned;
  cudaMallocHost(&pinned, 512);
  cudaDeviceSynchronize();
  for (int half = 0; half < 2; half++) {
    cudaStream_t stream;
    cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
    for (int at = 0; at < 64; at++) pinned[64 * half + at] = at % 7;
    cudaMemcpyAsync(in + 64 * half, pinned + 64 * half, 256, cudaMemcpyHostToDevice, stream);
    masked_softmax<<<1, 32, 0, stream>>>(in + 64 * half, in + 256 + 64 * half);
    cudaMemcpyAsync(pinned + 64 * half, in + 256 + 64 * half, 256, cudaMemcpyDeviceToHost, stream);
    cudaLaunchHostFunc(stream, [](void *it) { printf("%d\n", *(float *)it > 0); }, pinned + 64 * half);
  }
  return cudaDeviceSynchronize() != cudaSuccess || !(pinned[64] > 0);
}
