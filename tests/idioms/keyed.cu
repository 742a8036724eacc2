// Correct. Unoptimised, CUB's scan applies its operator to an undefined value in idle threads, and discards the result.
// With an argument, the values really are unwritten.
#include <cub/block/block_scan.cuh>
#include <cub/thread/thread_operators.cuh>

using Pair = cub::KeyValuePair<int, int>;
using Scan = cub::BlockScan<Pair, 64, cub::BLOCK_SCAN_WARP_SCANS>;

__global__ void segmented_sum(int *sums, bool loads) {
  __shared__ Scan::TempStorage storage;
  Pair own, before;
  own.key = threadIdx.x % 8 == 0;
  if (loads) own.value = 1;
  Scan(storage).ExclusiveScan(own, before, Pair(0, 0), cub::ReduceBySegmentOp<cuda::std::plus<>>());
  sums[threadIdx.x] = before.value;
}

int main(int count, char **) {
  int *sums, last = 0;
  cudaMalloc(&sums, 256);
  segmented_sum<<<1, 64>>>(sums, count == 1);
  cudaMemcpy(&last, sums + 63, 4, cudaMemcpyDeviceToHost);
  return last != 7;
}
