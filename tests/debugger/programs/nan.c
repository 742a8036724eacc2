/* The vendor's device makes a NaN, with other bits than the software device gives it. */
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <stdio.h>

static const char *source =
    "kernel void divide(global float *single, global double *wide) {\n"
    "  single[1] = single[0] / single[0];\n"
    "  wide[1] = wide[0] / wide[0];\n"
    "}\n";

int main(void) {
  cl_platform_id platform;
  cl_device_id device;
  float single[2] = {0};
  double wide[2] = {0};
  size_t threads = 1;
  clGetPlatformIDs(1, &platform, NULL);
  clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL);
  cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
  cl_command_queue queue = clCreateCommandQueue(context, device, 0, NULL);
  cl_program program = clCreateProgramWithSource(context, 1, &source, NULL, NULL);
  clBuildProgram(program, 1, &device, "", NULL, NULL);
  cl_kernel kernel = clCreateKernel(program, "divide", NULL);
  cl_mem singles = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, sizeof single, single, NULL);
  cl_mem wides = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, sizeof wide, wide, NULL);
  clSetKernelArg(kernel, 0, sizeof singles, &singles);
  clSetKernelArg(kernel, 1, sizeof wides, &wides);
  clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &threads, NULL, 0, NULL, NULL);
  clEnqueueReadBuffer(queue, singles, CL_TRUE, 0, sizeof single, single, 0, NULL, NULL);
  clEnqueueReadBuffer(queue, wides, CL_TRUE, 0, sizeof wide, wide, 0, NULL, NULL);
  printf("%g %g\n", single[1], wide[1]);  // print
}
