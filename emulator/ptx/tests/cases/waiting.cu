// Threads that wait for each other through memory: lanes of a warp, warps of a block, and blocks.
#include "case.h"

__device__ int lock, count;
__device__ volatile unsigned turn, arrived;

__device__ void device(Results &put, unsigned thread) {
    while (atomicCAS(&lock, 0, 1) != 0) {}
    *(volatile int *)&count += 1;
    __threadfence();
    atomicExch(&lock, 0);

    // The last thread goes first, so every thread waits for a later one.
    __shared__ volatile unsigned next;
    if (threadIdx.x == 0) next = 0;
    __syncthreads();
    while (next != WIDTH - 1 - threadIdx.x) {}
    put(next);
    next = next + 1;

    if (threadIdx.x == 0) {
        while (turn != BLOCKS - 1 - blockIdx.x) __nanosleep(20);
        turn = turn + 1;
    }
    __syncthreads();
    if (threadIdx.x == 0) atomicAdd((unsigned *)&arrived, 1);
    while (arrived != BLOCKS) {}
    put(*(volatile int *)&count);

    // Warp 1 hands a value to warp 0 through a named barrier.
    __shared__ unsigned gift[32];
    if (threadIdx.x / 32 == 1) {
        gift[thread % 32] = thread;
        asm volatile("bar.arrive 3, 64;" ::: "memory");
    } else if (threadIdx.x < 32) {
        asm volatile("bar.sync 3, 64;" ::: "memory");
        put(gift[thread % 32]);
    }
}

void host(Results &put, unsigned thread) {
    put(WIDTH - 1 - thread % WIDTH), put(THREADS);
    if (thread % WIDTH < 32) put(thread + 32);
}

EACH_THREAD(device, host)
