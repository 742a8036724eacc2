// Clusters, bulk and tensor copies, and asynchronous products, for sm_90a.
#include <cooperative_groups.h>
#include <cuda.h>
#include <cuda/ptx>
#include <cuda_fp16.h>
#include "cases.h"
namespace cg = cooperative_groups;
namespace ptx = cuda::ptx;

__device__ void prepare(uint64_t *barrier) {
  if (threadIdx.x == 0) ptx::mbarrier_init(barrier, 1);
  __syncthreads();
}

__device__ void expect(uint64_t *barrier, uint32_t bytes) {
  ptx::mbarrier_arrive_expect_tx(ptx::sem_release, ptx::scope_cta, ptx::space_shared, barrier, bytes);
}

__device__ void await(uint64_t *barrier, uint32_t parity) {
  while (!ptx::mbarrier_try_wait_parity(barrier, parity)) {}
}

__global__ void stale_phase(const int *in, int *out, bool bug) {
  __shared__ __align__(16) int tile[64];
  __shared__ uint64_t barrier;
  prepare(&barrier);
  int sum = 0;
  for (int step = 0; step < 2; step++) {
    if (threadIdx.x == 0) {
      expect(&barrier, sizeof tile);
      ptx::cp_async_bulk(ptx::space_cluster, ptx::space_global, tile, in + 64 * step, sizeof tile, &barrier);  // BUG stale_phase shared-race
    }
    await(&barrier, bug ? 0 : step);
    sum += tile[threadIdx.x];  // BUG stale_phase shared-race
    __syncthreads();
  }
  out[threadIdx.x] = sum;
}

__global__ void early_refill(int *out, bool bug) {
  __shared__ __align__(16) int tile[64];
  for (int step = 0; step < 2; step++) {
    tile[threadIdx.x] = step + 7;  // BUG early_refill shared-race
    ptx::fence_proxy_async(ptx::space_shared);
    __syncthreads();
    if (threadIdx.x == 0) {
      ptx::cp_async_bulk(ptx::space_global, ptx::space_shared, out + 64 * step, tile, sizeof tile);  // BUG early_refill shared-race
      ptx::cp_async_bulk_commit_group();
      if (!bug) ptx::cp_async_bulk_wait_group_read(ptx::n32_t<0>());
    }
    __syncthreads();
  }
}

__global__ void read_back(int *out, bool bug) {
  __shared__ __align__(16) int tile[64];
  tile[threadIdx.x] = 9;
  ptx::fence_proxy_async(ptx::space_shared);
  __syncthreads();
  if (threadIdx.x != 0) return;
  ptx::cp_async_bulk(ptx::space_global, ptx::space_shared, out, tile, sizeof tile);  // BUG read_back global-race
  ptx::cp_async_bulk_commit_group();
  if (bug) ptx::cp_async_bulk_wait_group_read(ptx::n32_t<0>());
  else ptx::cp_async_bulk_wait_group(ptx::n32_t<0>());
  out[64] = out[5];  // BUG read_back global-race
}

__global__ void ring(int *out, bool bug) {
  __shared__ int own[64];
  auto cluster = cg::this_cluster();
  own[threadIdx.x] = 100 * blockIdx.x + threadIdx.x;  // BUG ring shared-race
  if (bug) __syncthreads();
  else cluster.sync();
  int *next = cluster.map_shared_rank(own, (cluster.block_rank() + 1) % cluster.num_blocks());
  out[64 * blockIdx.x + threadIdx.x] = next[threadIdx.x];  // BUG ring shared-race
  cluster.sync();
}

void launch_ring(int *out, bool bug) {
  cudaLaunchAttribute cluster{cudaLaunchAttributeClusterDimension};
  cluster.val.clusterDim = {2, 1, 1};
  cudaLaunchConfig_t config{4, 64, 0, 0, &cluster, 1};
  cudaLaunchKernelEx(&config, ring, out, bug);
}

__global__ void __cluster_dims__(2, 2, 1) departed(int *out, bool bug) {
  __shared__ int count;
  auto cluster = cg::this_cluster();
  if (threadIdx.x == 0) count = 0;
  cluster.sync();
  atomicAdd(cluster.map_shared_rank(&count, 0), 1);
  cluster.sync();
  if (threadIdx.x == 0) out[4 * blockIdx.y + blockIdx.x] = *cluster.map_shared_rank(&count, 0);  // BUG departed out-of-bounds
  if (!bug) cluster.sync();
}

// A warp group multiplies a 64 by 16 matrix of ones and a 16 by 8 one.
__global__ void product(float *out, bool overwrites, bool reads, bool shows = true, bool fences = true) {
  __shared__ __align__(128) __half ones[1024];
  for (int i = threadIdx.x; i < 1024; i += 128) ones[i] = 1.0f;  // BUG hidden_operands shared-race
  if (shows) ptx::fence_proxy_async(ptx::space_shared);
  __syncthreads();
  uint64_t matrix = __cvta_generic_to_shared(ones) / 16 | 8 << 16 | 16ull << 32;
  float d[4] = {};
  if (fences) asm volatile("wgmma.fence.sync.aligned;");
  asm volatile("wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0, %1, %2, %3}, %4, %4, 1, 1, 1, 0, 0;"
               : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "l"(matrix) : "memory");  // BUG unfenced_sum uninitialized
  asm volatile("wgmma.commit_group.sync.aligned;");
  __syncthreads();
  if (overwrites) ones[threadIdx.x] = 2.0f;  // BUG overwritten shared-race
  if (reads) out[128 + threadIdx.x] = d[1];  // BUG early_sum uninitialized
  asm volatile("wgmma.wait_group.sync.aligned 0;" : "+f"(d[0]), "+f"(d[1])::"memory");
  out[threadIdx.x] = d[0];
}

