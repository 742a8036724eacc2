// Runs the OpenCL kernel in kernels/halve.cl.
#include "../../opencl/programs/common.h"

int main(void) {
  static char source[1024];
  size_t all = 8;
  fread(source, 1, sizeof source - 1, fopen("kernels/halve.cl", "r"));
  start();
  cl_mem out = clCreateBuffer(context, 0, all * sizeof(float), NULL, NULL);
  clEnqueueNDRangeKernel(queue, kernel_on(built(from_source(source), ""), "halve", out), 1, NULL, &all, NULL, 0, NULL, NULL);
  return clFinish(queue);
}
