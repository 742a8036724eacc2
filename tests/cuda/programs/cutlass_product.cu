// CUTLASS's product for Hopper: producers and consumers in clusters, with tensor copies both ways.
#include <cutlass/epilogue/collective/collective_builder.hpp>
#include <cutlass/gemm/collective/collective_builder.hpp>
#include <cutlass/gemm/device/gemm_universal_adapter.h>
#include <cutlass/gemm/kernel/gemm_universal.hpp>
#include "check.h"

using namespace cutlass;
using Block = cute::Shape<cute::_128, cute::_64, cute::_64>;
using Cluster = cute::Shape<cute::_2, cute::_1, cute::_1>;
using Epilogue = epilogue::collective::CollectiveBuilder<
    arch::Sm90, arch::OpClassTensorOp, Block, Cluster, epilogue::collective::EpilogueTileAuto, float, float, float,
    layout::RowMajor, 4, float, layout::RowMajor, 4, epilogue::TmaWarpSpecializedCooperative>::CollectiveOp;
using Mainloop = gemm::collective::CollectiveBuilder<
    arch::Sm90, arch::OpClassTensorOp, half_t, layout::RowMajor, 8, half_t, layout::ColumnMajor, 8, float, Block, Cluster,
    gemm::collective::StageCount<3>, gemm::KernelTmaWarpSpecializedCooperative>::CollectiveOp;
using Gemm = gemm::device::GemmUniversalAdapter<gemm::kernel::GemmUniversal<cute::Shape<int, int, int>, Mainloop, Epilogue>>;

// None is a multiple of the tile's.
constexpr int M = 200, N = 104, K = 328;

template <class T> T *random_matrix(int count) {
  T *matrix;
  OK(cudaMallocManaged(&matrix, count * sizeof(T)));
  for (int i = 0; i < count; i++) matrix[i] = T(rand() % 7 - 3);
  return matrix;
}

int main() {
  half_t *a = random_matrix<half_t>(M * K), *b = random_matrix<half_t>(N * K);
  float *c = random_matrix<float>(M * N), *d = random_matrix<float>(M * N);
  Gemm::Arguments arguments{
      gemm::GemmUniversalMode::kGemm, {M, N, K}, {a, {K, {}, 0}, b, {K, {}, 0}}, {{2, 3}, c, {N, {}, 0}, d, {N, {}, 0}}};
  EXPECT(Gemm().run(arguments) == Status::kSuccess);
  OK(cudaDeviceSynchronize());
  for (int m = 0; m < M; m++)
    for (int n = 0; n < N; n++) {
      float sum = 0;
      for (int k = 0; k < K; k++) sum += float(a[m * K + k]) * float(b[n * K + k]);
      EXPECT(d[m * N + n] == 2 * sum + 3 * c[m * N + n]);
    }
  puts("ok");
}
