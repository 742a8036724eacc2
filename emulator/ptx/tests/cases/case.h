// A case defines the kernel `run`, and `expect`, which computes the same words on the host.
// It may first define GRID and BLOCK. Result r of thread t is word r * THREADS + t.
#include <assert.h>
#include <limits.h>
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifndef GRID
#define GRID 3, 1, 1
#define BLOCK 160, 1, 1
#endif
#define BOTH __host__ __device__
#if defined __CUDA_ARCH__ || defined __HIP_DEVICE_COMPILE__
#define EITHER(device, host) (device)
#else
#define EITHER(device, host) (host)
#endif

BOTH constexpr unsigned product(unsigned x, unsigned y, unsigned z) { return x * y * z; }
constexpr unsigned BLOCKS = product(GRID), WIDTH = product(BLOCK), THREADS = BLOCKS * WIDTH;

template <class To, class From> BOTH To as(From from) {
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}

struct Results {
    unsigned *next;
    BOTH void operator()(unsigned word) { *next = word, next += THREADS; }
    BOTH void operator()(int word) { (*this)(unsigned(word)); }
    BOTH void operator()(uint64_t words) { (*this)(unsigned(words)), (*this)(unsigned(words >> 32)); }
    BOTH void operator()(int64_t words) { (*this)(uint64_t(words)); }
    BOTH void operator()(long long words) { (*this)(uint64_t(words)); }
    BOTH void operator()(unsigned long long words) { (*this)(uint64_t(words)); }
    // Processors differ in which NaN they make.
    BOTH void operator()(float value) { (*this)(value != value ? 1u : as<unsigned>(value)); }
    BOTH void operator()(double value) { (*this)(value != value ? uint64_t(1) : as<uint64_t>(value)); }
};

// Mostly random bits, with many edge values.
BOTH inline uint64_t sample(unsigned thread, unsigned which) {
    uint64_t x = (thread * 8 + which + 1) * 0x9e3779b97f4a7c15;
    x = (x ^ x >> 31) * 0xbf58476d1ce4e5b9;
    x ^= x >> 29;
    switch (x >> 20 & 15) {
    case 0: return x % 3;
    case 1: return -(x % 70);
    case 2: return 1ull << x % 64;
    case 3: return (1ull << x % 64) - 1;
    case 4: return x % 70;
    default: return x;
    }
}

BOTH inline float sample_float(unsigned thread, unsigned which) {
    unsigned x = sample(thread, which), kind = sample(thread, which + 4) % 23;
    if (kind == 5) return x & 1 ? INFINITY : -0.0f;
    if (kind == 6) return int(x) % 50 * 0.5f;
    return as<float>(kind < 5 ? x : (x & 0x87ffffff) + 0x3c000000);
}

BOTH inline double sample_double(unsigned thread, unsigned which) {
    uint64_t x = sample(thread, which), kind = sample(thread, which + 4) % 23;
    return kind < 3 ? as<double>(x) : kind < 8 ? sample_float(thread, which) : as<double>((x & 0x81ffffffffffffff) + 0x3f00000000000000);
}

__device__ inline unsigned rank_in_block() { return (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x; }
__device__ inline unsigned rank_in_grid() {
    return ((blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x) * WIDTH + rank_in_block();
}

// For a case whose threads call `device(results, thread)`, and whose host calls `host` for each.
#define EACH_THREAD(device, host)                                                          \
    extern "C" __global__ void run(unsigned *out) {                                        \
        Results results{out + rank_in_grid()};                                             \
        device(results, rank_in_grid());                                                   \
    }                                                                                      \
    void expect(unsigned *out) {                                                           \
        for (unsigned thread = 0; thread < THREADS; thread++) {                            \
            Results results{out + thread};                                                 \
            host(results, thread);                                                         \
        }                                                                                  \
    }

void expect(unsigned *out);

#ifdef LAUNCH
extern "C" __global__ void run(unsigned *out);

// For scripts/check-gpu, which compares what a GPU makes of the kernel with the software device.
int main() {
    unsigned *out;
    if (cudaMalloc(&out, 4 << 18)) return 1;
    run<<<dim3(GRID), dim3(BLOCK), 1024>>>(out);
    return cudaGetLastError() || cudaDeviceSynchronize();
}
#else
int main() {
    static unsigned out[1 << 18];
    expect(out);
    setvbuf(stderr, nullptr, _IOFBF, 1 << 16);
    fprintf(stderr, "%d %d %d %d %d %d\n", GRID, BLOCK);
    for (unsigned word : out) fprintf(stderr, "%u\n", word);
}
#endif
