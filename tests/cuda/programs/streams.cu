// Streams, events, host functions and several host threads.
#include <atomic>
#include <thread>
#include <vector>
#include "check.h"

__global__ void append(int *number, int digit) { *number = *number * 10 + digit; }

static std::atomic<bool> released;
static std::thread::id callback_thread;

static void hold(void *) {
  callback_thread = std::this_thread::get_id();
  while (!released) std::this_thread::yield();
}

static void note(cudaStream_t, cudaError_t status, void *seen) { *(int *)seen = 100 + status; }

int main() {
  int *number, seen = 0, staged = 1;
  cudaStream_t first, second;
  cudaEvent_t start, middle;
  OK(cudaMalloc(&number, sizeof *number));
  OK(cudaStreamCreate(&first));
  OK(cudaStreamCreateWithFlags(&second, cudaStreamNonBlocking));
  OK(cudaEventCreate(&start));
  OK(cudaEventCreate(&middle));

#ifdef __HIP__
  // There a copy from ordinary memory is synchronous.
  OK(cudaHostRegister(&staged, sizeof staged, 0));
#endif
  // Nothing behind the host function may run until this thread lets it return.
  OK(cudaEventRecord(start, first));
  OK(cudaLaunchHostFunc(first, hold, nullptr));
  OK(cudaMemcpyAsync(number, &staged, sizeof staged, cudaMemcpyHostToDevice, first));
#ifndef __HIP__
  staged = 9;
#endif
  append<<<1, 1, 0, first>>>(number, 2);
  OK(cudaEventRecord(middle, first));
  OK(cudaStreamWaitEvent(second, middle, 0));
  append<<<1, 1, 0, second>>>(number, 3);
  OK(cudaStreamAddCallback(second, note, &seen, 0));
  GIVES(cudaStreamQuery(second), cudaErrorNotReady);
  GIVES(cudaEventQuery(middle), cudaErrorNotReady);
  OK(cudaGetLastError());
  released = true;
  OK(cudaStreamSynchronize(second));
  EXPECT(fetch(number) == 123 && seen == 100 && callback_thread != std::this_thread::get_id());
  float milliseconds = -1;
  OK(cudaEventElapsedTime(&milliseconds, start, middle));
  EXPECT(milliseconds > 0);

  // The legacy stream and a blocking one wait for each other.
  released = false;
  OK(cudaLaunchHostFunc(first, hold, nullptr));
  append<<<1, 1, 0, first>>>(number, 4);
  append<<<1, 1, 0, cudaStreamLegacy>>>(number, 5);
  append<<<1, 1, 0, first>>>(number, 6);
  OK(cudaStreamDestroy(first));
  released = true;
  OK(cudaDeviceSynchronize());
  EXPECT(fetch(number) == 123456);
  GIVES(cudaStreamSynchronize(first), cudaErrorInvalidResourceHandle);

  std::vector<std::thread> threads;
  for (int digit = 1; digit <= 4; digit++)
    threads.emplace_back([digit] {
      int *own;
      OK(cudaGetLastError());
      OK(cudaMalloc(&own, sizeof *own));
      OK(cudaMemsetAsync(own, 0, sizeof *own, cudaStreamPerThread));
      for (int i = 0; i < 3; i++) append<<<1, 1, 0, cudaStreamPerThread>>>(own, digit);
      OK(cudaStreamSynchronize(cudaStreamPerThread));
      EXPECT(fetch(own) == 111 * digit);
      OK(cudaFree(own));
    });
  for (auto &thread : threads) thread.join();
  puts("ok");
}
