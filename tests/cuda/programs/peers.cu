// Memory, streams and events belong to a device. With an argument, a kernel reaches for what it may not have.
#include <cstring>
#include "check.h"

__device__ int variable;

__global__ void store(int *to, int value) { *to = value; }

int main(int count, char **argv) {
  int *plain, *pooled, *managed, *pinned, *global, *own;
  size_t free_there, free_here, total;
  cudaStream_t stream;
  cudaEvent_t there, here;
  cudaMemPool_t pool;
  OK(cudaSetDevice(1));
  OK(cudaMalloc(&plain, 1 << 30));
  OK(cudaMallocManaged(&managed, sizeof(int)));
  OK(cudaMallocHost(&pinned, sizeof(int)));
  OK(cudaGetSymbolAddress((void **)&global, variable));
  OK(cudaStreamCreate(&stream));
  OK(cudaEventCreate(&there));
  OK(cudaMemGetInfo(&free_there, &total));
  OK(cudaSetDevice(0));
  OK(cudaMemGetInfo(&free_here, &total));
  // A GPU rounds sizes up.
  EXPECT(free_here - free_there - (1 << 30) < 16 << 20);
  OK(cudaMalloc(&own, sizeof(int)));
  OK(cudaMallocAsync(&pooled, sizeof(int), stream));
  OK(cudaStreamSynchronize(stream));

  if (count > 1) {
    if (!strcmp(argv[1], "pooled") || !strcmp(argv[1], "revoked")) OK(cudaDeviceEnablePeerAccess(1, 0));
    if (!strcmp(argv[1], "revoked")) OK(cudaDeviceDisablePeerAccess(1));
    store<<<1, 1>>>(!strcmp(argv[1], "pooled") ? pooled : !strcmp(argv[1], "variable") ? global : plain, 1);
    GIVES(cudaDeviceSynchronize(), cudaErrorIllegalAddress);
    puts("ok");
    return 0;
  }

  // These cross devices with no peer access.
  store<<<1, 1>>>(managed, 1);
  store<<<1, 1>>>(pinned, 2);
  store<<<1, 1>>>(own, 3);
  OK(cudaEventCreate(&here));
  OK(cudaEventRecord(here));
  OK(cudaStreamWaitEvent(stream, here));
  OK(cudaMemcpyAsync(plain, own, sizeof(int), cudaMemcpyDeviceToDevice, stream));
  OK(cudaEventRecord(there, stream));
  OK(cudaEventSynchronize(there));
  EXPECT(*managed == 1 && *pinned == 2 && fetch(plain) == 3);

  // These do not.
  float milliseconds;
  store<<<1, 1, 0, stream>>>(own, 4);
  GIVES(cudaGetLastError(), cudaErrorInvalidResourceHandle);
  GIVES(cudaEventRecord(there), cudaErrorInvalidResourceHandle);
  GIVES(cudaEventElapsedTime(&milliseconds, here, there), cudaErrorInvalidResourceHandle);
  GIVES(cudaMemcpyPeer(own, 0, plain, 2, sizeof(int)), cudaErrorInvalidDevice);

  cudaMemAccessDesc access = {{cudaMemLocationTypeDevice, 0}, cudaMemAccessFlagsProtReadWrite};
  OK(cudaDeviceGetDefaultMemPool(&pool, 1));
  OK(cudaMemPoolSetAccess(pool, &access, 1));
  store<<<1, 1>>>(pooled, 5);
  OK(cudaDeviceEnablePeerAccess(1, 0));
  store<<<1, 1>>>(plain, 6);
  EXPECT(fetch(pooled) == 5 && fetch(plain) == 6);
  puts("ok");
}
