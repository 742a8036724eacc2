// Flags and fences that order less than they seem to, and faults that lie behind a call.
#include <cmath>
#include "cases.h"

__global__ void other_flag(int *data, int *flags, bool bug) {
  if (blockIdx.x == 0) data[0] = 500;  // BUG other_flag global-race
  if (blockIdx.x < 2) {
    __threadfence();
    atomicExch(flags + blockIdx.x, 0);
  } else {
    while (atomicAdd(flags + bug, 0)) {}
    data[1] = data[0];  // BUG other_flag global-race
  }
}

enum Fence { DEVICE, BLOCK, EARLY };

__global__ void fenced(int *data, int *flag, Fence fence) {
  if (blockIdx.x == 0) {
    if (fence == EARLY) __threadfence();
    data[0] = 600 + fence;  // BUG narrow_fence global-race
    if (fence == DEVICE) __threadfence();
    if (fence == BLOCK) __threadfence_block();
    atomicExch(flag, 0);
  } else {
    while (atomicAdd(flag, 0)) {}
    data[1] = data[0];  // BUG early_fence global-race
  }
}

// There are more blocks than a warp can hear of one by one.
__global__ void last_block(int *parts, unsigned *done, int *out, bool bug) {
  __shared__ bool is_last;
  parts[64 * blockIdx.x + threadIdx.x] = -1;  // BUG last_block global-race
  __threadfence();
  if (!bug) __syncthreads();
  if (threadIdx.x == 63) is_last = atomicAdd(done, 1) == gridDim.x;
  __syncthreads();
  for (int block = 0; is_last && block < gridDim.x; block++)
    out[threadIdx.x] += parts[64 * block + threadIdx.x];  // BUG last_block global-race
}

__global__ void lockstep_maximum(const int *in, int *out, bool bug) {
  __shared__ volatile int most[32];
  int lane = threadIdx.x;
  most[lane] = in[lane];
  __syncwarp();
  for (int step = 16; step; step /= 2) {
    if (lane < step && most[lane + step] > most[lane]) most[lane] = most[lane + step];  // BUG lockstep_maximum shared-race
    if (!bug) __syncwarp();
  }
  if (lane == 0) *out = most[0];
}

__device__ __noinline__ void set(int &element) {
  element = 3;  // BUG passed_element out-of-bounds
}

__global__ void passed_element(int *out, bool bug) {
  __shared__ int first[64], second[64];
  second[threadIdx.x] = 1;
  __syncthreads();
  set(first[threadIdx.x + bug]);
  __syncthreads();
  out[threadIdx.x] = first[63 - threadIdx.x / 2] + second[63 - threadIdx.x];
}

__global__ void ragged_sum(unsigned *bytes, bool bug) {
  atomicAdd(bytes + 1, bug ? 0x01010101 : 0x0101);  // BUG ragged_sum out-of-bounds
}

// This is how libraries update one byte.
__global__ void ragged_byte(unsigned *bytes) {
  for (unsigned seen, old = bytes[1]; seen = old, old = atomicCAS(bytes + 1, seen, seen ^ 0xff00), old != seen;) {}
}

__global__ void remainders(const int *in, float *out, bool bug) {
  float divisor = in[threadIdx.x] - bug;
  out[threadIdx.x] = fmodf(3, divisor);  // BUG remainders nan
  out[32 + threadIdx.x] = divisor > 20 ? __int_as_float(0x7fffffff) : divisor > 10 ? NAN : logf(divisor + 1);
}

__global__ void power(const float *in, double *out, bool bug) {
  double base = bug ? 1 - in[threadIdx.x] : in[threadIdx.x] / 128;
  out[threadIdx.x] = pow(base, 0.5 + in[0]);  // BUG power nan
}

__global__ void add_term(float *sum, float term) {
  atomicAdd(sum, term);  // BUG stream_sum nondeterministic
}

// Equal terms give one sum in any order, however many each launch adds.
void stream_sum(bool bug) {
  float *sums = counting<float>(2);
  cudaStream_t streams[6];
  for (cudaStream_t &stream : streams) cudaStreamCreate(&stream);
  for (int i = 0; i < 6; i++) add_term<<<1, 1, 0, streams[bug ? i : 0]>>>(sums, 1.f / (3 + i));
  for (int i = 0; i < 6; i++) add_term<<<1, 1 + i, 0, streams[i]>>>(sums + 1, 0.1f);
}

// At -G the ticket is a function's result, which may decide anything.
__global__ void ticket(int *count, int *out, bool bug) {
  __shared__ int numbers[128];
  int t = threadIdx.x;
  numbers[t] = t + 1;  // BUG ticket shared-race
  if (!bug) __syncthreads();
  int drawn = atomicCAS(count, t + 1, t + 2);
  out[t] = numbers[t < 32 ? t : t - 32] + drawn;  // BUG ticket shared-race
}

__global__ void fetch_texels(cudaTextureObject_t texture, int *out) {
  out[threadIdx.x] = 2 * tex1Dfetch<int>(texture, threadIdx.x);  // BUG unset_texture uninitialized
}

void unset_texture(int *out, bool bug) {
  cudaResourceDesc resource{cudaResourceTypeLinear};
  resource.res.linear = {nullptr, cudaCreateChannelDesc<int>(), 128};
  cudaMalloc(&resource.res.linear.devPtr, 128);
  cudaMemset(resource.res.linear.devPtr, 0, bug ? 120 : 128);
  cudaTextureDesc sampling{};
  cudaTextureObject_t texture;
  cudaCreateTextureObject(&texture, &resource, &sampling, nullptr);
  fetch_texels<<<1, 32>>>(texture, out);
}

int main(int, char **words) {
  faulty_case = words[1];
  int *in = counting<int>(256), *out = counting<int>(256);
  unsigned *bytes = (unsigned *)counting<char>(6);
  CASE(other_flag, other_flag<<<3, 1>>>(out, counting<int>(2), bug))
  CASE(narrow_fence, fenced<<<2, 1>>>(out, counting<int>(1), bug ? BLOCK : DEVICE))
  CASE(early_fence, fenced<<<2, 1>>>(out, counting<int>(1), bug ? EARLY : DEVICE))
  CASE(last_block, last_block<<<50, 64>>>(counting<int>(50 * 64), counting<unsigned>(1), out, bug))
  CASE(lockstep_maximum, lockstep_maximum<<<1, 32>>>(in, out, bug))
  CASE(passed_element, passed_element<<<1, 64>>>(out, bug))
  CASE(ragged_sum, ragged_sum<<<1, 1>>>(bytes, bug))
  CASE(ragged_byte, ragged_byte<<<1, 1>>>(bytes))
  CASE(remainders, remainders<<<1, 32>>>(in, (float *)out, bug))
  CASE(power, power<<<1, 32>>>(counting<float>(32), counting<double>(32), bug))
  CASE(stream_sum, stream_sum(bug))
  CASE(ticket, ticket<<<1, 128>>>(counting<int>(1), out, bug))
  CASE(unset_texture, unset_texture(out, bug))
}
