// Buffers, maps, programs, arguments, events and shared virtual memory.
#include "common.h"

static const char *KERNELS = SOURCE(
  typedef struct { char tag; float4 scale; } Settings;
  typedef struct Node { global struct Node *next; int value; } Node;
  kernel void add(global int *values) { values[get_global_id(0)] += AMOUNT; }
  kernel void place(global int *out) {
    out[(get_global_id(1) - 1) * 4 + get_global_id(0) - 10] =
        get_global_id(0) * 1000 + get_group_id(1) * 100 + get_work_dim() * 10 + get_global_offset(1);
  }
  __attribute__((reqd_work_group_size(4, 1, 1)))
  kernel void mix_all(global int *out, local int *lent, constant int *table, Settings settings, float3 v, short s) {
    local int own[4];
    int t = get_local_id(0);
    own[t] = table[t], lent[t] = 10 * t;
    barrier(CLK_LOCAL_MEM_FENCE);
    out[t] = own[3 - t] + lent[(t + 1) % 4] + settings.tag * settings.scale.w + v.z + s;
  }
  kernel void math(global int *out) {
    float x = out[get_global_id(0)] + 0.5f;
    out[get_global_id(0)] = rint(10 * (sqrt(x) + log(x) + sinpi(x) + exp(x) + pow(x, 1.5f) + rsqrt(x)));
  }
  kernel void walk(global Node *node) { for (; node; node = node->next) node->value *= 2; }
  kernel void greet(global int *values) { printf("%d %s %.1f %v2hld %.1v4hlf\n", values[1], "text", 2.5f, (int2)(3, 4), (float4)(0.5f)); }
);

static cl_program program;
static volatile int called;

static void CL_CALLBACK on_event(cl_event event, cl_int status, void *data) { called += 1 + status; }
static void CL_CALLBACK on_release(cl_mem memory, void *data) { called += 10; }

static void buffers(void) {
  cl_mem whole = counting(64), other = counting(16);
  cl_buffer_region region = {128, 16};
  launch(kernel_on(program, "add", clCreateSubBuffer(whole, 0, CL_BUFFER_CREATE_TYPE_REGION, &region, NULL)), 4);
  size_t from[3] = {4, 7, 0}, to[3] = {8, 1, 0}, size[3] = {8, 2, 1};
  int pattern[2] = {-1, -2}, host[4][4] = {0};
  OK(clEnqueueCopyBufferRect(queue, whole, other, from, to, size, 16, 0, 16, 0, 0, NULL, NULL));
  OK(clEnqueueFillBuffer(queue, other, pattern, 8, 48, 16, 0, NULL, NULL));
  OK(clEnqueueCopyBuffer(queue, whole, other, 124, 0, 8, 0, NULL, NULL));
  OK(clEnqueueReadBufferRect(queue, whole, CL_TRUE, from, to, size, 16, 0, 16, 0, host, 0, NULL, NULL));
  OK(clEnqueueWriteBufferRect(queue, other, CL_TRUE, (size_t[]){0, 1, 0}, to, size, 16, 0, 16, 0, host, 0, NULL, NULL));
  int *map = clEnqueueMapBuffer(queue, other, CL_TRUE, CL_MAP_READ | CL_MAP_WRITE, 8, 8, 0, NULL, NULL, NULL);
  map[0] += map[1] * 1000;
  OK(clEnqueueUnmapMemObject(queue, other, map, 0, NULL, NULL));
  show("buffers", other, 16);

  static _Alignas(128) int own[40];
  for (int skew = 0; skew < 2; skew++) {
    cl_mem lent = clCreateBuffer(context, CL_MEM_USE_HOST_PTR, 16, own + 32 + skew, NULL);
    launch(kernel_on(program, "add", lent), 1);
    map = clEnqueueMapBuffer(queue, lent, CL_TRUE, CL_MAP_READ, 0, 16, 0, NULL, NULL, NULL);
    printf("host pointer: %d %d\n", map == own + 32 + skew, map[0]);
    OK(clEnqueueUnmapMemObject(queue, lent, map, 0, NULL, NULL));
    OK(clReleaseMemObject(lent));
  }
}

