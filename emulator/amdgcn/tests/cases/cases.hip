// All the cases, as one program, since most of a build's time goes to HIP's headers. Each case is a namespace with
// a function `compute`, and becomes the kernel `run_NAME`. On the host, the variable CASE names the one to compute.
#ifndef __HIP__
#define __host__
#define __device__
#define __constant__
static struct {
    unsigned x, y, z;
} threadIdx, blockIdx, blockDim, gridDim;
#endif
#include <algorithm>
#include <new>

#define GRID 2, 1, 2
#define BLOCK 10, 5, 3
#include "../../../ptx/tests/cases/case.h"

// The host is told which kind of wave to expect.
#if defined __GFX11__
#define WAVE 32
#elif !defined WAVE
#define WAVE 64
#endif

#define APART BOTH __attribute__((noinline))
template <class T, int N> using Vector __attribute__((vector_size(N * sizeof(T)))) = T;

#include "calls.h"
#include "floats.h"
#include "integers.h"
#include "lanes.h"
#include "library.h"
#include "matrices.h"
#include "memory.h"
#include "narrow.h"
#include "printing.h"
#include "rounding.h"

#define CASES(X) X(calls) X(floats) X(integers) X(lanes) X(library) X(matrices) X(memory) X(narrow) X(printing) X(rounding)

#ifdef __HIP__
#define KERNEL(name)                                       \
    extern "C" __global__ void run_##name(unsigned *out) { \
        Results results{out + rank_in_grid()};             \
        name::compute(results, rank_in_grid());            \
    }
CASES(KERNEL)
#endif

void expect(unsigned *out) {
    for (unsigned thread = 0; thread < THREADS; thread++) {
        Results results{out + thread};
#define COMPUTE(name) \
    if (!strcmp(getenv("CASE"), #name)) name::compute(results, thread);
        CASES(COMPUTE)
    }
}
