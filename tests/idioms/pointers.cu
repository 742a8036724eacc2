// Correct code whose addresses look as if they had left their buffers, or whose threads look unordered.
#include <cstring>
#include <initializer_list>

#define KERNEL(name) __global__ void name(int *a, int *b, int *out, int one)
#define T int(threadIdx.x)

__device__ int low[8], high[8];

KERNEL(chosen) {
  __shared__ int left[24], right[24];
  if (T < 24) left[T] = a[T], right[T] = b[T];
  __syncthreads();
  if (T >= 48) return;
  int *at = T < 24 ? left + T : right + (T - 24), sum = *at;
  sum += T < 24 ? left[T] : right[T - 24];
  if (T < 24) sum += left[T] * one;
  else sum += right[T - 24] * one;
  out[T] = sum + (T % 2 ? a : b)[T] + (T % 16 < 8 ? low[T % 16] : high[T % 16 - 8]);
}

KERNEL(ping_pong) {
  __shared__ int even[96], odd[96];
  int *from = even, *to = odd, *source = a, *target = b;
  from[T] = T;
  for (int step = 1; step < 96 * one; step *= 2) {
    __syncthreads();
    to[T] = from[T] + (T >= step ? from[T - step] : 0);
    target[T] = source[T] + 1;
    int *other = from;
    from = to, to = other, other = source, source = target, target = other;
  }
  out[T] = from[T];
}

__device__ __noinline__ int backward(const int *begin, const int *end) {
  int sum = 0;
  while (end != begin) sum += *--end;
  return sum;
}
KERNEL(ends) {
  __shared__ int first[32], second[32];
  int own[3] = {T, one, 2}, more[3] = {one, T, 4};
  if (T < 32) first[T] = second[T] = T;
  __syncthreads();
  out[T] = backward(first, first + 32) + backward(second, second + 32) + backward(own, own + 3) +
           backward(more, more + 3) + backward(a, a + 256) + backward(low, low + 8) + backward(high, high + 8);
}

KERNEL(rebased) {
  int *all[4] = {a, b, out, a + 5}, *sum = out;
  for (int *at = a + T; at < a + 192 * one; at += 96) sum[at - a] = b[at - a];
  out[T] += all[one][T] + *(int *)(((size_t)a + 100 * one) & ~size_t(63));
}

KERNEL(bytes) {
  char *from = (char *)a + 1 + 9 * T * one, *to = (char *)out + 3 + 9 * T * one;
  long long word;
  memcpy(&word, from, 8), memcpy(to, &word, 8);
  __syncthreads();
  b[T] = to[7 * one] * 3;
}

KERNEL(unrolled_tail) {
  __shared__ int part[96];
  part[T] = a[T];
  __syncthreads();
  volatile int *sums = part;
  for (int half = 32; half > 0; half /= 2)
#ifdef __HIP__
    if (T < half) sums[T] += sums[T + half];
#else
    // Only a wave runs in lockstep.
    if (T < half) sums[T] += sums[T + half], __syncwarp(half == 32 ? ~0u : (1u << half) - 1);
#endif
  if (T == 0) *out = sums[0];
}

KERNEL(wave_barrier) {
  __shared__ int row[96];
  row[T] = a[T];
#ifdef __HIP__
  __builtin_amdgcn_wave_barrier();
#else
  __syncwarp();
#endif
  out[T] = row[T ^ 1];
}

KERNEL(block_flag) {
  __shared__ int data;
  __shared__ volatile int ready;
  if (T == 0) ready = 0;
  __syncthreads();
  if (T == 64) data = 4, __threadfence_block(), ready = 1;
  if (T == 0) {
    while (!ready) {}
    *out = data;
  }
}

KERNEL(narrow_flags) {
  __shared__ int data[2];
  __shared__ __align__(4) volatile bool ready[2];
  if (T < 2) ready[T] = false;
  __syncthreads();
  if (T == 32 || T == 64) data[T / 64] = 4, __threadfence_block(), ready[T / 64] = true;
  if (T == 0) {
    while (!ready[1] || !ready[0]) {}
    *out = data[0] + data[1];
  }
}

KERNEL(bit_fields) {
  struct Flags {
    unsigned kind : 3, rank : 7, seen : 1;
  } *flags = (Flags *)out + T;
  flags->kind = T, flags->rank = 0, flags->seen = one;
}

KERNEL(latest_wins) { *(volatile int *)out = T; }

int main() {
  int *a, *b, *out;
  cudaMalloc(&a, 1024), cudaMalloc(&b, 1024);
  cudaMemset(a, 1, 1024), cudaMemset(b, 2, 1024);
  for (auto kernel : {chosen, ping_pong, ends, rebased, bytes, unrolled_tail, wave_barrier, block_flag,
                      narrow_flags, bit_fields, latest_wins}) {
    cudaMalloc(&out, 1024);
    kernel<<<1, 96>>>(a, b, out, 1);
  }
  return cudaDeviceSynchronize() != cudaSuccess;
}
