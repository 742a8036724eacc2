// Every kind of allocation, copy and fill.
#include <cstdint>
#include <cstring>
#include <vector>
#include "check.h"

__constant__ int weights[4] = {1, 2, 3, 4};
__device__ int total = 5;
__managed__ int shared_count = 7;

#define QUOTE(name) #name
#define NAME(name) QUOTE(name)

struct Holder { int *pointer; };

__global__ void add(int *values, int amount) { values[threadIdx.x] += amount; }
__global__ void through(Holder *holder) { holder->pointer[threadIdx.x] *= 2; }
__global__ void weigh() { total += weights[0] + weights[3]; shared_count += 1; }

static void mirrored() {
  int *managed, *pinned, *alias;
  OK(cudaMallocManaged(&managed, 4 * sizeof(int)));
  for (int i = 0; i < 4; i++) managed[i] = i;
  add<<<1, 4>>>(managed, 10);
  OK(cudaDeviceSynchronize());
  managed[3] += 100;
  add<<<1, 4>>>(managed, 1);
  OK(cudaDeviceSynchronize());
  EXPECT(managed[0] == 11 && managed[3] == 114);

  // The kernel reaches this only through a pointer in device memory.
  OK(cudaHostAlloc(&pinned, 4 * sizeof(int), cudaHostAllocMapped));
  OK(cudaHostGetDevicePointer((void **)&alias, pinned, 0));
  Holder *holder, contents = {alias};
  OK(cudaMalloc(&holder, sizeof contents));
  OK(cudaMemcpy(holder, &contents, sizeof contents, cudaMemcpyHostToDevice));
  pinned[2] = 21;
  through<<<1, 4>>>(holder);
  OK(cudaDeviceSynchronize());
  EXPECT(pinned[2] == 42);

  std::vector<int> own(12, 3);
  OK(cudaHostRegister(&own[4], 4 * sizeof(int), cudaHostRegisterMapped));
  GIVES(cudaHostRegister(&own[4], 4, 0), cudaErrorHostMemoryAlreadyRegistered);
  OK(cudaHostGetDevicePointer((void **)&alias, &own[4], 0));
  add<<<1, 4>>>(alias, 1);
  OK(cudaDeviceSynchronize());
  EXPECT(own[3] == 3 && own[4] == 4 && own[7] == 4 && own[8] == 3);
  OK(cudaHostUnregister(&own[4]));

  cudaPointerAttributes is;
  OK(cudaPointerGetAttributes(&is, managed + 1));
  EXPECT(is.type == cudaMemoryTypeManaged);
  OK(cudaPointerGetAttributes(&is, pinned));
  EXPECT(is.type == cudaMemoryTypeHost && is.hostPointer == pinned);
  OK(cudaPointerGetAttributes(&is, holder));
  EXPECT(is.type == cudaMemoryTypeDevice && is.device == 0 && !is.hostPointer);
  OK(cudaPointerGetAttributes(&is, own.data()));
  EXPECT(is.type == cudaMemoryTypeUnregistered);
  OK(cudaFreeHost(pinned));
  OK(cudaFree(managed));
}

static void boxes() {
  char source[3][4][5], result[3][4][5] = {};
  for (int i = 0; i < 60; i++) ((char *)source)[i] = i;
  char *plane;
  size_t pitch;
  OK(cudaMallocPitch(&plane, &pitch, 5, 4));
  OK(cudaMemcpy2D(plane, pitch, source, 5, 5, 4, cudaMemcpyHostToDevice));
  OK(cudaMemset2D(plane + pitch + 1, pitch, 99, 2, 2));
  OK(cudaMemcpy2D(result, 5, plane, pitch, 5, 4, cudaMemcpyDefault));
  EXPECT(pitch > 5 && result[0][1][0] == 5 && result[0][2][2] == 99 && result[0][2][3] == 13 && result[0][3][1] == 16);

  cudaPitchedPtr box;
  cudaExtent extent = make_cudaExtent(5, 4, 3);
  OK(cudaMalloc3D(&box, extent));
  OK(cudaMemset3D(box, 77, extent));
  cudaMemcpy3DParms up = {}, down = {};
  up.srcPtr = make_cudaPitchedPtr(source, 5, 5, 4), up.dstPtr = box, up.kind = cudaMemcpyHostToDevice;
  up.srcPos = make_cudaPos(1, 1, 1), up.dstPos = make_cudaPos(2, 0, 0), up.extent = make_cudaExtent(3, 2, 2);
  down.srcPtr = box, down.dstPtr = make_cudaPitchedPtr(result, 5, 5, 4);
  down.extent = extent, down.kind = cudaMemcpyDeviceToHost;
  OK(cudaMemcpy3D(&up));
  OK(cudaMemcpy3D(&down));
  EXPECT(result[0][0][2] == source[1][1][1] && result[1][1][4] == source[2][2][3] && result[2][0][2] == 77);
}

