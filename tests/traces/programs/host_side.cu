// Correct uses of memory by the host that look like faults, and with `faulty` after the case, the fault itself.
#include <sys/mman.h>

#include <cstdio>
#include <string>

struct Result {
  int count;
  double values[16];
};

__global__ void accumulate(int *sum) { atomicAdd(sum, *sum ? 2 : 1); }
__global__ void number(int *out) { out[threadIdx.x] = threadIdx.x; }

__global__ void compute(Result *result) {
  result->count = 16;
  for (int i = 0; i < 16; i++) result->values[i] = i;
}

// The function stores zeros over zeros, and in a graph it runs long after its call.
int cleared(bool faulty) {
  int *sum;
  cudaStream_t stream;
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  cudaMallocManaged(&sum, sizeof *sum);
  cudaStreamCreate(&stream);
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  if (!faulty) cudaLaunchHostFunc(stream, [](void *sum) { *(volatile int *)sum = 0; }, sum);
  accumulate<<<1, 1, 0, stream>>>(sum);
  cudaStreamEndCapture(stream, &graph);
  cudaGraphInstantiate(&executable, graph, 0);
  cudaGraphLaunch(executable, stream);
  return cudaStreamSynchronize(stream);
}

int remapped(bool faulty) {
  const size_t bytes = 1 << 16;
  const int access = PROT_READ | PROT_WRITE, flags = MAP_PRIVATE | MAP_ANONYMOUS;
  int *device, *host = (int *)mmap(nullptr, bytes, access, flags, -1, 0);
  cudaMalloc(&device, bytes);
  number<<<1, 32>>>(device);
  cudaMemcpy(host, device, bytes, cudaMemcpyDeviceToHost);
  if (!faulty) munmap(host, bytes), mmap(host, bytes, access, flags | MAP_FIXED, -1, 0);
  return printf("%d\n", host[1000]) < 0;
}

Result best, bytewise;

int padded(bool faulty) {
  Result *device, result;
  cudaMalloc(&device, sizeof result);
  compute<<<1, 1>>>(device);
  cudaMemcpy(&result, device, sizeof result, cudaMemcpyDeviceToHost);
  best = result;
  void *to = &bytewise, *from = &result;
  size_t count = sizeof result;
  asm volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(count) : : "memory");
  if (faulty) printf("%d\n", ((volatile int *)&result)[1]);
  return best.count != bytewise.count;
}

int main(int count, char **words) {
  std::string name = words[1];
  return (name == "cleared" ? cleared : name == "remapped" ? remapped : padded)(count > 2);
}
