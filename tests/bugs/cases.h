// For programs of several cases. The first argument names the one that is faulty, and with none all run correctly.
#include <cstdio>
#include <cstdlib>
#include <cstring>

static const char *faulty_case;

#define CASE(name, ...) \
  if (!faulty_case || !strcmp(faulty_case, #name)) { \
    [[maybe_unused]] const bool bug = faulty_case; \
    __VA_ARGS__; \
    if (cudaDeviceSynchronize() != cudaSuccess) return puts(#name " failed"), 1; \
  }

#define EXPECT(condition) \
  if (!(condition)) printf("line %d: %s\n", __LINE__, #condition), exit(1)

// A buffer whose element `i` is `i + 1`.
template <class T> T *counting(int count) {
  T *host = new T[count], *buffer;
  for (int i = 0; i < count; i++) host[i] = T(i + 1);
  cudaMalloc(&buffer, count * sizeof(T));
  cudaMemcpy(buffer, host, count * sizeof(T), cudaMemcpyHostToDevice);
  cudaDeviceSynchronize();
  delete[] host;
  return buffer;
}

template <class T> T fetch(const T *device) {
  T value;
  cudaMemcpy(&value, device, sizeof value, cudaMemcpyDeviceToHost);
  return value;
}
