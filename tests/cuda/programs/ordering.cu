// What the headers promise of the order of work, and what they do not. The argument names a case for `check`.
#include <cstring>
#include "check.h"

__global__ void load(const int *from, int *to) { *to = *from; }
__global__ void store(int *to) { *to = 1; }

#define CASE(name) if (!strcmp(argv[1], name))

int main(int, char **argv) {
  int *first, *second, *other, pageable = 6;
  cudaStream_t one, two;
  OK(cudaMalloc(&first, sizeof(int)));
  OK(cudaMalloc(&second, sizeof(int)));
  OK(cudaStreamCreateWithFlags(&one, cudaStreamNonBlocking));
  OK(cudaStreamCreateWithFlags(&two, cudaStreamNonBlocking));
  CASE("pageable upload") {
    OK(cudaMemcpy(first, &pageable, sizeof(int), cudaMemcpyHostToDevice));
    load<<<1, 1, 0, one>>>(first, second);
  }
  CASE("overtaken upload") {
    OK(cudaMemcpy(first, &pageable, sizeof(int), cudaMemcpyHostToDevice));
    OK(cudaMemsetAsync(first, 0, sizeof(int), one));
    OK(cudaStreamSynchronize(one));
  }
  CASE("pageable upload waits for its stream") {
    store<<<1, 1>>>(first);
    OK(cudaMemcpy(second, &pageable, sizeof(int), cudaMemcpyHostToDevice));
    store<<<1, 1, 0, one>>>(first);
    pageable = 7;
    EXPECT(fetch(second) == 6);
  }
  CASE("pageable upload to another device") {
    OK(cudaSetDevice(1));
    OK(cudaMemcpy(first, &pageable, sizeof(int), cudaMemcpyHostToDevice));
    OK(cudaSetDevice(0));
    load<<<1, 1>>>(first, second);
  }
  CASE("pinned upload") {
    OK(cudaMallocHost(&other, sizeof(int)));
    OK(cudaMemcpy(first, other, sizeof(int), cudaMemcpyHostToDevice));
    load<<<1, 1, 0, one>>>(first, second);
  }
  CASE("within the host") {
    OK(cudaMallocHost(&other, 2 * sizeof(int)));
    OK(cudaMemcpyAsync(other, &pageable, sizeof(int), cudaMemcpyHostToHost, one));
    OK(cudaMemcpyAsync(other + 1, other, sizeof(int), cudaMemcpyHostToHost, one));
    EXPECT(other[0] == 6 && other[1] == 6);
  }
  CASE("free of pooled memory") {
    OK(cudaMallocAsync(&other, sizeof(int), one));
    store<<<1, 1, 0, one>>>(other);
    OK(cudaFree(other));
  }
  CASE("many frees of pooled memory") {
    for (int round = 0; round < 200; round++) {
      OK(cudaMallocAsync(&other, sizeof(int), one));
      OK(cudaStreamSynchronize(one));
      OK(cudaFree(other));
    }
  }
  CASE("free of pooled memory after a wait") {
    OK(cudaMallocAsync(&other, sizeof(int), one));
    store<<<1, 1, 0, one>>>(other);
    OK(cudaStreamSynchronize(one));
    OK(cudaFree(other));
  }
  CASE("use before allocation") {
    OK(cudaMallocAsync(&other, sizeof(int), one));
    store<<<1, 1, 0, two>>>(other);
  }
  if (strstr(argv[1], "graph's memory")) {
    cudaGraph_t graph;
    cudaGraphExec_t ready;
    OK(cudaStreamBeginCapture(one, cudaStreamCaptureModeGlobal));
    OK(cudaMallocAsync(&other, sizeof(int), one));
    store<<<1, 1, 0, one>>>(other);
    OK(cudaStreamEndCapture(one, &graph));
    OK(cudaGraphInstantiate(&ready, graph));
    if (!strstr(argv[1], "before")) OK(cudaGraphLaunch(ready, one));
    if (strstr(argv[1], "twice")) GIVES(cudaGraphLaunch(ready, one), cudaErrorInvalidValue);
    if (strstr(argv[1], "after")) OK(cudaFreeAsync(other, one));
    if (strstr(argv[1], "copied")) {
      GIVES(cudaMemcpyAsync(first, other, sizeof(int), cudaMemcpyDefault, one), cudaErrorInvalidValue);
      GIVES(cudaMemsetAsync(other, 0, sizeof(int), one), cudaErrorInvalidValue);
      return 0;
    }
    store<<<1, 1, 0, one>>>(other);
    cudaStreamSynchronize(one);
    return 0;
  }
  CASE("prefetch") {
    OK(cudaStreamCreate(&one));
    OK(cudaStreamCreate(&two));
    OK(cudaMallocManaged(&other, sizeof(int)));
    store<<<1, 1, 0, one>>>(other);
    OK(cudaMemPrefetchAsync(other, sizeof(int), {cudaMemLocationTypeDevice, 0}, 0, 0));
    load<<<1, 1, 0, two>>>(other, second);
  }
  CASE("one graph in two streams") {
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    OK(cudaStreamBeginCapture(one, cudaStreamCaptureModeGlobal));
    store<<<1, 1, 0, one>>>(first);
    OK(cudaStreamEndCapture(one, &graph));
    OK(cudaGraphInstantiate(&executable, graph));
    OK(cudaGraphLaunch(executable, one));
    OK(cudaGraphLaunch(executable, two));
  }
  CASE("copy between devices") {
    store<<<1, 1, 0, one>>>(first);
    OK(cudaSetDevice(1));
    OK(cudaMalloc(&other, sizeof(int)));
    OK(cudaStreamCreateWithFlags(&two, cudaStreamNonBlocking));
    OK(cudaSetDevice(0));
    OK(cudaMemcpy(other, first, sizeof(int), cudaMemcpyDefault));
    OK(cudaSetDevice(1));
    store<<<1, 1, 0, two>>>(other);
  }
  OK(cudaDeviceSynchronize());
}
