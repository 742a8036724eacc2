// Streams that wait for a value which another stream, a kernel or the host writes. With an argument, the host takes no part.
#include <unistd.h>
#include "check.h"

#ifdef __HIP__
#define WAIT(bits, stream, at, value, test) hipStreamWaitValue##bits(stream, at, value, test)
#define WRITE(bits, stream, at, value) hipStreamWriteValue##bits(stream, at, value, 0)
#else
#include "driver.h"
#define WAIT(bits, stream, at, value, test) DRIVER(cuStreamWaitValue##bits)(stream, (CUdeviceptr)(at), value, test)
#define WRITE(bits, stream, at, value) DRIVER(cuStreamWriteValue##bits)(stream, (CUdeviceptr)(at), value, 0)
#endif

enum { AT_LEAST, EQUAL, AND };

__global__ void store(int *to, int value) { *to = value; }
__global__ void twice(int *to, const int *from) { *to = 2 * *from; }

int main(int count, char **) {
  int *words, *flags;
  volatile int *pinned;
  cudaStream_t waiter, setter;
  OK(cudaMalloc(&words, 2 * sizeof(int)));
  OK(cudaMalloc(&flags, 4 * sizeof(int)));
  OK(cudaMemset(flags, 0, 4 * sizeof(int)));
  OK(cudaMallocHost((void **)&pinned, 2 * sizeof(int)));
  OK(cudaStreamCreateWithFlags(&waiter, cudaStreamNonBlocking));
  OK(cudaStreamCreateWithFlags(&setter, cudaStreamNonBlocking));
  // Loading a kernel may wait for the device.
  store<<<1, 1>>>(words, 0);
  twice<<<1, 1>>>(words + 1, words);
  OK(cudaDeviceSynchronize());

  OK(WAIT(32, waiter, flags, 2, AT_LEAST));
  twice<<<1, 1, 0, waiter>>>(words + 1, words);
  OK(WRITE(32, setter, flags, 1));
  OK(cudaStreamSynchronize(setter));
  GIVES(cudaStreamQuery(waiter), cudaErrorNotReady);
  store<<<1, 1, 0, setter>>>(words, 21);
  OK(WRITE(32, setter, flags, 3));
  OK(cudaStreamSynchronize(waiter));
  EXPECT(fetch(words + 1) == 42);

  OK(WAIT(64, waiter, flags + 2, 1ull << 40, AND));
  twice<<<1, 1, 0, waiter>>>(words, words + 1);
  store<<<1, 1, 0, setter>>>(flags + 3, 1 << 8);
  OK(cudaDeviceSynchronize());
  EXPECT(fetch(words) == 84);

  if (count > 1) return puts("ok") < 0;

  // The value is there only between two operations.
  OK(WAIT(32, waiter, flags, 5, EQUAL));
  OK(WRITE(32, setter, flags, 5));
  OK(WRITE(32, setter, flags, 6));
  OK(cudaDeviceSynchronize());

  // The host makes no call from when it sets the flag until it has the answer.
  pinned[0] = pinned[1] = 0;
  OK(WAIT(32, waiter, (int *)pinned, 7, EQUAL));
  OK(WRITE(32, waiter, (int *)pinned + 1, 8));
  usleep(5000);
  EXPECT(pinned[1] == 0);
  pinned[0] = 7;
  while (!pinned[1]) usleep(100);
  OK(cudaDeviceSynchronize());
  puts("ok");
}
