// Runs kernels until a signal comes. The first argument says how long each is, and the second what the handler does.
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <thread>
#include <unistd.h>

__global__ void work(float *values, long steps) {
  float value = values[threadIdx.x];
  for (long step = 0; step < steps; step++) value = value * 0.5f + 1;
  values[threadIdx.x] = value;
}

static volatile sig_atomic_t stop;

static void note(int) { stop++; }
static void leave(int) { puts("handled"), exit(3); }

static void leave_from_thread() {
  static sigset_t set;
  sigaddset(&set, SIGTERM);
  sigprocmask(SIG_BLOCK, &set, nullptr);
  std::thread([] {
    int number;
    sigwait(&set, &number);
    usleep(1000);
    leave(number);
  }).detach();
}

int main(int, char **argv) {
  if (!strcmp(argv[2], "note")) signal(SIGTERM, note);
  if (!strcmp(argv[2], "leave")) signal(SIGTERM, leave);
  if (!strcmp(argv[2], "sigwait")) leave_from_thread();
  float *values, first;
  cudaMalloc(&values, 32 * sizeof(float));
  work<<<1, 32>>>(values, 1);
  printf("%d\n", getpid());
  fflush(stdout);
  do {
    work<<<1, 32>>>(values, atol(argv[1]));
    cudaMemcpy(&first, values, sizeof first, cudaMemcpyDeviceToHost);
  } while (!stop);
  usleep(20000);
  printf(stop == 1 ? "saved %g\n" : "saved twice\n", first);
}
