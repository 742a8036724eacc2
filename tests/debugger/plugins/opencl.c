// The conformance program, for OpenCL. Run with an argument, it faults.
#include "../../opencl/programs/common.h"

#define TEXT(x) #x
#define LINE(x) TEXT(x)

static const char *source = "#line " LINE(__LINE__) " \"" __FILE__ "\"\n\n"
                            "kernel void scale(global const int *in, global int *out) {\n"
                            "  local int tile[32];\n"
                            "  int i = get_global_id(0), own = get_local_id(0);\n"
                            "  tile[own] = in[i] * 3;\n"  // stage
                            "  int mine = tile[own] + 1;\n"  // fetch
                            "  out[i] = mine;\n"  // store
                            "}\n";

int main(int count, char **arguments) {
  int values[64];
  size_t all = 64, group = 32;
  start();
  for (int i = 0; i < 64; i++) values[i] = i;
  cl_mem in = clCreateBuffer(context, 0, sizeof values, NULL, NULL), none = NULL;
  cl_mem out = clCreateBuffer(context, 0, sizeof values, NULL, NULL);
  clEnqueueWriteBuffer(queue, in, CL_TRUE, 0, sizeof values, values, 0, NULL, NULL);
  cl_kernel kernel = kernel_on(built(from_source(source), "-g -cl-opt-disable"), "scale", in);
  clSetKernelArg(kernel, 1, sizeof out, count > 1 ? &none : &out);
  clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &all, &group, 0, NULL, NULL);  // launch
  clEnqueueReadBuffer(queue, out, CL_TRUE, 0, sizeof values, values, 0, NULL, NULL);
  printf("%d %d\n", values[0], values[37]);  // print
}
