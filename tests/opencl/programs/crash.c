// One work-item writes far outside its buffer.
#include "common.h"

int main(void) {
  start();
  const char *source = "kernel void stray(global int *values) {\n"
                       "  size_t i = get_global_id(0);\n"
                       "  values[i == 5 ? 1ul << 32 : i] = 1;\n"
                       "}\n";
  launch(kernel_on(built(from_source(source), ""), "stray", counting(8)), 8);
  printf("%d\n", clFinish(queue));
}
