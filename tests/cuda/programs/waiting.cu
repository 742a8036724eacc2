// Kernels that wait for another stream and for the host. With an argument, one signals the host and waits for its answer.
#include <unistd.h>
#include "check.h"

__global__ void answer(volatile int *flag, volatile int *out) {
  while (!*flag) {}
  *out = *flag + 1;
}

__global__ void raise_flag(volatile int *flag) { *flag = 10; }

__global__ void ask(volatile int *words) {
  words[0] = 1;
  while (!words[1]) {}
}

int main(int count, char **) {
  int *words;
  volatile int *shared;
  cudaStream_t one, two;
  OK(cudaMalloc(&words, 2 * sizeof(int)));
  OK(cudaMemset(words, 0, 2 * sizeof(int)));
  OK(cudaMallocHost((void **)&shared, 4 * sizeof(int)));
  OK(cudaStreamCreate(&one));
  OK(cudaStreamCreate(&two));
  for (int i = 0; i < 4; i++) shared[i] = 0;

  if (count > 1) {
    ask<<<1, 1, 0, one>>>(shared);
    while (!shared[0]) {}
    shared[1] = 1;
    OK(cudaStreamSynchronize(one));
    shared[0] = shared[1] = 0;
  }

  answer<<<1, 1, 0, one>>>(words, words + 1);
  raise_flag<<<1, 1, 0, two>>>(words);
  OK(cudaStreamSynchronize(one));
  EXPECT(fetch(words + 1) == 11);

  answer<<<1, 1, 0, one>>>(shared, shared + 1);
  GIVES(cudaStreamQuery(one), cudaErrorNotReady);
  usleep(20000);
  shared[0] = 20;
  OK(cudaStreamSynchronize(one));
  EXPECT(shared[1] == 21);

  // The host makes no call while it waits for the answer.
  answer<<<1, 1, 0, one>>>(shared + 2, shared + 3);
  GIVES(cudaStreamQuery(one), cudaErrorNotReady);
  shared[2] = 30;
  while (!shared[3]) {}
  EXPECT(shared[3] == 31);
  OK(cudaDeviceSynchronize());
  puts("ok");
}
