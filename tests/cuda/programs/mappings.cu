// The virtual memory API, as a growing allocator uses it. An argument names a wrong access to make.
#include <cstring>
#include <vector>
#include "check.h"

#ifdef __HIP__
#define API(name) hip##name
#define CONSTANT(hip, cuda) hip
using Address = char *;
using Handle = hipMemGenericAllocationHandle_t;
using Properties = hipMemAllocationProp;
using Access = hipMemAccessDesc;
#else
#include "driver.h"
#define API(name) DRIVER(cu##name)
#define CONSTANT(hip, cuda) cuda
using Address = CUdeviceptr;
using Handle = CUmemGenericAllocationHandle;
using Properties = CUmemAllocationProp;
using Access = CUmemAccessDesc;
#endif

__global__ void number(int *values, size_t stride) { values[threadIdx.x * stride] = threadIdx.x; }
__global__ void peek(int *values, int *out) { *out = *values; }

Properties properties;
size_t piece;

void map(Address at, Handle handle) {
  Access access = {properties.location, CONSTANT(hipMemAccessFlagsProtReadWrite, CU_MEM_ACCESS_FLAGS_PROT_READWRITE)};
  OK(API(MemMap)(at, piece, 0, handle, 0));
  OK(API(MemSetAccess)(at, piece, &access, 1));
}

int main(int count, char **argv) {
  int *out;
  size_t before, after, total;
  OK(cudaMalloc(&out, sizeof(int)));
  properties.type = CONSTANT(hipMemAllocationTypePinned, CU_MEM_ALLOCATION_TYPE_PINNED);
  properties.location.type = CONSTANT(hipMemLocationTypeDevice, CU_MEM_LOCATION_TYPE_DEVICE);
  OK(API(MemGetAllocationGranularity)(&piece, &properties, {}));

  Address base;
  Handle handles[3], retained;
  const size_t reserved = size_t{90} << 30;
  OK(API(MemAddressReserve)(CONSTANT((void **), ) &base, reserved, 0, 0, 0));
  OK(cudaMemGetInfo(&before, &total));
  GIVES(API(MemCreate)(&retained, (2 * total) / piece * piece, &properties, 0), 2);
  cudaGetLastError();
  for (int i = 0; i < 3; i++) {
    OK(API(MemCreate)(&handles[i], piece, &properties, 0));
    map(base + i * piece, handles[i]);
  }
  OK(cudaMemGetInfo(&after, &total));
  EXPECT(before - after >= 3 * piece);
  OK(API(MemRetainAllocationHandle)(&retained, (char *)base + piece + 5));
  EXPECT(retained == handles[1]);
  OK(API(MemRelease)(retained));

  // A fill, a kernel and copies each span the mappings.
  int *values = (int *)base;
  size_t words = piece / sizeof(int), stride = 3 * words / 24;
  OK(cudaMemset(values, 0xff, 3 * piece));
  number<<<1, 24>>>(values, stride);
  OK(cudaMemcpy(values + 2 * words - 2, values + words - 1, 4 * sizeof(int), cudaMemcpyDeviceToDevice));
  std::vector<int> host(3 * words);
  OK(cudaMemcpy(host.data(), values, 3 * piece, cudaMemcpyDeviceToHost));
  EXPECT(host[23 * stride] == 23 && host[words] == 8 && host[2 * words - 1] == 8 && host[2 * words] == -1);

  // Memory keeps its bytes when it moves.
  OK(API(MemUnmap)(base + piece, piece));
  if (count > 1) {
    int *wrong = values + words;
    if (strcmp(argv[1], "unmapped")) {
      OK(API(MemMap)(base + piece, piece, 0, handles[1], 0));
      GIVES(cudaMemcpy(out, wrong, sizeof(int), cudaMemcpyDefault), cudaErrorInvalidValue);
    }
    if (!strcmp(argv[1], "read-only")) {
      Access access = {properties.location, CONSTANT(hipMemAccessFlagsProtRead, CU_MEM_ACCESS_FLAGS_PROT_READ)};
      OK(API(MemSetAccess)(base + piece, piece, &access, 1));
      peek<<<1, 1>>>(wrong, out);
      EXPECT(fetch(out) == 8 && fetch(wrong) == 8);
      GIVES(cudaMemset(wrong - 1, 0, 2 * sizeof(int)), cudaErrorInvalidValue);
      peek<<<1, 32>>>(out, wrong);
    } else {
      peek<<<1, 1>>>(wrong, out);
    }
    GIVES(cudaDeviceSynchronize(), cudaErrorIllegalAddress);
    puts("ok");
    return 0;
  }
  map(base + 10 * piece, handles[1]);
  peek<<<1, 1>>>(values + 10 * words + stride, out);
  EXPECT(fetch(out) == 9);

  for (size_t place : {0, 2, 10}) OK(API(MemUnmap)(base + place * piece, piece));
  for (Handle handle : handles) OK(API(MemRelease)(handle));
  OK(API(MemAddressFree)(base, reserved));
  OK(cudaMemGetInfo(&after, &total));
  EXPECT(after + 2 * piece >= before);
  OK(cudaFree(out));
  puts("ok");
}
