// What HIP has that CUDA lacks, or has in another form. The argument names a module.
#include <cstring>
#include "check.h"

__managed__ int visits = 2;

__global__ void __launch_bounds__(128) visit(int *out) {
  __shared__ int cells[100];
  cells[threadIdx.x] = ++visits;
  *out = cells[*out];
}

static void devices() {
  hipDeviceProp_t device;
  hipFuncAttributes function;
  int value, grid, block;
  OK(hipGetDeviceProperties(&device, 0));
  OK(hipDeviceGetAttribute(&value, hipDeviceAttributeMultiprocessorCount, 0));
  EXPECT(device.warpSize == 64 && device.multiProcessorCount == value && device.arch.hasDoubles);
  EXPECT(!strncmp(device.gcnArchName, HIP_VERSION_MAJOR == 5 ? "gfx90a" : "gfx942", 6));
  OK(hipDeviceGetAttribute(&value, hipDeviceAttributeImageSupport, 0));
  EXPECT(value == (HIP_VERSION_MAJOR == 5));
  OK(hipRuntimeGetVersion(&value));
  EXPECT(value / 10000000 == HIP_VERSION_MAJOR);
  OK(hipFuncGetAttributes(&function, (void *)visit));
  EXPECT(function.maxThreadsPerBlock == 128 && function.sharedSizeBytes == 400);
  OK(hipOccupancyMaxPotentialBlockSize(&grid, &block, visit, 0, 0));
  EXPECT(block == 128 && grid > 0);

  // Before release 7, a call that succeeds clears the last error.
  GIVES(hipSetDevice(9), hipErrorInvalidDevice);
  OK(hipSetDevice(0));
  GIVES(hipGetLastError(), HIP_VERSION_MAJOR < 7 ? hipSuccess : hipErrorInvalidDevice);
  EXPECT(!strcmp(hipGetErrorName(hipErrorMemoryAllocation), "hipErrorOutOfMemory"));
}

static void memory(int *values) {
  int *pinned, host[2][2] = {};
  hipPointerAttribute_t is;
  OK(hipHostMalloc(&pinned, 4 * sizeof(int), hipHostMallocCoherent));
  OK(hipPointerGetAttributes(&is, pinned));
  EXPECT(*(int *)&is == hipMemoryTypeHost && is.hostPointer == pinned && is.allocationFlags == hipHostMallocCoherent);
  for (int i = 0; i < 4; i++) pinned[i] = i;
  // The pointers decide the direction.
  OK(hipMemcpyWithStream(values, pinned, 4 * sizeof(int), hipMemcpyDeviceToHost, 0));
  OK(hipFree(pinned));

  HIP_MEMCPY3D copy = {};
  copy.srcMemoryType = hipMemoryTypeDevice, copy.srcDevice = values, copy.srcPitch = 8, copy.srcHeight = 2, copy.srcXInBytes = 4;
  copy.dstMemoryType = hipMemoryTypeHost, copy.dstHost = host, copy.dstPitch = 8, copy.dstHeight = 2;
  copy.WidthInBytes = 4, copy.Height = 2, copy.Depth = 1;
  OK(hipDrvMemcpy3D(&copy));
  EXPECT(host[0][0] == 1 && host[1][0] == 3 && host[1][1] == 0);
#if HIP_VERSION_MAJOR > 5
  hipGraph_t graph;
  hipGraphNode_t node;
  HIP_MEMCPY3D told;
  OK(hipGraphCreate(&graph, 0));
  OK(hipDrvGraphAddMemcpyNode(&node, graph, nullptr, 0, &copy, nullptr));
  OK(hipDrvGraphMemcpyNodeGetParams(node, &told));
  host[1][0] = 0;
  OK(hipDrvMemcpy3D(&told));
  EXPECT(told.WidthInBytes == 4 && told.Height == 2 && host[1][0] == 3);
#endif
}

static void launches(int *values, const char *path) {
  hipEvent_t start, stop;
  float milliseconds = 0;
  void *arguments[] = {&values};
  OK(hipEventCreateWithFlags(&start, hipEventReleaseToSystem));
  OK(hipEventCreate(&stop));
  visits *= 10;
  OK(hipExtLaunchKernel((void *)visit, 1, 1, arguments, 0, 0, start, stop, 0));
  OK(hipEventSynchronize(stop));
  OK(hipEventElapsedTime(&milliseconds, start, stop));
  EXPECT(visits == 21 && fetch(values) == 21 && milliseconds > 0);

  hipModule_t module;
  hipFunction_t scale;
  hipDeviceptr_t step;
  struct { char factor; int *values; } packed = {7, values};
  size_t size = sizeof packed, step_size;
  void *options[] = {HIP_LAUNCH_PARAM_BUFFER_POINTER, &packed, HIP_LAUNCH_PARAM_BUFFER_SIZE, &size, HIP_LAUNCH_PARAM_END};
  GIVES(hipModuleLoadData(&module, "this is no code object of any kind"), hipErrorInvalidImage);
  OK(hipModuleLoad(&module, path));
  GIVES(hipModuleGetFunction(&scale, module, "absent"), hipErrorNotFound);
  OK(hipModuleGetFunction(&scale, module, "scale"));
  OK(hipModuleGetGlobal(&step, &step_size, module, "step"));
  EXPECT(step_size == 4 && fetch((int *)step) == 3);
  OK(hipMemsetD32(step, 6, 1));
  OK(hipModuleLaunchKernel(scale, 2, 1, 1, 2, 1, 1, 0, 0, nullptr, options));
  EXPECT(fetch(values + 3) == 42);
  OK(hipModuleUnload(module));
}

int main(int, char **argv) {
  int *values;
  OK(hipExtMallocWithFlags((void **)&values, 4 * sizeof(int), hipDeviceMallocFinegrained));
  devices();
  memory(values);
  launches(values, argv[1]);
  puts("ok");
}
