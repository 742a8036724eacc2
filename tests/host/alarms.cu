// A timer's handler runs while a kernel does, and the kernel then goes on. Kernels grow until one has been paused.
#include <csignal>
#include <cstdio>
#include <sys/time.h>

__global__ void count(unsigned *total, unsigned steps) {
  unsigned value = 1;
  for (unsigned step = 0; step < steps; step++) value = value * 3 + 1;
  atomicAdd(total, value);
}

// Signals that wait are merged, so a kernel that is not paused sees one at each end at most.
static volatile sig_atomic_t alarms;

int main() {
  signal(SIGALRM, [](int) { alarms = alarms + 1; });
  unsigned *total, got, wanted = 0;
  cudaMalloc(&total, sizeof got);
  cudaMemset(total, 0, sizeof got);
  itimerval every = {{0, 400000}, {0, 400000}};
  setitimer(ITIMER_REAL, &every, nullptr);
  int during = 0;
  for (unsigned steps = 1 << 20; during < 2; steps *= 2) {
    int before = alarms;
    count<<<1, 1>>>(total, steps);
    during = alarms - before;
    unsigned value = 1;
    for (unsigned step = 0; step < steps; step++) value = value * 3 + 1;
    wanted += value;
  }
  cudaMemcpy(&got, total, sizeof got, cudaMemcpyDeviceToHost);
  puts(got == wanted ? "ok" : "wrong");
}