static void symbols() {
  int forty = 40, value;
  size_t size;
  OK(cudaMemcpyToSymbol(weights, &forty, sizeof forty, 3 * sizeof forty));
  shared_count *= 2;
  weigh<<<1, 1>>>();
  OK(cudaMemcpyFromSymbol(&value, total, sizeof value));
  OK(cudaGetSymbolSize(&size, weights));
  EXPECT(value == 46 && size == 16 && shared_count == 15);
  GIVES(cudaMemcpyToSymbol(weights, &forty, sizeof forty, 16), cudaErrorInvalidValue);
  GIVES(cudaMemcpyToSymbol(forty, &forty, sizeof forty), cudaErrorInvalidSymbol);
}

static void pools() {
  cudaMemPool_t pool;
  void *first, *second;
  uint64_t used, most;
  OK(cudaDeviceGetDefaultMemPool(&pool, 0));
  OK(cudaMallocAsync(&first, 1024, 0));
  OK(cudaMallocAsync(&second, 512, 0));
  OK(cudaFreeAsync(first, 0));
  OK(cudaMemPoolGetAttribute(pool, cudaMemPoolAttrUsedMemCurrent, &used));
  OK(cudaMemPoolGetAttribute(pool, cudaMemPoolAttrUsedMemHigh, &most));
  EXPECT(used == 512 && most == 1536);

  int sources[2] = {8, 9};
  void *to[] = {second, (int *)second + 2}, *from[] = {&sources[0], &sources[1]};
  size_t sizes[] = {4, 4}, index = 0;
#ifdef __HIP__
  OK(hipMemcpyBatchAsync(to, from, sizes, 2, nullptr, nullptr, 0, &index, hipStreamPerThread));
#else
  cudaMemcpyAttributes order = {cudaMemcpySrcAccessOrderStream};
  OK(cudaMemcpyBatchAsync(to, from, sizes, 2, &order, &index, 1, cudaStreamPerThread));
#endif
  EXPECT(fetch((int *)to[0]) == 8 && fetch((int *)to[1]) == 9);
}

static void mistakes() {
  int *values, host[8];
  GIVES(cudaMalloc(&values, size_t(1) << 50), cudaErrorMemoryAllocation);
  OK(cudaMallocAsync(&values, 4 * sizeof(int), 0));
  GIVES(cudaMemcpy(host, values, sizeof host, cudaMemcpyDeviceToHost), cudaErrorInvalidValue);
#ifndef __HIP__
  GIVES(cudaMemcpy(host, values, 4, cudaMemcpyHostToDevice), cudaErrorInvalidValue);
#endif
  GIVES(cudaMemcpy(nullptr, values, 4, cudaMemcpyDeviceToHost), cudaErrorInvalidValue);
  GIVES(cudaMemcpy(host, values, 4, cudaMemcpyKind(9)), cudaErrorInvalidMemcpyDirection);
  GIVES(cudaFree(values + 1), cudaErrorInvalidValue);
  OK(cudaFreeAsync(values, 0));
  GIVES(cudaFree(values), cudaErrorInvalidValue);
  GIVES(cudaGetLastError(), cudaErrorInvalidValue);
  OK(cudaGetLastError());
  add<<<1, 2048>>>(values, 0);
  GIVES(cudaPeekAtLastError(), cudaErrorInvalidConfiguration);
  EXPECT(!strcmp(cudaGetErrorName(cudaGetLastError()), NAME(cudaErrorInvalidConfiguration)));
}

int main() {
  mirrored();
  boxes();
  symbols();
  pools();
  mistakes();
  puts("ok");
}
