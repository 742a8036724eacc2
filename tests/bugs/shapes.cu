// Many small faults, for CUDA and HIP. The first argument names one. With none, the fixed forms of all are run.
#include <cmath>
#include <cstring>

#define KERNEL(name) template <bool fixed> __global__ void name(int *a, int *b, int *fresh, int one)
#define T int(threadIdx.x)

struct View {
  int *data;
  long long step;
};
__device__ __noinline__ void mark(View view) {
  view.data[view.step] = 1;  // BUG far_buffer out-of-bounds
}
KERNEL(far_buffer) { mark({a, fixed ? 3 : (1 << 15) + 3ll * one}); }

KERNEL(stored_pointer) {
  int **table = (int **)fresh;
  if (T == 0) table[one] = b;
  __syncthreads();
  table[one][T - (fixed ? 0 : 1 << 15) * one] = T;  // BUG stored_pointer out-of-bounds
}

KERNEL(halo) {
  __shared__ int first[128], second[128];
  first[T] = a[T], second[T] = b[T];
  __syncthreads();
  int left = fixed && T == 0 ? 0 : second[T - 1];  // BUG halo out-of-bounds
  fresh[T] = left + first[127 - T];
}

KERNEL(shared_tail) {
  __shared__ int first[128], second[128];
  first[T] = a[T], second[T] = b[T];
  __syncthreads();
  fresh[T] = first[fixed ? T : T + 2];  // BUG shared_tail out-of-bounds
  fresh[T] += second[127 - T];
}

__device__ int counts[8], limits[8];
KERNEL(module_array) {
  counts[7 + (fixed ? 0 : one)] = limits[one];  // BUG module_array out-of-bounds
}

KERNEL(neighbour_lane) {
  __shared__ int row[128];
  row[T] = a[T];  // BUG neighbour_lane shared-race
  if (fixed) __syncthreads();
  fresh[T] = row[T ^ 1];  // BUG neighbour_lane shared-race
}

KERNEL(reused_tile) {
  __shared__ int tile[128];
  int sum = 0;
  for (int round = 0; round <= one; round++) {
    tile[T] = a[T] + round;  // BUG reused_tile shared-race
    __syncthreads();
    sum += tile[127 - T];  // BUG reused_tile shared-race
    if (fixed) __syncthreads();
  }
  fresh[T] = sum;
}

KERNEL(histogram) {
  __shared__ int bins[4];
  if (T < 4) bins[T] = 0;
  __syncthreads();
  if (fixed) atomicAdd(&bins[a[T] % 4], T);
  else bins[a[T] % 4] += T;  // BUG histogram shared-race
  __syncthreads();
  if (T < 4) fresh[T] = bins[T];
}

KERNEL(late_zero) {
  __shared__ int count;
  if (T == 0) count = 0;  // BUG late_zero shared-race
  if (fixed) __syncthreads();
  a[T] = atomicAdd(&count, one);  // BUG late_zero shared-race
}

KERNEL(hasty_flag) {
  if (T != 0) return;
  if (blockIdx.x == 0) {
    *fresh = 5;  // BUG hasty_flag global-race
    if (fixed) __threadfence();
    atomicAdd(b, 1);
  } else {
    while (atomicAdd(b, 0) == 0) {}
    a[0] = *fresh;  // BUG hasty_flag global-race
  }
}

KERNEL(next_block) {
  int i = blockIdx.x * blockDim.x + T;
  a[i] = i + 7;  // BUG next_block global-race
  __syncthreads();
  fresh[i] = a[i ^ (fixed ? 64 : 128)];  // BUG next_block global-race
}

KERNEL(unset_local) {
  int table[8];
  for (int i = 0; i < (fixed ? 8 : 7) * one; i++) table[i] = i;
  fresh[T] = 3 * table[a[T] % 8];  // BUG unset_local uninitialized
}

KERNEL(unset_index) {
  if (fixed) fresh[T] = T;
  a[T] = b[fresh[T + (fixed ? 0 : one)]];  // BUG unset_index uninitialized
}

KERNEL(uneven_loop) {
  for (int i = T; i < (fixed ? 256 : 200) * one; i += 128) {
    a[T] += i;
    __syncthreads();  // BUG uneven_loop barrier-divergence
  }
  b[T] = a[T];
  __syncthreads();
  fresh[T] = T;
}

KERNEL(zero_norm) {
  float length = a[T] + fixed;
  ((float *)fresh)[T] = a[T] / length;  // BUG zero_norm nan
}

KERNEL(log_of_zero) {
  double p = a[T] / 256.0 + (fixed ? 1e-9 : 0);
  double logarithm = log(p);  // BUG log_of_zero nan
  ((double *)fresh)[T] = p * logarithm;  // BUG log_of_zero nan
}

KERNEL(negative_base) {
  ((float *)fresh)[T] = powf(a[T] - (fixed ? 0 : 3), 0.5f * one);  // BUG negative_base nan
}

KERNEL(summed_roots) {
  float root = sqrtf(a[T] - (fixed ? 0 : 3));  // BUG summed_roots nan
  atomicAdd((float *)b, root);
}

KERNEL(null_member) {
  View *view = fixed || !one ? (View *)a : nullptr;
  fresh[T] = view->step;  // BUG null_member out-of-bounds
}

