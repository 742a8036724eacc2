// Prints the seconds that one launch takes, beside so many MiB of plain, pinned or managed memory that it is given.
// With "syscalls", prints those of a plain syscall.
#include <chrono>
#include <cstdio>
#include <string>
#include <sys/syscall.h>
#include <unistd.h>

__global__ void touch(char *bytes) { bytes[threadIdx.x] += 1; }

template <class Work> double seconds_of(Work work, long count) {
  auto began = std::chrono::steady_clock::now();
  work(count);
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count();
}

// Doubles the count until the work has taken half a second, so that what is slow only at first does not count.
template <class Work> int report(Work work) {
  work(1);
  long count = 1;
  double seconds;
  while ((seconds = seconds_of(work, count)) < 0.5) count *= 2;
  printf("%.9f\n", seconds / count);
  return 0;
}

int main(int, char **argv) {
  std::string kind = argv[1];
  if (kind == "syscalls") return report([](long count) { while (count--) syscall(SYS_getppid); });
  char *bytes;
  size_t size = std::stoul(argv[2]) << 20;
  if (kind == "pinned" ? cudaMallocHost(&bytes, size) : kind == "managed" ? cudaMallocManaged(&bytes, size) : cudaMalloc(&bytes, size)) return 1;
  report([=](long count) {
    while (count--) touch<<<1, 32>>>(bytes);
    cudaDeviceSynchronize();
  });
  return cudaGetLastError();
}
