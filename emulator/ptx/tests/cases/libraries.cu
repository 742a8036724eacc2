// CUB's block algorithms, cooperative groups and libcu++'s barriers and atomics.
#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>

#include <algorithm>
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
#include <cuda/atomic>
#include <cuda/barrier>
#include <vector>

#include "case.h"

namespace cg = cooperative_groups;

BOTH int value(unsigned thread) { return int(sample(thread, 0) % 2000) - 1000; }
__device__ __align__(16) int values[THREADS];
__device__ short narrow;

__device__ void device(Results &put, unsigned thread) {
    using Sort = cub::BlockRadixSort<float, WIDTH, 1>;
    using Scan = cub::BlockScan<long long, WIDTH>;
    using Reduce = cub::BlockReduce<double, WIDTH>;
    __shared__ Sort::TempStorage for_sort;
    __shared__ Scan::TempStorage for_scan;
    __shared__ Reduce::TempStorage for_reduce;
    float keys[] = {float(value(thread))};
    long long before;
    Sort(for_sort).Sort(keys), Scan(for_scan).ExclusiveSum(value(thread), before);
    double sum = Reduce(for_reduce).Sum(value(thread));
    put(keys[0]), put(before), put(threadIdx.x == 0 ? sum : 0);

    auto block = cg::this_thread_block();
    auto tile = cg::tiled_partition<8>(block);
    put(cg::reduce(tile, value(thread), cg::greater<int>())), put(cg::inclusive_scan(tile, value(thread)));
    put(cg::binary_partition(cg::tiled_partition<32>(block), value(thread) > 0).size());
    values[thread] = value(thread);
    cuda::atomic_ref<short, cuda::thread_scope_device>(narrow).fetch_add(1);
    cg::this_grid().sync();
    put(values[THREADS - 1 - thread]), put(narrow);

#pragma nv_diag_suppress static_var_with_dynamic_init
    __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
    __shared__ __align__(16) int copy[WIDTH];
    if (threadIdx.x == 0) init(&barrier, WIDTH);
    block.sync();
    for (int round = 0; round < 3; round++) {
        cuda::memcpy_async(block, copy, values + round * WIDTH, cuda::aligned_size_t<16>(sizeof copy), barrier);
        barrier.arrive_and_wait();
        put(copy[WIDTH - 1 - threadIdx.x]);
        barrier.arrive_and_wait();
    }
}

void host(Results &put, unsigned thread) {
    unsigned rank = thread % WIDTH;
    std::vector<int> block;
    long long before = 0, sum = 0;
    for (unsigned at = 0; at < WIDTH; at++) block.push_back(value(thread - rank + at)), sum += block[at], before += at < rank ? block[at] : 0;
    std::sort(block.begin(), block.end());
    put(float(block[rank])), put(before), put(rank == 0 ? double(sum) : 0);

    int most = INT_MIN, so_far = 0, alike = 0;
    for (unsigned at = thread & ~7; at <= (thread | 7); at++) most = std::max(most, value(at)), so_far += at <= thread ? value(at) : 0;
    for (unsigned at = thread & ~31; at <= (thread | 31); at++) alike += (value(at) > 0) == (value(thread) > 0);
    put(most), put(so_far), put(alike), put(value(THREADS - 1 - thread)), put(THREADS);
    for (int round = 0; round < 3; round++) put(value(round * WIDTH + WIDTH - 1 - rank));
}

EACH_THREAD(device, host)
