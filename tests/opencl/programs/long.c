// Runs that are too long to be stored whole. Each step changes one number in every page of 8 MiB.
#include "common.h"

#define PAGES 2048
#define PAGE_INTS 1024
#define BYTES (PAGES * PAGE_INTS * sizeof(int))

static const char *source =
    "kernel void advance(global uint *values, uint n) {\n"
    "  size_t i = get_global_id(0) * 1024;\n"
    "  values[i] = values[i] * 3 + n;\n"
    "}\n"
    "kernel void choose(global uint *places, uint far) {\n"
    "  size_t i = get_global_id(0);\n"
    "  places[i] = i == 5 ? far : i;\n"
    "}\n"
    "kernel void scatter(global uint *values, global uint *places) {\n"
    "  size_t place = places[get_global_id(0)];\n"
    "  values[place] = 1;\n"
    "}\n"
    "kernel void name_maker(global uint *values) {\n"
    "#ifdef __x86_64__\n"
    "  values[1] = 1;\n"
    "#endif\n"
    "}\n"
    "kernel void await(volatile global uint *flags) {\n"
    "  flags[1] = 1;\n"
    "  while (flags[0] == 0) {}\n"
    "  flags[2] = flags[0] + 1;\n"
    "}\n"
    "kernel void signal(volatile global uint *flags) { flags[0] = 7; }\n";

static cl_program program;
static cl_mem values;
static cl_kernel advance;

static void steps(cl_uint first, cl_uint count) {
  for (cl_uint n = first; n < first + count; n++) {
    OK(clSetKernelArg(advance, 1, sizeof n, &n));
    launch(advance, PAGES);
  }
}

// An upload, a fill and a copy between two runs of launches.
static void mixed(void) {
  cl_uint seed = 1000, pattern = 7;
  steps(0, 10);
  OK(clEnqueueWriteBuffer(queue, values, CL_TRUE, 0, sizeof seed, &seed, 0, NULL, NULL));
  OK(clEnqueueFillBuffer(queue, values, &pattern, sizeof pattern, 4096, 8, 0, NULL, NULL));
  OK(clEnqueueCopyBuffer(queue, values, values, 4096, 8, 8, 0, NULL, NULL));
  steps(10, 10);
}

static void fault(void) {
  cl_mem places = counting(8);
  cl_uint far = 1u << 31;
  cl_kernel choose = kernel_on(program, "choose", places);
  cl_kernel scatter = kernel_on(program, "scatter", values);
  OK(clSetKernelArg(choose, 1, sizeof far, &far));
  OK(clSetKernelArg(scatter, 1, sizeof places, &places));
  steps(0, 10);
  launch(choose, 8);
  steps(10, 10);
  size_t items = 8;
  clEnqueueNDRangeKernel(queue, scatter, 1, NULL, &items, NULL, 0, NULL, NULL); // FAULTS
  for (int i = 0; i < 1000; i++) clEnqueueNDRangeKernel(queue, advance, 1, NULL, &items, NULL, 0, NULL, NULL);
  printf("%d\n", clFinish(queue));
}

// The kernel and the host wait for each other, in memory that a device on the CPU uses in place.
static void handshake(void) {
  volatile cl_uint *flags = aligned_alloc(4096, 4096);
  flags[0] = flags[1] = flags[2] = 0;
  cl_kernel await = kernel_on(program, "await", clCreateBuffer(context, CL_MEM_USE_HOST_PTR, 4096, (void *)flags, NULL));
  steps(0, 10);
  launch(await, 1);
  OK(clFlush(queue));
  while (flags[1] == 0) {}
  flags[0] = 41;
  OK(clFinish(queue));
  printf("answer: %u\n", flags[2]);
  steps(10, 2);
  show("values", values, 1);
}

// A kernel waits for one that comes later, in another queue.
static void relay(void) {
  cl_mem flags = counting(3);
  steps(0, 10);
  OK(clFinish(queue));
  launch(kernel_on(program, "await", flags), 1);
  cl_command_queue first = queue;
  queue = clCreateCommandQueue(context, device, 0, NULL);
  launch(kernel_on(program, "signal", flags), 1);
  OK(clFinish(queue));
  OK(clFinish(first));
  show("flags", flags, 3);
}

// Enough small launches for the later ones to need no stop.
static void many(void) {
  size_t items = 4;
  steps(0, 10);
  for (cl_uint n = 0; n < 500; n++) {
    OK(clSetKernelArg(advance, 0, sizeof values, &values));
    OK(clSetKernelArg(advance, 1, sizeof n, &n));
    OK(clEnqueueNDRangeKernel(queue, advance, 1, NULL, &items, &items, 0, NULL, NULL));
  }
  size_t uneven = 3;
  printf("%d\n", clEnqueueNDRangeKernel(queue, advance, 1, NULL, &items, &uneven, 0, NULL, NULL));
  show("values", values, 1);
}

int main(int argc, char **argv) {
  start();
  program = built(from_source(source), "");
  values = clCreateBuffer(context, 0, BYTES, NULL, NULL);
  cl_uint zero = 0;
  OK(clEnqueueFillBuffer(queue, values, &zero, sizeof zero, 0, BYTES, 0, NULL, NULL));
  advance = kernel_on(program, "advance", values);
  if (!strcmp(argv[1], "fault")) return fault(), 0;
  if (!strcmp(argv[1], "handshake")) return handshake(), 0;
  if (!strcmp(argv[1], "relay")) return relay(), 0;
  if (!strcmp(argv[1], "many")) return many(), 0;
  mixed();
  if (!strcmp(argv[1], "unportable")) launch(kernel_on(program, "name_maker", values), 1);
  if (!strcmp(argv[1], "other")) steps(argc > 2 ? atoi(argv[2]) : 0, 1);
  OK(clFinish(queue));
  if (strcmp(argv[1], "unread")) show("values", values, 4);
}
