// Graphs, built by hand and by capture.
#include <atomic>
#include <thread>
#include "check.h"

#ifdef __HIP__
#define NO_EDGE_DATA
#else
#define NO_EDGE_DATA nullptr,
#endif

__global__ void append(int *number, int digit) { *number = *number * 10 + digit; }

static void count(void *calls) { ++*(int *)calls; }

static cudaGraph_t captured(cudaStream_t main, int *numbers, int digit) {
  cudaStream_t side;
  cudaEvent_t fork, join;
  cudaGraph_t graph;
  OK(cudaStreamCreate(&side));
  OK(cudaEventCreate(&fork));
  OK(cudaEventCreate(&join));
  OK(cudaStreamBeginCapture(main, cudaStreamCaptureModeGlobal));
  append<<<1, 1, 0, main>>>(numbers, digit);
  OK(cudaEventRecord(fork, main));
  OK(cudaStreamWaitEvent(side, fork, 0));
  OK(cudaMemcpyAsync(numbers + 1, numbers, sizeof(int), cudaMemcpyDeviceToDevice, side));
  OK(cudaEventRecord(join, side));
  OK(cudaStreamWaitEvent(main, join, 0));
  append<<<1, 1, 0, main>>>(numbers + 1, 0);
  OK(cudaStreamEndCapture(main, &graph));
  return graph;
}

// Reads a captured graph back, and builds another from what it says.
static void copied(cudaStream_t stream, int *numbers) {
  cudaGraphNode_t nodes[3], kernel, copy;
  cudaGraph_t graph;
  cudaGraphExec_t run;
  size_t count = 3;
  cudaKernelNodeParams launch;
  cudaGraphNodeParams as_copy = {cudaGraphNodeTypeMemcpy};
  OK(cudaGraphGetNodes(captured(stream, numbers, 4), nodes, &count));
  OK(cudaGraphKernelNodeGetParams(nodes[0], &launch));
  OK(cudaGraphMemcpyNodeGetParams(nodes[1], &as_copy.memcpy.copyParams));
  GIVES(cudaGraphKernelNodeGetParams(nodes[1], &launch), cudaErrorInvalidValue);
  EXPECT(launch.blockDim.x == 1 && *(int *)launch.kernelParams[1] == 4);
  *(int *)launch.kernelParams[1] = 6;
  OK(cudaGraphCreate(&graph, 0));
  OK(cudaGraphAddKernelNode(&kernel, graph, nullptr, 0, &launch));
  OK(cudaGraphAddNode(&copy, graph, &kernel, NO_EDGE_DATA 1, &as_copy));

  static std::atomic<int> destroyed;
  cudaUserObject_t object;
  OK(cudaUserObjectCreate(&object, &destroyed, [](void *) { destroyed++; }, 1, cudaUserObjectNoDestructorSync));
  OK(cudaGraphRetainUserObject(graph, object, 1, cudaGraphUserObjectMove));
  OK(cudaGraphInstantiateWithFlags(&run, graph, 0));
  OK(cudaGraphDestroy(graph));
  OK(cudaMemsetAsync(numbers, 0, sizeof(int), stream));
  OK(cudaGraphLaunch(run, stream));
  OK(cudaDeviceSynchronize());
  EXPECT(fetch(numbers + 1) == 6 && destroyed == 0);
  OK(cudaGraphExecDestroy(run));
  OK(cudaDeviceSynchronize());
  while (!destroyed) std::this_thread::yield();
}

