// Runs the kernel that its first argument names. Each has one fault, unless the second argument is -DFIXED=1.
#include "common.h"

static const char *source = SOURCE(
  kernel void overrun(global int *values, global int *fresh) {
    size_t i = get_global_id(0);
    if (i < (FIXED ? 60 : 61)) values[i] += 1;
  }
  kernel void missing_barrier(global int *values, global int *fresh) {
    local int tile[64];
    size_t i = get_local_id(0);
    tile[i] = i;
    if (FIXED) barrier(CLK_LOCAL_MEM_FENCE);
    fresh[i] = tile[63 - i];
  }
  kernel void lost_update(global int *values, global int *fresh) {
    if (FIXED) atomic_add(values, get_global_id(0)); else values[0] += get_global_id(0);
  }
  kernel void uncleared(global int *values, global int *fresh) {
    size_t i = get_global_id(0);
    if (i < 60) values[i] += FIXED ? 1 : 3 * fresh[i];
  }
  kernel void overflow(global int *values, global float *fresh) {
    size_t i = get_global_id(0);
    float weight = exp(2.0f * (values[i % 60] - (FIXED ? 59 : 0)));
    fresh[i] = weight / (weight + 1);
  }
  kernel void neighbour(global int *values, global int *fresh) { fresh[get_global_id(0) + (FIXED ? 0 : 1 << 15)] = 1; }
  kernel void local_neighbour(global int *values, global int *fresh, local int *tile, local int *next) {
    size_t i = get_local_id(0);
    tile[i + (FIXED ? 0 : 1)] = i;
    barrier(CLK_LOCAL_MEM_FENCE);
    next[i] = i;
  }
  kernel void negative_log(global int *values, global float *fresh) {
    fresh[get_global_id(0)] = log(values[1] - (FIXED ? 0.0f : 2.0f));
  }
  kernel void sub_buffer(global int *values, global int *fresh) { fresh[get_global_id(0) + (FIXED ? 0 : 1)] = 1; }
  kernel void early_read(global int *values, global int *fresh) { fresh[get_global_id(0)] = 1; }
  kernel void out_of_order(global int *values, global int *fresh) { fresh[get_global_id(0)] = 1; }
  kernel void two_queues(global int *values, global int *fresh) { fresh[get_global_id(0)] = 1; }
);

int main(int count, char **argv) {
  start();
  cl_mem fresh = clCreateBuffer(context, 0, 1024, NULL, NULL);
  cl_kernel kernel = kernel_on(built(from_source(source), argv[2]), argv[1], counting(60));
  cl_buffer_region part = {512, 256};
  if (!strcmp(argv[1], "sub_buffer")) fresh = clCreateSubBuffer(fresh, 0, CL_BUFFER_CREATE_TYPE_REGION, &part, NULL);
  size_t items = 64;
  int is_faulty = !strcmp(argv[2], "-DFIXED=0");
  if (!strcmp(argv[1], "out_of_order") && is_faulty)
    queue = clCreateCommandQueue(context, device, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, NULL);
  OK(clSetKernelArg(kernel, 1, sizeof fresh, &fresh));
  for (int i = 2; i < 4 && !strcmp(argv[1], "local_neighbour"); i++) OK(clSetKernelArg(kernel, i, 256, NULL));
  OK(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &items, &items, 0, NULL, NULL));
  if (!strcmp(argv[1], "two_queues") && is_faulty) queue = clCreateCommandQueue(context, device, 0, NULL);
  int first;
  clEnqueueReadBuffer(queue, fresh, strcmp(argv[1], "early_read") || !is_faulty, 0, sizeof first, &first, 0, NULL, NULL);
  if (!strcmp(argv[1], "early_read")) printf("%d\n", first);
}
