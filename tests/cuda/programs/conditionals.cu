// A graph that loops, chooses and switches by what its kernels find.
#include "check.h"

__global__ void step(int *state, cudaGraphConditionalHandle again, cudaGraphConditionalHandle is_odd) {
  state[0] = state[0] % 2 ? 3 * state[0] + 1 : state[0] / 2;
  cudaGraphSetConditional(again, state[0] != 1);
  cudaGraphSetConditional(is_odd, state[0] % 2);
}

__global__ void count(int *tally) { ++*tally; }

cudaGraph_t *add(cudaGraph_t graph, cudaGraphConditionalHandle handle, cudaGraphConditionalNodeType type, unsigned size) {
  cudaGraphNode_t node, before;
  size_t nodes = 1;
  OK(cudaGraphGetNodes(graph, &before, &nodes));
  cudaGraphNodeParams parameters{cudaGraphNodeTypeConditional};
  parameters.conditional = {handle, type, size};
  OK(cudaGraphAddNode(&node, graph, &before, nullptr, nodes, &parameters));
  return parameters.conditional.phGraph_out;
}

template <class Work> void fill(cudaGraph_t body, Work work) {
  cudaStream_t stream;
  OK(cudaStreamCreate(&stream));
  OK(cudaStreamBeginCaptureToGraph(stream, body, nullptr, nullptr, 0, cudaStreamCaptureModeGlobal));
  work(stream);
  OK(cudaStreamEndCapture(stream, &body));
}

int main() {
  int *state;
  OK(cudaMallocManaged(&state, 6 * sizeof(int)));
  cudaGraph_t graph;
  cudaGraphConditionalHandle again, is_odd, choice;
  OK(cudaGraphCreate(&graph, 0));
  OK(cudaGraphConditionalHandleCreate(&again, graph, 1, cudaGraphCondAssignDefault));
  OK(cudaGraphConditionalHandleCreate(&is_odd, graph));
  OK(cudaGraphConditionalHandleCreate(&choice, graph, 2, cudaGraphCondAssignDefault));
  cudaGraph_t loop = *add(graph, again, cudaGraphCondTypeWhile, 1);
  fill(loop, [&](cudaStream_t stream) { step<<<1, 1, 0, stream>>>(state, again, is_odd); });
  cudaGraph_t *branches = add(loop, is_odd, cudaGraphCondTypeIf, 2), *cases = add(graph, choice, cudaGraphCondTypeSwitch, 3);
  for (int i = 0; i < 5; i++) fill(i < 2 ? branches[i] : cases[i - 2], [&](cudaStream_t stream) { count<<<1, 1, 0, stream>>>(state + 1 + i); });
  cudaGraphExec_t exec;
  OK(cudaGraphInstantiate(&exec, graph));
  OK(cudaGraphDestroy(graph));
  for (int launch = 0; launch < 2; launch++) {
    for (int i = 0; i < 6; i++) state[i] = i == 0 ? 6 : 0;
    OK(cudaGraphLaunch(exec, 0));
    OK(cudaDeviceSynchronize());
    // 6 goes to 3, 10, 5, 16, 8, 4, 2 and 1.
    EXPECT(state[0] == 1 && state[1] == 3 && state[2] == 5 && state[3] == 0 && state[4] == 0 && state[5] == 1);
  }
  puts("ok");
}
