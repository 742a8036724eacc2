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
  kernel void unawaited_copy(global int *values, global int *fresh) {
    local int tile[60];
    event_t copy = async_work_group_copy(tile, values, 60, 0);
    if (FIXED) wait_group_events(1, &copy);
    fresh[get_global_id(0)] = tile[59 - get_global_id(0) % 60];
  }
  kernel void barrier_for_wait(global int *values, global int *fresh) {
    local char tile[60];
    event_t copy = async_work_group_strided_copy(tile, (global char *)values, 60, 4, 0);
    if (FIXED) wait_group_events(1, &copy);
    barrier(CLK_LOCAL_MEM_FENCE);
    fresh[get_global_id(0)] = tile[59 - get_global_id(0) % 60];
  }
  kernel void early_reuse(global int *values, global int *fresh) {
    local int tile[64];
    for (int round = 0; round < 2; round++) {
      tile[get_local_id(0)] = round;
      barrier(CLK_LOCAL_MEM_FENCE);
      event_t copy = async_work_group_copy(values + 30 * round, tile, 30, 0);
      if (FIXED || round) wait_group_events(1, &copy);
      barrier(CLK_LOCAL_MEM_FENCE);
    }
  }
  kernel void half_overflow(global int *values, global float *fresh) {
    size_t i = get_global_id(0);
    global half *halves = (global half *)(fresh + 64);
    vstore_half(values[i % 60] * (FIXED ? 1.0f : 2000.0f), i, halves);
    fresh[i] = vload_half(i, halves) * values[0];
  }
  kernel void lockstep(global int *values, global int *fresh) {
    volatile local int part[64];
    size_t i = get_local_id(0);
    part[i] = i;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int step = 16; step; step /= 2) {
      if (i < step) part[i] += part[i + step];
      if (FIXED) barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (i == 0) *fresh = part[0];
  }
  kernel void swapped_sum(global int *values, global int *fresh) {
    float term = FIXED ? 2 : 1.0f / (3 + get_global_id(0));
    for (int seen, old = 0; seen = old, old = atomic_cmpxchg(values, seen, as_int(as_float(seen) + term)), old != seen;) {}
  }
  kernel void leak(global int *values, global int *fresh) { fresh[get_global_id(0)] = 1; }
  kernel void sub_buffer(global int *values, global int *fresh) { fresh[get_global_id(0) + (FIXED ? 0 : 1)] = 1; }
  kernel void early_read(global int *values, global int *fresh) { fresh[get_global_id(0)] = 1; }
  kernel void out_of_order(global int *values, global int *fresh) { fresh[get_global_id(0)] = 1; }
  kernel void two_queues(global int *values, global int *fresh) { fresh[get_global_id(0)] = 1; }
);

int main(int count, char **argv) {
  start();
  cl_mem fresh = clCreateBuffer(context, 0, 1024, NULL, NULL);
  cl_mem values = counting(60);
  cl_kernel kernel = kernel_on(built(from_source(source), argv[2]), argv[1], values);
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
  if (!strcmp(argv[1], "leak")) OK(clReleaseMemObject(values));
  if (!strcmp(argv[1], "leak") && !is_faulty) OK(clReleaseMemObject(fresh));
}
