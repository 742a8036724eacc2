// Masks, shuffles and asynchronous copies, as Ampere has them.
#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cooperative_groups/reduce.h>
#include <cuda/barrier>
#include <cuda_bf16.h>
#include <cuda_fp8.h>
#include <cuda_pipeline.h>
#include "cases.h"
namespace cg = cooperative_groups;

__global__ void stages(const int *in, int *out, bool bug) {
  __shared__ int tiles[2][64];
  int t = threadIdx.x, sum = 0;
  for (int step = 0; step <= 4; step++) {
    if (step < 4) __pipeline_memcpy_async(&tiles[step % 2][t], &in[64 * step + t], 4);  // BUG stages shared-race
    __pipeline_commit();
    if (step == 0) continue;
    if (bug) __pipeline_wait_prior(2);
    else __pipeline_wait_prior(1);
    sum += tiles[(step - 1) % 2][t];  // BUG stages shared-race
  }
  out[t] = sum;
}

__global__ void late_wait(const int *in, int *out, bool bug) {
  __shared__ int tile[64];
  __pipeline_memcpy_async(&tile[threadIdx.x], &in[threadIdx.x], 4);  // BUG late_wait shared-race
  __pipeline_commit();
  if (bug) __syncthreads();
  __pipeline_wait_prior(0);
  if (!bug) __syncthreads();
  out[threadIdx.x] = tile[63 - threadIdx.x];  // BUG late_wait shared-race
}

__global__ void with_barrier(const int *in, int *out, bool bug) {
  __shared__ __align__(16) int tile[256];
#pragma nv_diag_suppress static_var_with_dynamic_init
  __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
  auto block = cg::this_thread_block();
  if (threadIdx.x == 0) init(&barrier, blockDim.x);
  block.sync();
  cuda::memcpy_async(block, tile, in, cuda::aligned_size_t<16>(sizeof tile), barrier);  // BUG with_barrier shared-race
  if (bug) block.sync();
  else barrier.arrive_and_wait();
  out[threadIdx.x] = tile[255 - threadIdx.x];  // BUG with_barrier shared-race
}

__global__ void exited(const int *in, int *out, bool bug) {
  if (threadIdx.x >= 20) return;
  int last = __shfl_sync(~0u, in[threadIdx.x], bug ? 31 : 19);  // BUG exited uninitialized
  out[threadIdx.x] = last;
}

__global__ void disagreeing(int *out, bool bug) {
  unsigned mask = threadIdx.x < 16 ? 0xffff : bug ? ~0u : 0xffff0000;
  out[threadIdx.x] = __ballot_sync(mask, threadIdx.x % 2);  // BUG disagreeing barrier-divergence
}

__global__ void absentees(int *out, bool bug) {
  if (threadIdx.x < 8) out[threadIdx.x] = __any_sync(bug ? ~0u : 0xff, threadIdx.x);  // BUG absentees barrier-divergence
  __syncthreads();
  out[32 + threadIdx.x] = 1;
}

__global__ void broadcast(const int *in, int *out, bool bug) {
  __shared__ volatile int box;
  if (threadIdx.x == 0) box = in[7];  // BUG broadcast shared-race
  if (!bug) __syncwarp();
  out[threadIdx.x] = box;  // BUG broadcast shared-race
}

__global__ void squares(const int *in, __nv_bfloat162 *out, bool bug) {
  __nv_bfloat162 pair = __floats2bfloat162_rn(in[threadIdx.x], bug ? 1e30f : 1e3f);
  __nv_bfloat162 square = __hmul2(pair, pair);  // BUG squares nan
  out[threadIdx.x] = __hsub2_rn(square, square);  // BUG squares nan
}

__global__ void quantise(const int *in, __nv_fp8_storage_t *out, bool bug) {
  out[threadIdx.x] = __nv_cvt_float_to_fp8(20.0f * in[threadIdx.x], bug ? __NV_NOSAT : __NV_SATFINITE, __NV_E4M3);  // BUG quantise nan
}

__global__ void rescale(const int *in, __nv_fp8x2_e4m3 *out, bool bug) {
  float scale = 448.0f / (in[0] - bug);  // BUG rescale nan
  float own = (in[threadIdx.x] - 1) * scale;  // BUG rescale nan
  out[threadIdx.x] = __nv_fp8x2_e4m3(float2{own, 1.0f});
}

struct Scratch { int keys[32], count, values[32]; };

__global__ void member_tail(int *out, bool bug) {
  __shared__ Scratch scratch;
  for (int i = threadIdx.x; i < sizeof scratch / 4; i += 32) ((int *)&scratch)[i] = 0;
  __syncthreads();
  scratch.keys[threadIdx.x + bug] = 1;  // BUG member_tail out-of-bounds
  __syncthreads();
  out[threadIdx.x] = scratch.count + scratch.values[threadIdx.x];
}

// All of this is correct, and only looks like the faults above.
__global__ void lookalikes(const int *in, int *out, __nv_bfloat16 *halves) {
  __shared__ volatile int flag, data;
  __shared__ int row[32];
  __shared__ __align__(16) int tile[64];
  int lane = threadIdx.x;
  auto block = cg::this_thread_block();
  if (lane == 0) flag = 0;
  row[lane] = lane;
  __syncwarp();
  if (lane == 3) data = 9, flag = 1;
  while (!flag) {}
  int sum = data + row[31 - lane];
  // What has been read is in hand after a shuffle.
  sum += __shfl_xor_sync(~0u, sum, 1);
  row[lane] = sum;
  cg::memcpy_async(block, tile, in, sizeof tile);
  cg::wait(block);
  sum += cg::reduce(cg::tiled_partition<8>(block), tile[63 - lane], cg::plus<int>());
  if (lane % 3 == 0) sum += cg::reduce(cg::coalesced_threads(), lane, cg::plus<int>());
  out[lane] = sum;
  // Only the finite half of a pair is kept.
  __nv_bfloat162 pair = __floats2bfloat162_rn(in[lane], 1e30f), square = __hmul2(pair, pair);
  halves[lane] = __low2bfloat16(__hsub2_rn(square, square));
  if (lane >= 16) return;
  for (int step = 8; step; step /= 2)
    if (int other = __shfl_down_sync(0xffff, sum, step); other > sum) sum = other;
  if (lane == 0) out[32] = sum;
}

int main(int, char **words) {
  faulty_case = words[1];
  int *in = counting<int>(256), *out = counting<int>(256);
  CASE(stages, stages<<<1, 64>>>(in, out, bug); EXPECT(fetch(out) == 4 + 6 * 64))
  CASE(late_wait, late_wait<<<1, 64>>>(in, out, bug))
  CASE(with_barrier, with_barrier<<<1, 64>>>(in, out, bug); EXPECT(fetch(out) == 256))
  CASE(exited, exited<<<1, 32>>>(in, out, bug))
  CASE(disagreeing, disagreeing<<<1, 32>>>(out, bug))
  CASE(absentees, absentees<<<1, 32>>>(out, bug))
  CASE(broadcast, broadcast<<<1, 32>>>(in, out, bug))
  CASE(squares, squares<<<1, 32>>>(in, (__nv_bfloat162 *)out, bug))
  CASE(member_tail, member_tail<<<1, 32>>>(out, bug))
  CASE(quantise, quantise<<<1, 32>>>(in, (__nv_fp8_storage_t *)out, bug))
  CASE(rescale, rescale<<<1, 32>>>(in, (__nv_fp8x2_e4m3 *)out, bug))
  CASE(lookalikes, lookalikes<<<1, 32>>>(in, out, (__nv_bfloat16 *)(out + 64)))
}
