// Runs kernels until a signal comes. The first argument says how long each is, and the second what the handler does.
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <unistd.h>

__global__ void work(float *values, long steps) {
  float value = values[threadIdx.x];
  for (long step = 0; step < steps; step++) value = value * 0.5f + 1;
  values[threadIdx.x] = value;
}

static volatile sig_atomic_t stop;

static void note(int) { stop = 1; }
static void leave(int) { puts("handled"), exit(3); }

int main(int, char **argv) {
  if (!strcmp(argv[2], "note")) signal(SIGTERM, note);
  if (!strcmp(argv[2], "leave")) signal(SIGTERM, leave);
  float *values, first;
  cudaMalloc(&values, 32 * sizeof(float));
  work<<<1, 32>>>(values, 1);
  printf("%d\n", getpid());
  fflush(stdout);
  do {
    work<<<1, 32>>>(values, atol(argv[1]));
    cudaMemcpy(&first, values, sizeof first, cudaMemcpyDeviceToHost);
  } while (!stop);
  printf("saved %g\n", first);
}
