// Prints the order in which work-groups and their warps reach an atomic counter.
#include "common.h"

int main(void) {
  start();
  const char *source = SOURCE(kernel void draw(global int *order) {
    if (get_local_id(0) % 32 == 0) order[1 + atomic_inc(order)] = get_global_id(0) / 32;
  });
  cl_mem order = counting(65);
  launch(kernel_on(built(from_source(source), ""), "draw", order), 64 * 32);
  show("order", order, 65);
}
