// Callbacks that are still running while the program goes on, and kernels in two streams that use the heap.
#include <semaphore.h>
#include <unistd.h>

sem_t has_begun;
volatile int sink;

__global__ void number(int *out) { out[threadIdx.x] = threadIdx.x + 1; }

__global__ void twice(const int *in, int *out) { out[threadIdx.x] = 2 * in[threadIdx.x]; }

__global__ void scratch(int *out) {
  volatile int *block = (int *)malloc(64);
  block[0] = 1;
  *out = block[0];
  free((void *)block);
}

void read_and_linger(void *result) {
  sink = *(int *)result;
  sem_post(&has_begun);
  usleep(200000);
}

int main() {
  int *in, *out, *result;
  cudaMalloc(&in, 128), cudaMalloc(&out, 128), cudaMallocHost(&result, 128);
  cudaStream_t first, second;
  cudaStreamCreateWithFlags(&first, cudaStreamNonBlocking);
  cudaStreamCreateWithFlags(&second, cudaStreamNonBlocking);
  cudaEvent_t copied;
  cudaEventCreate(&copied);
  sem_init(&has_begun, 0, 0);

  number<<<1, 32, 0, first>>>(in);
  cudaMemcpyAsync(result, in, 128, cudaMemcpyDeviceToHost, first);
  cudaEventRecord(copied, first);
  cudaLaunchHostFunc(first, read_and_linger, result);
  sem_wait(&has_begun);
  cudaEventSynchronize(copied);
  cudaDeviceSynchronize();

  number<<<1, 32, 0, first>>>(in);
  cudaLaunchHostFunc(first, read_and_linger, result);
  sem_wait(&has_begun);
  twice<<<1, 32, 0, second>>>(in, out);
  cudaStreamSynchronize(second);
  cudaDeviceSynchronize();

  scratch<<<1, 1, 0, first>>>(out);
  scratch<<<1, 1, 0, second>>>(out + 1);
  return cudaDeviceSynchronize() != cudaSuccess;
}
