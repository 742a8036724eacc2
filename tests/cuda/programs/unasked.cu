// The host waits for the device with no call of the runtime: for a callback, and then for a flag.
#include <semaphore.h>
#include "check.h"

__global__ void raise_flag(volatile int *flag) { *flag = 1; }

int main() {
  int *flag;
  OK(cudaMallocHost(&flag, sizeof *flag));
  sem_t called;
  sem_init(&called, 0, 0);
  OK(cudaLaunchHostFunc(0, [](void *called) { sem_post((sem_t *)called); }, &called));
  sem_wait(&called);
  OK(cudaDeviceSynchronize());
  *flag = 0;
  raise_flag<<<1, 1>>>(flag);
  while (!*(volatile int *)flag) {}
  puts("ok");
}