KERNEL(left_branch) { b[T] = T + 1; }  // BUG branches stream-race
KERNEL(right_branch) { fresh[T] = (fixed ? a : b)[T]; }  // BUG branches stream-race
template <bool fixed> void branches(int *a, int *b, int *fresh) {
  cudaStream_t left, right;
  cudaEvent_t event;
  cudaGraph_t graph;
  cudaGraphExec_t ready;
  cudaStreamCreate(&left), cudaStreamCreate(&right), cudaEventCreate(&event);
  cudaStreamBeginCapture(left, cudaStreamCaptureModeGlobal);
  cudaEventRecord(event, left), cudaStreamWaitEvent(right, event, 0);
  left_branch<fixed><<<1, 64, 0, left>>>(a, b, fresh, 1);
  right_branch<fixed><<<1, 64, 0, right>>>(a, b, fresh, 1);
  cudaEventRecord(event, right), cudaStreamWaitEvent(left, event, 0);
  cudaStreamEndCapture(left, &graph), cudaGraphInstantiate(&ready, graph, nullptr, nullptr, 0);
  cudaGraphLaunch(ready, left), cudaGraphLaunch(ready, left);
}

KERNEL(use_copy) { a[T] += b[T]; }  // BUG copied_gap uninitialized
template <bool fixed> void copied_gap(int *a, int *b, int *fresh) {
  cudaMemset(fresh, 0, fixed ? 256 : 64);
  cudaMemcpy(b, fresh, 1024, cudaMemcpyDeviceToDevice);
  use_copy<fixed><<<1, 64>>>(a, b, fresh, 1);
}

KERNEL(grow) { ((float *)fresh)[T] = expf(a[T] * (fixed ? 1 : 2)); }  // BUG copied_infinity nan
KERNEL(compare) { ((float *)a)[T] = ((float *)b)[T] - ((float *)b)[T ^ 1]; }  // BUG copied_infinity nan
template <bool fixed> void copied_infinity(int *a, int *b, int *fresh) {
  grow<fixed><<<1, 64>>>(a, b, fresh, 1);
  cudaMemcpy(b, fresh, 256, cudaMemcpyDeviceToDevice);
  compare<fixed><<<1, 64>>>(a, b, fresh, 1);
}

KERNEL(use_pooled) { a[T] = 1; }  // BUG early_free use-after-free
template <bool fixed> void early_free(int *a, int *, int *) {
  cudaStream_t owner, user;
  cudaEvent_t used;
  cudaStreamCreate(&owner), cudaStreamCreate(&user), cudaEventCreate(&used);
  cudaMallocAsync((void **)&a, 256, owner), cudaStreamSynchronize(owner);
  use_pooled<fixed><<<1, 64, 0, user>>>(a, a, a, 1);
  cudaEventRecord(used, user);
  if (fixed) cudaStreamWaitEvent(owner, used, 0);
  cudaFreeAsync(a, owner);  // BUG early_free use-after-free
}

template <bool fixed> void no_memory(int *a, int *, int *) {
  cudaMalloc(&a, 1ull << 50);  // BUG no_memory api-error
  if (fixed) cudaGetLastError();
  cudaMalloc(&a, 1024);
}

template <bool fixed> void early_string(int *, int *b, int *) {
  char *text;
  cudaMallocHost(&text, 8);
  cudaMemcpyAsync(text, b, 8, cudaMemcpyDeviceToHost);  // BUG early_string host-race
  if (fixed) cudaDeviceSynchronize();
  if (strlen(text)) cudaMemset(b, 0, 8);  // BUG early_string host-race
}

int main(int count, char **words) {
  int values[256], *a, *b, *fresh;
  for (int i = 0; i < 256; i++) values[i] = i;
#define CASE(name, ...)                                                   \
  if (count == 1 || !strcmp(words[1], #name)) {                           \
    cudaMalloc(&a, 1024), cudaMalloc(&b, 1024), cudaMalloc(&fresh, 1024); \
    cudaMemcpy(a, values, 1024, cudaMemcpyHostToDevice);                  \
    cudaMemset(b, 0, 1024);                                               \
    if (count == 1) name<true> __VA_ARGS__;                               \
    else name<false> __VA_ARGS__;                                         \
  }
#define RUN(name, blocks, threads) CASE(name, <<<blocks, threads>>>(a, b, fresh, 1))
#define CALL(name) CASE(name, (a, b, fresh))
  RUN(far_buffer, 1, 1) RUN(stored_pointer, 1, 64) RUN(halo, 1, 128) RUN(shared_tail, 1, 128)
  RUN(module_array, 1, 1) RUN(neighbour_lane, 1, 128) RUN(reused_tile, 1, 128) RUN(histogram, 1, 128)
  RUN(late_zero, 1, 128) RUN(hasty_flag, 2, 64) RUN(next_block, 2, 128) RUN(unset_local, 1, 64)
  RUN(unset_index, 1, 1) RUN(uneven_loop, 1, 128) RUN(zero_norm, 1, 64) RUN(log_of_zero, 1, 64)
  RUN(negative_base, 1, 64) RUN(summed_roots, 1, 8) RUN(null_member, 1, 64)
  CALL(branches) CALL(copied_gap) CALL(copied_infinity) CALL(no_memory) CALL(early_string)
  CALL(early_free)
  return cudaDeviceSynchronize() != cudaSuccess;
}