static void kernels(void) {
  cl_mem out = counting(8), table = counting(4);
  launch(kernel_on(program, "math", out), 4);
  show("math", out, 4);
  OK(clEnqueueNDRangeKernel(queue, kernel_on(program, "place", out), 2, (size_t[]){10, 1}, (size_t[]){4, 2}, (size_t[]){2, 1}, 0, NULL, NULL));
  show("ids", out, 8);

  struct { cl_char tag; cl_float4 scale; } settings = {2, {{0, 0, 0, 50}}};
  cl_kernel kernel = kernel_on(program, "mix_all", out);
  OK(clSetKernelArg(kernel, 1, 16, NULL));
  OK(clSetKernelArg(kernel, 2, sizeof table, &table));
  OK(clSetKernelArg(kernel, 3, sizeof settings, &settings));
  OK(clSetKernelArg(kernel, 4, sizeof(cl_float3), &(cl_float3){{0, 0, 2000}}));
  OK(clSetKernelArg(kernel, 5, sizeof(short), &(short){-1000}));
  OK(clEnqueueNDRangeKernel(queue, clCloneKernel(kernel, NULL), 1, NULL, (size_t[]){4}, (size_t[]){4}, 0, NULL, NULL));
  show("arguments", out, 4);
  for (int i = 0; i < 5; i++) {
    char name[32], type[32];
    cl_uint space;
    OK(clGetKernelArgInfo(kernel, i, CL_KERNEL_ARG_NAME, sizeof name, name, NULL));
    OK(clGetKernelArgInfo(kernel, i, CL_KERNEL_ARG_TYPE_NAME, sizeof type, type, NULL));
    OK(clGetKernelArgInfo(kernel, i, CL_KERNEL_ARG_ADDRESS_QUALIFIER, sizeof space, &space, NULL));
    printf("%x %s %s\n", space, type, name);
  }
  fflush(stdout);
  launch(kernel_on(program, "greet", table), 1);
  OK(clFinish(queue));
}

static void programs(void) {
  size_t size;
  cl_mem values = counting(2);
  OK(clGetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof size, &size, NULL));
  const unsigned char *binary = malloc(size);
  OK(clGetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof binary, &binary, NULL));
  launch(kernel_on(built(clCreateProgramWithBinary(context, 1, &device, &size, &binary, NULL, NULL), ""), "add", values), 2);

  const char *name = "triple.h";
  cl_program header = from_source("int triple(int x);"), parts[] = {
      from_source("#include \"triple.h\"\nkernel void apply(global int *x) { x[get_global_id(0)] = triple(x[get_global_id(0)]); }"),
      from_source("int triple(int x) { return 3 * x; }")};
  for (int i = 0; i < 2; i++) OK(clCompileProgram(parts[i], 0, NULL, "", 1, &header, &name, NULL, NULL));
  launch(kernel_on(clLinkProgram(context, 0, NULL, "", 2, parts, NULL, NULL, NULL), "apply", values), 2);
  show("programs", values, 2);
}

static void events(void) {
  cl_command_queue loose = clCreateCommandQueue(context, device, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, NULL);
  cl_event gate = clCreateUserEvent(context, NULL), held, free_to_run, last;
  cl_mem values = counting(2);
  cl_int status, seven = 7;
  cl_ulong began, ended;
  OK(clEnqueueTask(loose, kernel_on(program, "add", values), 1, &gate, &held));
  OK(clSetEventCallback(held, CL_COMPLETE, on_event, NULL));
  OK(clEnqueueFillBuffer(loose, values, &seven, 4, 0, 8, 0, NULL, &free_to_run));
  OK(clWaitForEvents(1, &free_to_run));
  OK(clGetEventInfo(held, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof status, &status, NULL));
  printf("held: %d %d\n", status > CL_COMPLETE, called);
  OK(clEnqueueMarkerWithWaitList(queue, 1, &held, &last));
  OK(clSetUserEventStatus(gate, CL_COMPLETE));
  show("events", values, 2);
  OK(clGetEventProfilingInfo(last, CL_PROFILING_COMMAND_QUEUED, sizeof began, &began, NULL));
  OK(clGetEventProfilingInfo(last, CL_PROFILING_COMMAND_END, sizeof ended, &ended, NULL));
  cl_mem brief = counting(1);
  while (called != 1) {}
  OK(clSetMemObjectDestructorCallback(brief, on_release, NULL));
  OK(clReleaseMemObject(brief));
  while (called != 11) {}
  printf("times: %d\n", began <= ended);
}

static void shared_memory(void) {
  struct Node { struct Node *next; int value; } *first = clSVMAlloc(context, CL_MEM_READ_WRITE, 16, 0), *second = clSVMAlloc(context, CL_MEM_READ_WRITE, 16, 0);
  OK(clEnqueueSVMMemcpy(queue, CL_TRUE, first, &(struct Node){second, 4}, 16, 0, NULL, NULL));
  OK(clEnqueueSVMMemcpy(queue, CL_TRUE, second, &(struct Node){NULL, 9}, 16, 0, NULL, NULL));
  cl_kernel kernel = clCreateKernel(program, "walk", NULL);
  OK(clSetKernelArgSVMPointer(kernel, 0, first));
  launch(kernel, 1);
  OK(clEnqueueSVMMap(queue, CL_TRUE, CL_MAP_READ, second, 16, 0, NULL, NULL));
  printf("shared: %d\n", second->value);
  OK(clEnqueueSVMUnmap(queue, second, 0, NULL, NULL));
}

int main(void) {
  start();
  program = built(from_source(KERNELS), "-D AMOUNT=100 -cl-kernel-arg-info");
  buffers();
  kernels();
  programs();
  events();
  shared_memory();
  OK(clFinish(queue));
}