int main() {
  int *numbers, calls = 0, result = 0, digit = 7;
  cudaStream_t stream;
  cudaGraphExec_t run;
  OK(cudaMalloc(&numbers, 2 * sizeof(int)));
  OK(cudaMemset(numbers, 0, 2 * sizeof(int)));
  OK(cudaStreamCreate(&stream));

  cudaGraph_t graph = captured(stream, numbers, 1);
  size_t nodes, edges;
  OK(cudaGraphGetNodes(graph, nullptr, &nodes));
  OK(cudaGraphGetEdges(graph, nullptr, nullptr, NO_EDGE_DATA &edges));
  EXPECT(nodes == 3 && edges >= 2 && fetch(numbers) == 0);
  OK(cudaGraphInstantiateWithFlags(&run, graph, 0));
  OK(cudaGraphDestroy(graph));
  OK(cudaGraphLaunch(run, stream));
#ifdef __HIP__
  hipGraphNode_t culprit;
  hipGraphExecUpdateResult update;
  OK(hipGraphExecUpdate(run, captured(stream, numbers, 2), &culprit, &update));
#else
  cudaGraphExecUpdateResultInfo update;
  OK(cudaGraphExecUpdate(run, captured(stream, numbers, 2), &update));
#endif
  OK(cudaGraphLaunch(run, stream));
  OK(cudaStreamSynchronize(stream));
  EXPECT(fetch(numbers + 1) == 120);

  // The nodes are added last first, so only the edges give the right order.
  cudaGraphNode_t fill, kernel, copy, host;
  void *arguments[] = {&numbers, &digit};
  cudaKernelNodeParams launch = {};
  launch.func = (void *)append, launch.kernelParams = arguments, launch.gridDim = launch.blockDim = dim3(1);
  cudaMemsetParams five = {};
  five.dst = numbers, five.value = 5, five.elementSize = 4, five.width = five.height = 1;
  cudaHostNodeParams counter = {count, &calls};
  OK(cudaGraphCreate(&graph, 0));
  OK(cudaGraphAddMemcpyNode1D(&copy, graph, nullptr, 0, &result, numbers, sizeof result, cudaMemcpyDeviceToHost));
  OK(cudaGraphAddHostNode(&host, graph, &copy, 1, &counter));
  OK(cudaGraphAddKernelNode(&kernel, graph, nullptr, 0, &launch));
  OK(cudaGraphAddMemsetNode(&fill, graph, nullptr, 0, &five));
  cudaGraphNode_t from[] = {fill, kernel}, to[] = {kernel, copy};
  OK(cudaGraphAddDependencies(graph, from, to, NO_EDGE_DATA 2));
  OK(cudaGraphInstantiateWithFlags(&run, graph, 0));
  OK(cudaGraphLaunch(run, stream));
  OK(cudaStreamSynchronize(stream));
  EXPECT(result == 57 && calls == 1);
  digit = 8;
  OK(cudaGraphExecKernelNodeSetParams(run, kernel, &launch));
  OK(cudaGraphLaunch(run, stream));
  OK(cudaStreamSynchronize(stream));
  EXPECT(result == 58 && calls == 2);

  cudaGraphNode_t allocate;
  cudaMemAllocNodeParams scratch = {};
  scratch.poolProps.allocType = cudaMemAllocationTypePinned, scratch.poolProps.location.type = cudaMemLocationTypeDevice;
  scratch.bytesize = sizeof(int);
  OK(cudaGraphCreate(&graph, 0));
  OK(cudaGraphAddMemAllocNode(&allocate, graph, nullptr, 0, &scratch));
  five.dst = scratch.dptr;
  OK(cudaGraphAddMemsetNode(&fill, graph, &allocate, 1, &five));
  OK(cudaGraphInstantiateWithFlags(&run, graph, 0));
  OK(cudaGraphLaunch(run, stream));
  EXPECT(fetch((int *)scratch.dptr) == 5);
  // The next launch brings freed memory back, at the same address.
  OK(cudaFreeAsync(scratch.dptr, stream));
  OK(cudaGraphLaunch(run, stream));
  EXPECT(fetch((int *)scratch.dptr) == 5);
  OK(cudaGraphMemsetNodeGetParams(fill, &five));
  EXPECT(five.dst == scratch.dptr && five.value == 5 && five.width == 1 && five.elementSize == 4);
  copied(stream, numbers);

  OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  GIVES(cudaStreamSynchronize(stream), cudaErrorStreamCaptureUnsupported);
  GIVES(cudaStreamEndCapture(stream, &graph), cudaErrorStreamCaptureInvalidated);
  puts("ok");
}
