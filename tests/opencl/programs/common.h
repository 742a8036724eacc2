// What the programs share. Each prints its results, and the tests compare those with a run on PoCL alone.
#define CL_TARGET_OPENCL_VERSION 300
#define CL_USE_DEPRECATED_OPENCL_1_2_APIS
#include <CL/cl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define OK(call) do { cl_int e = (call); if (e) { printf("line %d: error %d\n", __LINE__, e); exit(1); } } while (0)
#define SOURCE(...) #__VA_ARGS__

static cl_device_id device;
static cl_context context;
static cl_command_queue queue;
static cl_int error;

static void start(void) {
  cl_platform_id platform;
  OK(clGetPlatformIDs(1, &platform, NULL));
  OK(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL));
  context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
  queue = clCreateCommandQueue(context, device, CL_QUEUE_PROFILING_ENABLE, NULL);
}

static cl_program from_source(const char *source) { return clCreateProgramWithSource(context, 1, &source, NULL, NULL); }

static cl_program built(cl_program program, const char *options) {
  char log[8192] = "";
  if (clBuildProgram(program, 0, NULL, options, NULL, NULL) == CL_SUCCESS) return program;
  clGetProgramBuildInfo(program, device, CL_PROGRAM_BUILD_LOG, sizeof log, log, NULL);
  puts(log);
  exit(1);
}

// The kernel, with `buffer` as its first argument.
static cl_kernel kernel_on(cl_program program, const char *name, cl_mem buffer) {
  cl_kernel kernel = clCreateKernel(program, name, &error);
  OK(error);
  OK(clSetKernelArg(kernel, 0, sizeof buffer, &buffer));
  return kernel;
}

static void launch(cl_kernel kernel, size_t items) {
  OK(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &items, NULL, 0, NULL, NULL));
}

static cl_mem counting(int count) {
  int values[256];
  for (int i = 0; i < count; i++) values[i] = i;
  return clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, count * sizeof(int), values, NULL);
}

static void show(const char *label, cl_mem buffer, int count) {
  int values[256];
  OK(clEnqueueReadBuffer(queue, buffer, CL_TRUE, 0, count * sizeof(int), values, 0, NULL, NULL));
  printf("%s:", label);
  for (int i = 0; i < count; i++) printf(" %d", values[i]);
  puts("");
}
