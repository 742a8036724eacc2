// A signed overflow, whose answer an optimiser would change, in a short launch and in a long one.
#include "common.h"

static const char *source = SOURCE(kernel void wraps(global int *out, int most) {
  int count = 0;
  for (int i = 0; i < 64; i++) count += most + i < most;
  if (get_global_id(0) == 0) out[0] = count;
});

int main(void) {
  int most = 0x7ffffff0;
  start();
  cl_mem out = counting(1);
  cl_kernel kernel = kernel_on(built(from_source(source), ""), "wraps", out);
  OK(clSetKernelArg(kernel, 1, sizeof most, &most));
  for (size_t items = 1; items <= 1 << 14; items <<= 14) {
    launch(kernel, items);
    show("wrapped", out, 1);
  }
}
