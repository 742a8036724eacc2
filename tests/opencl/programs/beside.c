// What the host and the device do side by side, once the device is no longer waited for.
#include "common.h"

#include <signal.h>
#include <unistd.h>

static cl_program program;
static cl_uint *shared;

static const char *source = SOURCE(
  kernel void set(global uint *values) { values[0] = 1; }
  kernel void bump(global uint *values) { values[0] += 1; }
  kernel void stray(global uint *values) { values[values[0] + (1ul << 31)] = 1; }
  kernel void locate(global uint *values) { local uint somewhere; values[1] = (uint)((size_t)&somewhere >> 8) | 1; }
  kernel void await(global uint *answer, volatile global uint *flag) { while (flag[0] == 0) {} answer[0] = 42; }
  kernel void raise_flag(volatile global uint *flag) { flag[0] = 7; }
);

// Changes more than a trace stores.
static void spend_budget(void) {
  cl_mem buffer = clCreateBuffer(context, 0, 8 << 20, NULL, NULL);
  for (cl_uint value = 1; value < 6; value++)
    OK(clEnqueueFillBuffer(queue, buffer, &value, sizeof value, 0, 8 << 20, 0, NULL, NULL));
  OK(clFinish(queue));
}

static cl_mem over_shared(void) { return clCreateBuffer(context, CL_MEM_USE_HOST_PTR, 4096, shared, NULL); }

static void start_waiting(cl_mem answer, cl_mem flag) {
  cl_kernel kernel = kernel_on(program, "await", answer);
  OK(clSetKernelArg(kernel, 1, sizeof flag, &flag));
  launch(kernel, 1);
}

// From a queue that was made long after the first.
static void raise_flag(cl_mem flag) {
  cl_command_queue first = queue;
  OK(clFlush(first));
  for (int i = 0; i < 64; i++) queue = clCreateCommandQueue(context, device, 0, NULL);
  launch(kernel_on(program, "raise_flag", flag), 1);
  OK(clFinish(queue));
  queue = first;
}

// The kernel puts back what the page held before the host cleared it.
static void converge(void) {
  cl_mem flag = over_shared();
  cl_kernel set = kernel_on(program, "set", flag);
  for (int i = 0; i < 4; i++) {
    shared[0] = 0;
    launch(set, 1);
    OK(clFinish(queue));
    printf("%u ", shared[0]);
  }
}

static void copy_behind_a_slow_kernel(void) {
  cl_mem answer = over_shared(), flag = counting(4), copy = counting(4);
  start_waiting(answer, flag);
  OK(clEnqueueCopyBuffer(queue, answer, copy, 0, 0, 4, 0, NULL, NULL));
  raise_flag(flag);
  show("copy", copy, 1);
}

static void fault_before_a_launch_that_is_waited_for(void) {
  cl_kernel set = kernel_on(program, "set", over_shared());
  size_t one = 1;
  launch(kernel_on(program, "stray", counting(8)), 1);
  clEnqueueNDRangeKernel(queue, set, 1, NULL, &one, NULL, 0, NULL, NULL);
  printf("%d\n", clFinish(queue));
}

static void give_up(int number) { _exit(write(1, "timeout\n", 8) != 8); }

static void hang(void) {
  start_waiting(counting(4), counting(4));
  signal(SIGALRM, give_up);
  alarm(3);
  clFinish(queue);
}

// The first launch gives another result on the software device.
static void unportable(cl_mem values) {
  launch(kernel_on(program, "locate", values), 1);
  for (int i = 0; i < 2; i++) launch(kernel_on(program, "bump", values), 1);
  OK(clFinish(queue));
}

static void upload_secret_in_halves(void) {
  cl_mem values = counting(16);
  const char *token = getenv("API_TOKEN");
  OK(clEnqueueWriteBuffer(queue, values, CL_TRUE, 8, 12, token, 0, NULL, NULL));
  OK(clEnqueueWriteBuffer(queue, values, CL_TRUE, 20, 12, token + 12, 0, NULL, NULL));
}

// The upload lets the device reach so much more memory that the budget ends.
static void upload_a_pointer(void) {
  struct { void *pointer; cl_uint number; } table = {aligned_alloc(4096, 260 << 20), 77};
  clCreateBuffer(context, CL_MEM_USE_HOST_PTR, 260 << 20, table.pointer, NULL);
  cl_mem values = counting(8);
  OK(clEnqueueWriteBuffer(queue, values, CL_TRUE, 8, 12, &table, 0, NULL, NULL));
  launch(kernel_on(program, "bump", values), 1);
  show("values", values, 5);
}

#define CASE(name) if (!strcmp(argv[1], name))

int main(int argc, char **argv) {
  start();
  program = built(from_source(source), "");
  shared = memset(aligned_alloc(4096, 4096), 0, 4096);
  CASE("pointer") return upload_a_pointer(), 0;
  spend_budget();
  CASE("converge") converge();
  CASE("copy") copy_behind_a_slow_kernel();
  CASE("fault") fault_before_a_launch_that_is_waited_for();
  CASE("hang") hang();
  CASE("secret") upload_secret_in_halves();
  CASE("shared") unportable(over_shared());
  CASE("unportable") {
    cl_mem values = counting(8);
    unportable(values);
    show("values", values, 2);
  }
}
