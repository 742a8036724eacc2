// The calls that a capture forbids, by its mode and by the thread.
#include <thread>
#include "check.h"

__global__ void store(int *to) { *to = 1; }

static cudaStream_t stream;
static int *memory;

static void note(cudaStream_t, cudaError_t, void *) {}
static cudaError_t allocate() { return cudaMalloc(&memory, sizeof(int)); }

template <class Call> cudaError_t in_other_thread(Call call) {
  cudaError_t error;
  std::thread([&] { error = call(); }).join();
  return error;
}

template <class Call> void during(cudaStreamCaptureMode mode, Call call, cudaError_t error, bool spoils) {
  cudaGraph_t graph;
  OK(cudaStreamBeginCapture(stream, mode));
  GIVES(call(), error);
  GIVES(cudaStreamEndCapture(stream, &graph), spoils ? cudaErrorStreamCaptureInvalidated : cudaSuccess);
  EXPECT(spoils == !graph);
}

int main() {
  const auto global = cudaStreamCaptureModeGlobal, local = cudaStreamCaptureModeThreadLocal, relaxed = cudaStreamCaptureModeRelaxed;
  const auto forbidden = cudaErrorStreamCaptureUnsupported, implicit = cudaErrorStreamCaptureImplicit;
  cudaStreamCaptureStatus status;
  cudaGraph_t graph;
  OK(cudaStreamCreate(&stream));
  OK(allocate());
  during(global, allocate, forbidden, true);
  during(local, allocate, forbidden, true);
  during(relaxed, allocate, cudaSuccess, false);
  during(global, [] { return cudaFree(memory); }, forbidden, true);
  during(global, [] { return in_other_thread(allocate); }, forbidden, true);
  during(local, [] { return in_other_thread(allocate); }, cudaSuccess, false);
  during(global, [] { return cudaFreeAsync(memory, stream); }, cudaErrorInvalidValue, false);
  during(relaxed, [] { return cudaStreamAddCallback(stream, note, nullptr, 0); }, forbidden, true);
  during(relaxed, [] { return cudaStreamSynchronize(0); }, implicit, true);
  during(relaxed, [&] { return cudaStreamIsCapturing(0, &status); }, implicit, false);
  during(global, [&] { return in_other_thread([&] { return cudaStreamEndCapture(stream, &graph); }); }, cudaErrorStreamCaptureWrongThread, false);
  auto mode = relaxed;
  OK(cudaThreadExchangeStreamCaptureMode(&mode));
  EXPECT(mode == global);
  during(global, allocate, cudaSuccess, false);
  store<<<1, 1>>>(memory);
  EXPECT(fetch(memory) == 1);
  puts("ok");
}