// The box hangs over the tensor's corner. It is doubled in place by a reduction.
__global__ void corner(const __grid_constant__ CUtensorMap map, int *out) {
  __shared__ __align__(1024) int box[8][32];
  __shared__ uint64_t barrier;
  const int32_t at[2] = {-4, 2};
  prepare(&barrier);
  if (threadIdx.x == 0) {
    expect(&barrier, sizeof box);
    ptx::cp_async_bulk_tensor(ptx::space_cluster, ptx::space_global, box, &map, at, &barrier);
  }
  await(&barrier, 0);
  for (int row = 0; row < 8; row++) out[32 * row + threadIdx.x] = box[row][threadIdx.x ^ 4 * row];
  if (threadIdx.x != 0) return;
  ptx::cp_reduce_async_bulk_tensor(ptx::space_global, ptx::space_shared, ptx::op_add, &map, at, box);
  ptx::cp_async_bulk_commit_group();
  ptx::cp_async_bulk_wait_group(ptx::n32_t<0>());
}

void check_corner(int *out) {
  int *tensor = counting<int>(8 * 20);
  CUtensorMap map;
  cuuint64_t sizes[] = {18, 8}, strides[] = {80};
  cuuint32_t box[] = {32, 8}, steps[] = {1, 1};
  decltype(&cuTensorMapEncodeTiled) encode;
  cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", (void **)&encode, 12000, cudaEnableDefault);
  EXPECT(!encode(&map, CU_TENSOR_MAP_DATA_TYPE_INT32, 2, tensor, sizes, strides, box, steps, {}, CU_TENSOR_MAP_SWIZZLE_128B, {}, {}));
  corner<<<1, 32>>>(map, out);
  for (int y = 2; y < 10; y++)
    for (int x = -4; x < 28; x++) EXPECT(fetch(out + 32 * (y - 2) + x + 4) == (y < 8 && x >= 0 && x < 18 ? 20 * y + x + 1 : 0));
  for (int i = 0; i < 160; i++) EXPECT(fetch(tensor + i) == (i + 1) * (i >= 40 && i % 20 < 18 ? 2 : 1));
}

struct __align__(16) Wide { uint64_t low, high; };

__global__ void __cluster_dims__(2, 1, 1) mail(int *out, Wide *wide, bool bug) {
  __shared__ int box[32];
  __shared__ uint64_t barrier;
  auto cluster = cg::this_cluster();
  prepare(&barrier);
  if (threadIdx.x == 0) expect(&barrier, sizeof box);
  cluster.sync();
  int other = cluster.block_rank() ^ 1;
  ptx::st_async(cluster.map_shared_rank(box + threadIdx.x, other), other + 50, cluster.map_shared_rank(&barrier, other));  // BUG mail shared-race
  if (bug) cluster.sync();
  else await(&barrier, 0);
  out[32 * blockIdx.x + threadIdx.x] = box[31 - threadIdx.x];  // BUG mail shared-race
  for (Wide old{}, seen; seen = atomicCAS(wide, old, Wide{old.low + 1, old.high + 2}), seen.low != old.low;) old = seen;
  cluster.sync();
}

int main(int, char **words) {
  faulty_case = words[1];
  int *in = counting<int>(256), *out = counting<int>(256);
  Wide *wide;
  cudaMalloc(&wide, sizeof *wide);
  cudaMemset(wide, 0, sizeof *wide);
  cudaDeviceProp device;
  cudaGetDeviceProperties(&device, 0);
  EXPECT(device.major == 9 && device.clusterLaunch && device.sharedMemPerBlockOptin == 227 << 10);
  CASE(stale_phase, stale_phase<<<1, 64>>>(in, out, bug); EXPECT(fetch(out) == 66))
  CASE(early_refill, early_refill<<<1, 64>>>(out, bug); EXPECT(fetch(out) == 7 && fetch(out + 64) == 8))
  CASE(ring, launch_ring(out, bug); EXPECT(fetch(out + 5) == 105 && fetch(out + 64 * 3 + 1) == 201))
  CASE(departed, departed<<<dim3(4, 2), 40>>>(out, bug); EXPECT(fetch(out) == 160 && fetch(out + 7) == 160))
  CASE(overwritten, product<<<1, 128>>>((float *)out, bug, false); EXPECT(fetch((float *)out + 127) == 16))
  CASE(early_sum, product<<<1, 128>>>((float *)out, false, bug))
  CASE(hidden_operands, product<<<1, 128>>>((float *)out, false, false, !bug))
  CASE(unfenced_sum, product<<<1, 128>>>((float *)out, false, false, true, !bug))
  CASE(read_back, read_back<<<1, 64>>>(out, bug); EXPECT(fetch(out + 64) == 9))
  CASE(corner, check_corner(out))
  CASE(mail, mail<<<2, 32>>>(out, wide, bug); EXPECT(fetch(out + 32) == 51 && fetch(wide).low == 64 && fetch(wide).high == 128))
}
