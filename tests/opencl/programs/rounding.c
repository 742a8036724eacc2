// Functions that OpenCL lets each device round in its own way. With an argument, a last launch overruns,
// and nothing waits for it.
#include "common.h"

static const char *source = SOURCE(
  kernel void wave(global float *out) {
    float x = get_global_id(0) * 0.37f;
    out[get_global_id(0)] = native_sin(x) * exp(x / 50) + pow(x, 0.3f);
  });

int main(int count, char **argv) {
  start();
  cl_kernel kernel = kernel_on(built(from_source(source), ""), "wave", counting(256));
  launch(kernel, 256);
  OK(clFinish(queue));
  if (count > 1) launch(kernel, 257);
}
