// What the self-checking programs share. Each prints "ok" last.
#include <stdio.h>
#include <stdlib.h>

#define EXPECT(condition) \
  do { if (!(condition)) { printf("%s:%d: %s\n", __FILE__, __LINE__, #condition); exit(1); } } while (0)

#define GIVES(call, code) \
  do { \
    int got = (call); \
    if (got != (code)) { printf("%s:%d: %s gave %d\n", __FILE__, __LINE__, #call, got); exit(1); } \
  } while (0)

#define OK(call) GIVES(call, 0)

#if defined __CUDACC__ || defined __HIP__
#ifdef WITH_BALLAST
// With this much memory in use, no launch on a GPU is stored.
static void *ballast;
static int has_ballast = cudaMalloc(&ballast, 257 << 20);
#endif

template <class T> T fetch(const T *device) {
  T value;
  OK(cudaMemcpy(&value, device, sizeof value, cudaMemcpyDeviceToHost));
  return value;
}
#endif
