// Faults with matrix instructions, halves and narrow values, for HIP.
#include "cases.h"

template <class T, int N> using Vector __attribute__((vector_size(N * sizeof(T)))) = T;

// Each lane gives the same number for all its elements of A, and another for those of B.
__device__ __attribute__((always_inline, nodebug)) inline float product(_Float16 a, _Float16 b) {
#ifdef __GFX11__
  return __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(Vector<_Float16, 16>{} + a, Vector<_Float16, 16>{} + b, Vector<float, 8>{})[0];
#else
  return __builtin_amdgcn_mfma_f32_16x16x16f16(Vector<_Float16, 4>{} + a, Vector<_Float16, 4>{} + b, Vector<float, 4>{}, 0, 0, 0)[0];
#endif
}

// The first product does not fit in a half, and the second makes a NaN from that.
__global__ void attend(const float *in, float *out, float scale) {
  float sum = product(in[79], in[79]);
  _Float16 narrow = sum * scale;  // BUG attend nan
  out[threadIdx.x] = product(narrow, in[0] - 1);  // BUG attend nan
}

__global__ void score(const float *in, float *scores, float scale) {
  Vector<_Float16, 2> pair{_Float16(in[1]), _Float16(scale * in[threadIdx.x])};
  Vector<_Float16, 2> squares = pair * pair;  // BUG weigh nan
  scores[threadIdx.x] = float(squares[0]) + float(squares[1]);
}

__global__ void weigh(const float *scores, float *out) {
  out[threadIdx.x] = scores[threadIdx.x] - scores[31];  // BUG weigh nan
}

__global__ void row_max(const float *in, float *out, int count, bool bug) {
  if (threadIdx.x >= count) return;
  float best = -in[threadIdx.x];
  for (int step = 16; step; step /= 2) {
    float other = __shfl_down(best, step);  // BUG row_max uninitialized
    if (bug || threadIdx.x + step < count) best = fmaxf(best, other);
  }
  if (threadIdx.x == 0) *out = best;
}

__global__ void flagged(const unsigned char *flags, int *out) {
  if (flags[threadIdx.x] == 3) out[threadIdx.x] = 1;  // BUG flagged uninitialized
}

__attribute__((optnone)) void show(float first) {
  printf("%g\n", first);  // shown
}

__global__ void short_lds(int *out) {
  extern __shared__ int row[];
  row[threadIdx.x] = 1;  // BUG short_lds out-of-bounds
  __syncthreads();
  out[threadIdx.x] = row[threadIdx.x / 2];
}

int main(int, char **words) {
  faulty_case = words[1];
  float *in = counting<float>(256), *between = counting<float>(256), *out = counting<float>(256);
  unsigned char *flags;
  cudaMalloc(&flags, 64);
  CASE(attend, attend<<<1, 64>>>(in, out, bug ? 1 : 0.001f))
  CASE(weigh, score<<<1, 32>>>(in, between, bug ? 9 : 1), weigh<<<1, 32>>>(between, out))
  CASE(row_max, row_max<<<1, 32>>>(in, out, 11, bug))
  CASE(flagged, cudaMemset(flags, 3, bug ? 32 : 64), flagged<<<1, 64>>>(flags, (int *)out))
  show(fetch(out));
  CASE(short_lds, short_lds<<<1, 128, bug ? 256 : 512>>>(counting<int>(128)))
}
