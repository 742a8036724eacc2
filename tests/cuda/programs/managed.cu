// The host and kernels take turns to change a few words of much managed or pinned memory.
#include <cstring>
#include <unistd.h>
#include "check.h"

const size_t WORDS = 2 << 20, STRIDE = WORDS / 8 + 1;

__global__ void add(int *values) { values[threadIdx.x * STRIDE] += 1; }
__global__ void signal_host(int *values) { values[1] = 1; }
__global__ void sum(const int *values, float *total) { atomicAdd(total, values[threadIdx.x * STRIDE]); }

int main(int, char **argv) {
  int *values, ends[2], nine = 9;
  float *total;
  if (!strcmp(argv[1], "pinned")) OK(cudaMallocHost(&values, WORDS * sizeof(int)));
  else OK(cudaMallocManaged(&values, WORDS * sizeof(int)));
  OK(cudaMalloc(&total, sizeof(float)));
  OK(cudaMemset(total, 0, sizeof(float)));
  EXPECT(pipe(ends) == 0);
  for (int round = 1; round <= 3; round++) {
    // The program writes a word, the operating system another, and the runtime a third.
    values[0] = 10 * round;
    EXPECT(write(ends[1], &round, sizeof round) == sizeof round);
    EXPECT(read(ends[0], values + STRIDE, sizeof(int)) == sizeof(int));
    OK(cudaMemcpy(values + 2 * STRIDE, &nine, sizeof nine, cudaMemcpyDefault));
    add<<<1, 8>>>(values);
    add<<<1, 8>>>(values);
    // No kernel touches this word, though they change its page.
    values[2] = round;
    add<<<1, 8>>>(values);
    OK(cudaDeviceSynchronize());
    EXPECT(values[0] == 10 * round + 3 && values[STRIDE] == round + 3 && values[2 * STRIDE] == 12);
    EXPECT(values[2] == round && values[7 * STRIDE] == 3 * round);
  }
  signal_host<<<1, 1>>>(values);
  while (!((volatile int *)values)[1]) usleep(100);
  sum<<<1, 8>>>(values, total);
  EXPECT(fetch(total) == 33 + 6 + 12 + 5 * 9);
  puts("ok");
}
