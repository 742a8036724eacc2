// A kernel with local memory of its own and from two arguments. `save FILE` keeps its binary, and `load FILE` runs that.
#include "common.h"

static const char *source =
    "kernel void mingle(global int *out, local int *first, local long *second, int factor) {\n"
    "  local int own[256];\n"
    "  local int *inner = own + 4;\n"
    "  int t = get_local_id(0);\n"
    "  own[t] = t, first[t] = first[256 + t] = 1000 + t, second[t] = factor * t;\n"
    "  barrier(CLK_LOCAL_MEM_FENCE);\n"
    "  out[t] = own[255 - t] + first[511 - t] + second[255 - t] + *inner;\n"
    "}\n";

static unsigned char binary[1 << 22], *start_of_binary = binary;

int main(int argc, char **argv) {
  start();
  cl_program program = from_source(source);
  size_t size, items = 256;
  if (argc > 2 && !strcmp(argv[1], "load")) {
    size = fread(binary, 1, sizeof binary, fopen(argv[2], "rb"));
    program = clCreateProgramWithBinary(context, 1, &device, &size, (const unsigned char **)&start_of_binary, NULL, &error);
    OK(error);
  }
  cl_mem out = counting(256);
  cl_kernel kernel = kernel_on(built(program, ""), "mingle", out);
  OK(clSetKernelArg(kernel, 1, 512 * sizeof(cl_int), NULL));
  OK(clSetKernelArg(kernel, 2, 256 * sizeof(cl_long), NULL));
  OK(clSetKernelArg(kernel, 3, sizeof(cl_int), &(cl_int){7}));
  OK(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &items, &items, 0, NULL, NULL));
  show("out", out, 256);
  if (argc > 2 && !strcmp(argv[1], "save")) {
    OK(clGetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof size, &size, NULL));
    OK(clGetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof start_of_binary, &start_of_binary, NULL));
    fwrite(binary, 1, size, fopen(argv[2], "wb"));
  }
}
