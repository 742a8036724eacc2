// Built against release 12 of the runtime, whose structures and signatures differ. Then becomes its argument.
#include <cuda_runtime_api.h>
#include <unistd.h>
#include "check.h"

int main(int count, char **argv) {
  struct cudaDeviceProp properties;
  int version;
  OK(cudaRuntimeGetVersion(&version));
  OK(cudaGetDeviceProperties(&properties, 0));
  EXPECT(version / 1000 == 12 && properties.clockRate > 0 && properties.major == 8);

  cudaGraph_t graph;
  cudaGraphNode_t nodes[2];
  size_t edges = 0;
  OK(cudaGraphCreate(&graph, 0));
  for (int i = 0; i < 2; i++) OK(cudaGraphAddEmptyNode(&nodes[i], graph, NULL, 0));
  OK(cudaGraphAddDependencies(graph, &nodes[0], &nodes[1], 1));
  OK(cudaGraphGetEdges(graph, NULL, NULL, &edges));
  EXPECT(edges == 1);
  return execv(argv[1], argv + 1);
}
