// Barriers, shuffles, votes and atomics, in converged and in diverged warps.
#include "case.h"

BOTH unsigned value(unsigned thread) { return sample(thread, 0) % 13; }
__device__ unsigned long long total;
__shared__ unsigned seen;

__device__ __noinline__ unsigned block_sum(unsigned own) {
    __shared__ unsigned part[256];
    part[threadIdx.x] = own;
    for (unsigned half = 128; half > 0; half /= 2) {
        __syncthreads();
        if (threadIdx.x < half && threadIdx.x + half < WIDTH) part[threadIdx.x] += part[threadIdx.x + half];
    }
    __syncthreads();
    return part[0];
}

__device__ void device(Results &put, unsigned thread) {
    extern __shared__ uint4 dynamic[];
    __shared__ float sum;
    __shared__ int least, most;
    unsigned own = value(thread), lane = thread % 32;
    if (threadIdx.x < 64) dynamic[threadIdx.x] = make_uint4(own, 1, 2, thread);
    if (threadIdx.x == 0) sum = 0, least = 99, most = -1, seen = 0;
    put(block_sum(own));
    atomicAdd(&sum, own * 0.5f), atomicMin(&least, own - 5), atomicMax(&most, own), atomicOr(&seen, 1 << own);
    put(__syncthreads_count(own > 6)), put(__syncthreads_or(own == 12)), put(__syncthreads_and(own < 12));
    put(sum), put(least), put(most), put(seen), put(dynamic[63 - lane].x + dynamic[lane].w);
    put(atomicAdd(&total, 1ull << 30) % (1 << 30) == 0);

    put(__shfl_sync(~0, own, 5)), put(__shfl_up_sync(~0, own, 3, 8)), put(__shfl_down_sync(~0, own, 3, 16));
    put(__shfl_xor_sync(~0, own * 0.25, 9));
    put(__ballot_sync(~0, own & 1)), put(__any_sync(~0, own == 3)), put(__all_sync(~0, own != 3));
    put(__match_any_sync(~0, own)), put(__reduce_add_sync(lane < 16 ? 0xffff : 0xffff0000, own));
    if (lane & 1)
        put(__shfl_xor_sync(~0, own + 100, 1));
    else
        put(__shfl_xor_sync(~0, own, 1, 2));
    unsigned delay = 0;
    for (unsigned at = 0; at < own; at++) delay += sample(thread, at) & 1;
    put(__activemask() | delay);

    if (lane >= 20 || threadIdx.x >= 128) return;
    put(__syncthreads_count(1)), put(__ballot_sync(~0, 1));
}

template <class F> unsigned over(unsigned first, unsigned count, F term) {
    unsigned sum = 0;
    for (unsigned at = 0; at < count; at++) sum += term(value(first + at), at);
    return sum;
}

void host(Results &put, unsigned thread) {
    unsigned own = value(thread), lane = thread % 32, warp = thread - lane, block = thread - thread % WIDTH;
    unsigned sum = over(block, WIDTH, [](unsigned it, int) { return it; }), seen = 0;
    over(block, WIDTH, [&](unsigned it, int) { return seen |= 1 << it; });
    put(sum), put(over(block, WIDTH, [](unsigned it, int) { return it > 6; })), put(seen >> 12), put(seen < 1 << 12);
    put(sum * 0.5f), put(__builtin_ctz(seen) - 5), put(31 - __builtin_clz(seen)), put(seen);
    put(value(block + 63 - lane) + block + lane), put(1);

    put(value(warp + 5)), put(value(lane % 8 < 3 ? thread : thread - 3)), put(value(lane % 16 > 12 ? thread : thread + 3));
    put(value(thread ^ 9) * 0.25);
    unsigned threes = over(warp, 32, [](unsigned it, int) { return it == 3; });
    put(over(warp, 32, [](unsigned it, int at) { return (it & 1) << at; })), put(threes > 0), put(threes == 0);
    put(over(warp, 32, [&](unsigned it, int at) { return unsigned(it == own) << at; }));
    put(over(thread & ~15, 16, [](unsigned it, int) { return it; }));
    put(value(thread ^ 1) + (lane & 1 ? 0 : 100)), put(~0u);

    if (lane < 20 && thread % WIDTH < 128) put(80), put(0xfffff);
}

EACH_THREAD(device, host)
