// A launch whose atomics may come in any order, after so much has changed that it is not stored. Nothing reads its result.
#include "common.h"

static const char *source = SOURCE(
  kernel void clear(global int *out) { out[get_global_id(0)] = 0; }
  kernel void draw(global int *out) { if (get_global_id(0) == 0) out[1] = atomic_inc(out); });

int main(void) {
  const size_t bytes = 260 << 20;
  start();
  cl_program program = built(from_source(source), "");
  cl_mem out = counting(4), ballast = clCreateBuffer(context, 0, bytes, NULL, NULL);
  OK(clEnqueueFillBuffer(queue, ballast, &(int){1}, sizeof(int), 0, bytes, 0, NULL, NULL));
  launch(kernel_on(program, "clear", out), 4);
  launch(kernel_on(program, "draw", out), 4);
  OK(clFinish(queue));
}
