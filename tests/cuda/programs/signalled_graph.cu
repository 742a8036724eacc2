// Signals come while a graph's launch waits for the kernel before a conditional node.
#include <signal.h>
#include <sys/time.h>
#include <time.h>
#include "check.h"

__global__ void churn(unsigned *state) {
  unsigned value = 1;
  for (unsigned i = 0, rounds = state[0]; i < rounds; i++) value = value * value + i;
  state[1] = value;
}

int main() {
  unsigned *state;
  OK(cudaMalloc(&state, 2 * sizeof(unsigned)));
  cudaGraph_t graph;
  cudaGraphNode_t kernel, node;
  OK(cudaGraphCreate(&graph, 0));
  GIVES(cudaGraphAddMemFreeNode(&node, graph, nullptr, 0, state), cudaErrorInvalidValue);
  void *arguments[] = {&state};
  cudaKernelNodeParams launch{(void *)churn, dim3(1), dim3(1), 0, arguments, nullptr};
  OK(cudaGraphAddKernelNode(&kernel, graph, nullptr, 0, &launch));
  cudaGraphConditionalHandle handle;
  OK(cudaGraphConditionalHandleCreate(&handle, graph, 0, cudaGraphCondAssignDefault));
  cudaGraphNodeParams choice{cudaGraphNodeTypeConditional};
  choice.conditional = {handle, cudaGraphCondTypeIf, 1};
  OK(cudaGraphAddNode(&node, graph, &kernel, nullptr, 1, &choice));
  cudaGraphExec_t exec;
  OK(cudaGraphInstantiate(&exec, graph));

  signal(SIGALRM, [](int) {});
  itimerval often{{0, 200000}, {0, 200000}};
  setitimer(ITIMER_REAL, &often, nullptr);
  // The kernel must outlast the second for which a signal waits.
  time_t seconds = 0;
  for (unsigned rounds = 1 << 16; seconds < 3; rounds *= 2) {
    OK(cudaMemcpy(state, &rounds, sizeof rounds, cudaMemcpyHostToDevice));
    time_t began = time(nullptr);
    OK(cudaGraphLaunch(exec, 0));
    OK(cudaDeviceSynchronize());
    seconds = time(nullptr) - began;
  }
  puts("ok");
}
