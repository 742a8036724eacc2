// Code whose meaning depends on the GPU that runs it, one case for each argument.
#include <cooperative_groups.h>
#include <cstring>
#include "check.h"
#include "driver.h"

#define CASE(name) if (!strcmp(argv[1], name))

__device__ int counter = 7;
__device__ __noinline__ int answer() { return 42; }
__device__ int (*pointer)() = answer;

struct Shape {
  __device__ virtual int corners() { return 0; }
};
struct Square : Shape {
  __device__ int corners() override { return 4; }
};

__global__ void architecture(int *out) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  *out = 901;
#elif defined __CUDA_ARCH__
  *out = __CUDA_ARCH__;
#endif
}
__global__ void bump(int *out) { *out = ++counter; }
__global__ void indirect(int *out) { *out = pointer(); }
__global__ void construct(Shape *at) { new (at) Square; }
__global__ void dispatch(Shape *shape, int *out) { *out = shape->corners(); }
__global__ void take(int **out) { *(*out = (int *)malloc(sizeof(int))) = 7; }
__global__ void follow(int **in, int *out) { *out = **in; }
__global__ void cluster_size(int *out) {
#if __CUDA_ARCH__ >= 900
  *out = cooperative_groups::this_cluster().num_blocks();
#endif
}

int main(int count, char **argv) {
  int *out;
  void *room;
  OK(cudaMalloc(&out, sizeof(int)));
  OK(cudaMalloc(&room, 4096));
  CASE("architecture") {
    architecture<<<1, 1>>>(out);
    printf("%d\n", fetch(out));
  }
  CASE("reset") {
    for (int i = 0; i < 3; i++) {
      bump<<<1, 1>>>(out);
      EXPECT(fetch(out) == 8);
      OK(cudaDeviceReset());
      OK(cudaMalloc(&out, sizeof(int)));
    }
  }
  CASE("pointers") {
    indirect<<<1, 1>>>(out);
    EXPECT(fetch(out) == 42);
    construct<<<1, 1>>>((Shape *)room);
    dispatch<<<1, 1>>>((Shape *)room, out);
    EXPECT(fetch(out) == 4);
  }
  CASE("heap") {
    take<<<1, 1>>>((int **)room);
    follow<<<1, 1>>>((int **)room, out);
    EXPECT(fetch(out) == 7);
  }
  CASE("clusters") {
    cudaLaunchAttribute attribute = {cudaLaunchAttributeClusterDimension};
    attribute.val.clusterDim = {4, 1, 1};
    cudaLaunchConfig_t config = {8, 32, 0, 0, &attribute, 1};
    int clusters, largest;
    OK(cudaOccupancyMaxActiveClusters(&clusters, cluster_size, &config));
    OK(cudaOccupancyMaxPotentialClusterSize(&largest, cluster_size, &config));
    EXPECT(clusters > 100 && largest == 8);
    OK(cudaLaunchKernelEx(&config, cluster_size, out));
    EXPECT(fetch(out) == 4);
    cudaGraph_t graph;
    cudaGraphExec_t ready;
    cudaGraphNode_t node;
    cudaKernelNodeParams parameters;
    size_t one = 1;
    OK(cudaStreamCreate(&config.stream));
    OK(cudaStreamBeginCapture(config.stream, cudaStreamCaptureModeGlobal));
    OK(cudaLaunchKernelEx(&config, cluster_size, out));
    OK(cudaStreamEndCapture(config.stream, &graph));
    OK(cudaGraphInstantiate(&ready, graph));
    OK(cudaGraphGetNodes(graph, &node, &one));
    OK(cudaGraphKernelNodeGetParams(node, &parameters));
    OK(cudaGraphExecKernelNodeSetParams(ready, node, &parameters));
    OK(cudaGraphLaunch(ready, 0));
    EXPECT(fetch(out) == 4);
    config.gridDim = 6;
    GIVES(cudaLaunchKernelEx(&config, cluster_size, out), cudaErrorInvalidClusterSize);
    cudaGetLastError();
  }
  CASE("tensor_map") {
    alignas(128) CUtensorMap map;
    cuuint64_t sizes[] = {32, 16}, strides[] = {128};
    cuuint32_t box[] = {8, 4}, steps[] = {1, 1};
    auto encode = [&] {
      return DRIVER(cuTensorMapEncodeTiled)(&map, CU_TENSOR_MAP_DATA_TYPE_FLOAT32, 2, room, sizes, strides, box, steps,
          CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_NONE, CU_TENSOR_MAP_L2_PROMOTION_NONE, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    };
    OK(encode());
    OK(DRIVER(cuTensorMapReplaceAddress)(&map, (char *)room + 256));
    if (count == 2) printf("%lx %lu %lu %lu %lu\n", map.opaque[0] - (cuuint64_t)room, map.opaque[1], map.opaque[2], map.opaque[3], map.opaque[4]);
    strides[0] = 100;
    GIVES(encode(), CUDA_ERROR_INVALID_VALUE);
  }
  OK(cudaDeviceSynchronize());
  puts("ok");
}
