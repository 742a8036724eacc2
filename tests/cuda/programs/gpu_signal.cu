// A timer goes off during a kernel that does not end. A launch that is being stored is waited for ten seconds.
#include <csignal>
#include <ctime>
#include <unistd.h>
#include "check.h"

__global__ void spin(volatile int *flag) { while (!*flag) {} }

static time_t began;

static void leave(int) {
  puts(time(nullptr) - began < 9 ? "handled in time" : "handled after the wait");
  fflush(stdout);
  _exit(0);
}

int main() {
  int *flag;
  OK(cudaMalloc(&flag, sizeof(int)));
  OK(cudaMemset(flag, 0, sizeof(int)));
  signal(SIGALRM, leave);
  began = time(nullptr);
  alarm(1);
  spin<<<1, 1>>>(flag);
  return cudaDeviceSynchronize();
}
