// CUTLASS's sparse products for Ampere. It lays out the metadata, so it is a witness of which lane holds which.
#include <cutlass/gemm/device/gemm_sparse.h>
#include <cutlass/util/host_reorder.h>
#include <cutlass/util/host_uncompress.h>
#include "check.h"

using namespace cutlass;

template <class T> T *managed(int count) {
  T *matrix;
  OK(cudaMallocManaged(&matrix, count * sizeof(T)));
  for (int i = 0; i < count; i++) matrix[i] = T(rand() % 7 - 3);
  return matrix;
}

// One instruction sums over `DEPTH` elements.
template <class Factor, class Sum, int DEPTH> void multiply() {
  using Gemm = gemm::device::SparseGemm<
      Factor, layout::RowMajor, Factor, layout::ColumnMajor, Sum, layout::RowMajor, Sum, arch::OpClassTensorOp, arch::Sm80,
      gemm::GemmShape<64, 64, 2 * DEPTH>, gemm::GemmShape<32, 32, 2 * DEPTH>, gemm::GemmShape<16, 8, DEPTH>,
      epilogue::thread::LinearCombination<Sum, 4, Sum, Sum>, gemm::threadblock::GemmIdentityThreadblockSwizzle<>, 3>;
  using Meta = typename Gemm::ElementE;
  constexpr int M = 64, N = 64, K = 8 * DEPTH, COLUMNS = K / 2 / Gemm::kElementsPerElementE;
  Factor *kept = managed<Factor>(M * K / 2), *a = managed<Factor>(M * K), *b = managed<Factor>(N * K);
  Sum *d = managed<Sum>(M * N);
  Meta *plain = managed<Meta>(M * COLUMNS), *reordered = managed<Meta>(M * COLUMNS);
  // A 32-bit element takes two places, so it has only the first two choices.
  const unsigned choices[] = {0x4, 0xe, 0x8, 0x9, 0xc, 0xd};
  for (int i = 0; i < M * COLUMNS; i++)
    for (int chunk = 0; chunk < 2 * sizeof(Meta); chunk++) plain[i] = plain[i] << 4 | choices[rand() % (sizeof(Factor) == 4 ? 2 : 6)];
  TensorRef<Meta, layout::RowMajor> meta(plain, COLUMNS);
  TensorRef<Meta, typename Gemm::LayoutE> laid_out(reordered, Gemm::LayoutE::packed({M, COLUMNS}));
  TensorRef<Factor, layout::RowMajor> sparse(kept, K / 2), dense(a, K);
  reorder_meta(laid_out, meta, {M, N, COLUMNS});
  uncompress(dense, sparse, meta, M, K);
  EXPECT(Gemm()({{M, N, K}, sparse, {b, K}, {d, N}, {d, N}, laid_out, {1, 0}}) == Status::kSuccess);
  OK(cudaDeviceSynchronize());
  for (int m = 0; m < M; m++)
    for (int n = 0; n < N; n++) {
      float sum = 0;
      for (int k = 0; k < K; k++) sum += float(a[m * K + k]) * float(b[n * K + k]);
      EXPECT(d[m * N + n] == sum);
    }
}

int main() {
  multiply<half_t, float, 32>();
  multiply<tfloat32_t, float, 16>();
  multiply<int8_t, int, 64>();
  puts("ok");
}
