// Repeats calls until they need no stop, and then changes what each of them depends on.
// With an argument it also passes bad pointers and handles, at which NVIDIA's runtime may crash.
#include <signal.h>
#include <sys/time.h>

#include "check.h"

const int ROUNDS = 400;

struct Step { int amount; char padding[300]; int factor; };

__global__ void add(long *total, const int *extra, Step step) {
  if (blockIdx.x == 0) *total += step.amount * step.factor + gridDim.x + (extra ? *extra : 0);
}

long *total, expected;
bool misuses;

// The arguments lie on the stack, where the next call overwrites them.
int launch(cudaStream_t stream, const int *extra, int round, int blocks = 1) {
  Step step = {round, {}, 3};
  void *arguments[] = {&total, &extra, &step};
  cudaLaunchConfig_t config = {dim3(blocks), dim3(1), 0, stream};
  int error = round % 2 ? cudaLaunchKernel((void *)add, blocks, 1, arguments, 0, stream)
                        : cudaLaunchKernelExC(&config, (void *)add, arguments);
  if (!error) expected += round * 3 + blocks;
  return error;
}

void repeat(cudaStream_t stream) {
  for (int round = 0; round < ROUNDS; round++) OK(launch(stream, nullptr, round, 1 + round % 3));
}

void check_total() {
  OK(cudaDeviceSynchronize());
  EXPECT(fetch(total) == expected);
}

void errors_come_at_their_calls() {
  cudaStream_t stream;
  OK(cudaStreamCreate(&stream));
  repeat(stream);
  EXPECT(launch(stream, nullptr, 0, 0) != 0 && cudaGetLastError() != 0);
  repeat(stream);
  if (misuses) EXPECT(cudaLaunchKernel((void *)add, 1, 1, (void **)8, 0, stream) != 0 && cudaGetLastError() != 0);
  repeat(stream);
  OK(cudaStreamDestroy(stream));
  if (misuses) GIVES(launch(stream, nullptr, 1), cudaErrorInvalidResourceHandle);
  cudaGetLastError();
  check_total();
}

void streams_keep_their_order() {
  cudaStream_t streams[2];
  cudaEvent_t events[2];
  int *value, *copy;
  OK(cudaMalloc(&value, sizeof *value));
  OK(cudaMalloc(&copy, sizeof *copy));
  for (int side : {0, 1}) {
    OK(cudaStreamCreateWithFlags(&streams[side], cudaStreamNonBlocking));
    OK(cudaEventCreate(&events[side]));
  }
  for (int round = 0; round < ROUNDS; round++) {
    int side = round % 2;
    OK(cudaStreamWaitEvent(streams[side], events[!side]));
    OK(cudaMemsetAsync(value, side, sizeof *value, streams[side]));
    OK(cudaMemcpyAsync(copy, value, sizeof *value, cudaMemcpyDeviceToDevice, streams[side]));
    OK(launch(streams[side], copy, round));
    OK(cudaEventRecord(events[side], streams[side]));
    expected += side * 0x01010101;
  }
  OK(cudaEventDestroy(events[1]));
  if (misuses) GIVES(cudaEventRecord(events[1], streams[1]), cudaErrorInvalidResourceHandle);
  cudaGetLastError();
  check_total();
}

// Each launch has an element of its own, which the host writes just before it or long before.
void launches_see_what_the_host_wrote_before_them(int *values) {
  for (int round = 0; round < ROUNDS; round++) {
    if (round % 150 == 149) values[round] = round;
    expected += values[round];
    OK(launch(0, &values[round], round));
  }
  check_total();
}

int main(int argc, char **) {
  misuses = argc > 1;
  signal(SIGALRM, [](int) {});
  itimerval often = {{0, 2000}, {0, 2000}};
  setitimer(ITIMER_REAL, &often, nullptr);
  OK(cudaMalloc(&total, sizeof *total));
  OK(cudaMemset(total, 0, sizeof *total));
  errors_come_at_their_calls();
  streams_keep_their_order();

  int *pinned, *managed;
  OK(cudaMallocHost(&pinned, ROUNDS * sizeof *pinned));
  for (int round = 0; round < ROUNDS; round++) pinned[round] = 7;
  repeat(0);
  launches_see_what_the_host_wrote_before_them(pinned);
  OK(cudaMallocManaged(&managed, 1 << 20));
  launches_see_what_the_host_wrote_before_them(managed);

  // The result of a burst reaches a program that only polls.
  total = (long *)&managed[2 * ROUNDS];
  expected = 0;
  repeat(0);
  while (*(volatile long *)total != expected) {}
  OK(cudaDeviceSynchronize());
  puts("ok");
}
