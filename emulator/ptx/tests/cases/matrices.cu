// Tensor-core instructions on small integers, so that every sum is exact.
#define GRID 1, 1, 1
#define BLOCK 32, 1, 1
#include <cuda_bf16.h>
#include <cuda_pipeline.h>
#include <mma.h>

#include "case.h"

#ifdef __CUDA_ARCH__
using namespace nvcuda::wmma;
#else
struct row_major;
struct col_major;
namespace precision { struct tf32; }
#endif

BOTH int left(int row, int k) { return sample(row * 64 + k, 0) % 9 - 4; }
BOTH int right(int k, int column) { return sample(k * 64 + column, 1) % 7 - 3; }
BOTH int start(int row, int column) { return row - 2 * column; }
BOTH int answer(int row, int column, int depth) {
    int sum = start(row, column);
    for (int k = 0; k < depth; k++) sum += left(row, k) * right(k, column);
    return sum;
}

__shared__ __align__(32) double room[3][32 * 32];

template <int M, int N, int K, class In, class Stored, class Out, class LayoutA, class LayoutB>
BOTH void multiply(Results &put, unsigned lane) {
#ifdef __CUDA_ARCH__
    Stored *a = (Stored *)room[0], *b = (Stored *)room[1];
    Out *c = (Out *)room[2];
    const bool a_by_rows = std::is_same<LayoutA, row_major>::value, b_by_rows = std::is_same<LayoutB, row_major>::value;
    for (int at = 0; at < 32; at++) {
        a[at * 32 + lane] = a_by_rows ? left(at, lane) : left(lane, at);
        b[at * 32 + lane] = b_by_rows ? right(at, lane) : right(lane, at);
        c[at * 32 + lane] = start(lane, at);
    }
    __syncwarp();
    fragment<matrix_a, M, N, K, In, LayoutA> of_a;
    fragment<matrix_b, M, N, K, In, LayoutB> of_b;
    fragment<accumulator, M, N, K, Out> sum;
    load_matrix_sync(of_a, a, 32), load_matrix_sync(of_b, b, 32), load_matrix_sync(sum, c, 32, mem_col_major);
    mma_sync(sum, of_a, of_b, sum);
    __syncwarp();
    store_matrix_sync(c, sum, N, mem_row_major);
    __syncwarp();
#endif
    for (int at = lane; at < M * N; at += 32) put(EITHER(int(c[at]), answer(at / N, at % N, K)));
    EITHER(__syncwarp(), void());
}

__device__ __align__(16) __half tiles[2][16][16];

// `cp.async`, `ldmatrix` and `mma` as hand-written kernels use them.
BOTH void by_hand(Results &put, unsigned lane) {
    float d[4];
    for (int at = 0; at < 4; at++) d[at] = start(lane / 4 + at / 2 * 8, lane % 4 * 2 + at % 2);
#ifdef __CUDA_ARCH__
    for (int at = lane; at < 256; at += 32) tiles[0][0][at] = left(at / 16, at % 16), tiles[1][0][at] = right(at / 16, at % 16);
    __syncwarp();
    for (int tile = 0; tile < 2; tile++) __pipeline_memcpy_async((uint4 *)room[tile] + lane, (uint4 *)tiles[tile] + lane, 16);
    __pipeline_commit(), __pipeline_wait_prior(0), __syncwarp();
    unsigned a[4], b[2];
    auto row = [&](int tile) { return unsigned(__cvta_generic_to_shared(room[tile]) + lane % 16 * 32 + lane / 16 * 16); };
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(a[0]), "=r"(a[1]), "=r"(a[2]), "=r"(a[3]) : "r"(row(0)) : "memory");
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0,%1}, [%2];" : "=r"(b[0]), "=r"(b[1]) : "r"(row(1)) : "memory");
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
#endif
    for (int at = 0; at < 4; at++) put(EITHER(int(d[at]), answer(lane / 4 + at / 2 * 8, lane % 4 * 2 + at % 2, 16)));
}

BOTH void compute(Results &put, unsigned lane) {
    multiply<16, 16, 16, __half, __half, float, row_major, col_major>(put, lane);
    multiply<32, 8, 16, __half, __half, __half, col_major, row_major>(put, lane);
    multiply<8, 32, 16, __nv_bfloat16, __nv_bfloat16, float, row_major, row_major>(put, lane);
    multiply<16, 16, 8, precision::tf32, float, float, col_major, col_major>(put, lane);
    multiply<16, 16, 16, signed char, signed char, int, row_major, row_major>(put, lane);
    multiply<8, 8, 4, double, double, double, row_major, col_major>(put, lane);
    by_hand(put, lane);
}

EACH_THREAD(compute, compute)
