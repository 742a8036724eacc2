// Invalid handles, sizes and options.
#include "common.h"

#define STATUS(call) printf("%d %s\n", call, #call)
#define CREATE(call) (call, printf("%d %s\n", error, #call))

int main(void) {
  start();
  int word[4];
  size_t four = 4, three = 3;
  cl_mem buffer = counting(64), sealed = clCreateBuffer(context, CL_MEM_HOST_NO_ACCESS, 16, NULL, NULL);
  cl_program program = from_source("kernel void k(global int *x, int y, local int *z) { x[0] = y; }");
  cl_event gate = clCreateUserEvent(context, NULL), none = NULL;

  STATUS(clGetPlatformIDs(0, NULL, NULL));
  STATUS(clGetDeviceInfo(NULL, CL_DEVICE_NAME, 0, NULL, &four));
  STATUS(clGetDeviceInfo(device, 1, sizeof word, word, NULL));
  STATUS(clGetDeviceInfo(device, CL_DEVICE_NAME, 1, word, NULL));
  CREATE(clCreateContext(NULL, 0, NULL, NULL, NULL, &error));
  CREATE(clCreateContextFromType(NULL, CL_DEVICE_TYPE_ACCELERATOR, NULL, NULL, &error));
  CREATE(clCreateCommandQueue(NULL, device, 0, &error));
  CREATE(clCreateCommandQueue(context, NULL, 0, &error));
  CREATE(clCreateBuffer(NULL, 0, 4, NULL, &error));
  CREATE(clCreateBuffer(context, 0, 0, NULL, &error));
  CREATE(clCreateBuffer(context, 0, (size_t)1 << 60, NULL, &error));
  CREATE(clCreateBuffer(context, CL_MEM_READ_ONLY | CL_MEM_WRITE_ONLY, 4, NULL, &error));
  CREATE(clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, 4, NULL, &error));
  CREATE(clCreateBuffer(context, 0, 4, word, &error));
  CREATE(clCreateSubBuffer(buffer, 0, CL_BUFFER_CREATE_TYPE_REGION, &(cl_buffer_region){4, 4}, &error));
  CREATE(clCreateSubBuffer(buffer, 0, CL_BUFFER_CREATE_TYPE_REGION, &(cl_buffer_region){128, 256}, &error));
  STATUS(clEnqueueReadBuffer(NULL, buffer, 1, 0, 4, word, 0, NULL, NULL));
  STATUS(clEnqueueReadBuffer(queue, NULL, 1, 0, 4, word, 0, NULL, NULL));
  STATUS(clEnqueueReadBuffer(queue, buffer, 1, 254, 4, word, 0, NULL, NULL));
  STATUS(clEnqueueReadBuffer(queue, buffer, 1, 0, 4, NULL, 0, NULL, NULL));
  STATUS(clEnqueueReadBuffer(queue, sealed, 1, 0, 4, word, 0, NULL, NULL));
  STATUS(clEnqueueReadBuffer(queue, buffer, 1, 0, 4, word, 1, NULL, NULL));
  STATUS(clEnqueueReadBuffer(queue, buffer, 1, 0, 4, word, 1, &none, NULL));
  STATUS(clEnqueueCopyBuffer(queue, buffer, buffer, 0, 4, 8, 0, NULL, NULL));
  STATUS(clEnqueueFillBuffer(queue, buffer, word, 3, 0, 6, 0, NULL, NULL));
  STATUS(clEnqueueUnmapMemObject(queue, buffer, word, 0, NULL, NULL));
  STATUS(clReleaseMemObject(NULL));
  STATUS(clWaitForEvents(0, NULL));
  STATUS(clSetUserEventStatus(gate, 1));
  STATUS(clSetUserEventStatus(gate, 0));
  STATUS(clSetUserEventStatus(gate, 0));
  STATUS(clGetEventProfilingInfo(gate, CL_PROFILING_COMMAND_END, 8, word, NULL));

  CREATE(clCreateProgramWithSource(context, 0, NULL, NULL, &error));
  CREATE(clCreateKernel(program, "k", &error));
  STATUS(clBuildProgram(NULL, 0, NULL, "", NULL, NULL));
  STATUS(clBuildProgram(program, 0, NULL, "-no-such-option", NULL, NULL));
  STATUS(clBuildProgram(from_source("kernel void k() { nonsense; }"), 0, NULL, "", NULL, NULL));
  STATUS(clBuildProgram(program, 0, NULL, "", NULL, NULL));
  CREATE(clCreateKernel(program, "absent", &error));
  cl_kernel kernel = kernel_on(program, "k", buffer);
  STATUS(clBuildProgram(program, 0, NULL, "", NULL, NULL));
  STATUS(clSetKernelArg(NULL, 0, 4, word));
  STATUS(clSetKernelArg(kernel, 3, 4, word));
  STATUS(clSetKernelArg(kernel, 0, 4, &buffer));
  STATUS(clSetKernelArg(kernel, 1, 8, word));
  STATUS(clSetKernelArg(kernel, 1, 4, NULL));
  STATUS(clSetKernelArg(kernel, 2, 4, word));
  STATUS(clSetKernelArg(kernel, 2, 0, NULL));
  STATUS(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &four, NULL, 0, NULL, NULL));
  STATUS(clSetKernelArg(kernel, 1, 4, &(int){1}) | clSetKernelArg(kernel, 2, 4, NULL));
  STATUS(clEnqueueNDRangeKernel(queue, kernel, 0, NULL, &four, NULL, 0, NULL, NULL));
  STATUS(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &four, &three, 0, NULL, NULL));
  STATUS(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &(size_t){1 << 20}, &(size_t){1 << 20}, 0, NULL, NULL));
  STATUS(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &four, NULL, 0, NULL, NULL));
  STATUS(clFinish(queue));
}
