// What a build for sm_90a asks for: its own code, clusters, and the coarse reciprocals of doubles.
#include <cooperative_groups.h>
#include "check.h"

__device__ __noinline__ int rank() { return cooperative_groups::this_cluster().block_rank(); }

__global__ void __cluster_dims__(2, 3, 1) clustered(int *out) {
  auto grid = cooperative_groups::this_grid();
  out[grid.block_rank()] = 100 * grid.cluster_rank() + 10 * cooperative_groups::this_cluster().num_blocks() + rank();
}

__global__ void __cluster_dims__(2, 1, 1) joined() { cooperative_groups::this_cluster().sync(); }

__global__ void plain(int *out, unsigned long long *bits, double x) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  out[0] = 90 + rank();
#endif
  asm("rcp.approx.ftz.f64 %0, %1;" : "=d"(*(double *)bits) : "d"(x));
  asm("rsqrt.approx.ftz.f64 %0, %1;" : "=d"(*(double *)(bits + 1)) : "d"(x));
}

int main(int count, char **) {
  int *out;
  unsigned long long *bits;
  OK(cudaMallocManaged(&out, 12 * sizeof(int)));
  OK(cudaMallocManaged(&bits, 2 * sizeof *bits));
  if (count > 1) joined<<<2, 1>>>();
  clustered<<<dim3(4, 3), 1>>>(out);
  OK(cudaDeviceSynchronize());
  for (int y = 0; y < 3; y++)
    for (int x = 0; x < 4; x++) EXPECT(out[4 * y + x] == 100 * (x / 2) + 60 + 2 * y + x % 2);
  plain<<<2, 1>>>(out, bits, 9.0);
  OK(cudaDeviceSynchronize());
  EXPECT(out[0] == 90 && bits[0] == 0x3fbc71c700000000 && bits[1] == 0x3fd5555500000000);
  puts("ok");
}
