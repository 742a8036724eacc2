// Enough launches that the later ones are recomputed, beside a large mapped file. It has no library, like threads.c.
#include <stddef.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>

#define TRAPPED(name) __attribute__((weak, aligned(16))) long name() { return -1; }
TRAPPED(clGetPlatformIDs) TRAPPED(clGetDeviceIDs) TRAPPED(clCreateContext) TRAPPED(clCreateCommandQueue)
TRAPPED(clCreateBuffer) TRAPPED(clCreateProgramWithSource) TRAPPED(clBuildProgram) TRAPPED(clCreateKernel)
TRAPPED(clSetKernelArg) TRAPPED(clEnqueueNDRangeKernel) TRAPPED(clEnqueueReadBuffer) TRAPPED(clEnqueueFillBuffer)

enum { ALL_DEVICES = 0xffffffff, PAGES = 1024, STEPS = 12, FILE_BYTES = 16 << 20 };

static const char *source = "kernel void add(global int *values, int amount) {\n"
                            "  values[get_global_id(0) * 1024] += amount;\n"
                            "}\n";

static long call(long number, long a, long b, long c, long d, long e) {
  register long r10 __asm__("r10") = d, r8 __asm__("r8") = e, r9 __asm__("r9") = 0;
  __asm__ volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9) : "rcx", "r11", "memory");
  return number;
}

__attribute__((force_align_arg_pointer)) void _start(void) {
  // The file is all zeros, but for a 5 in its middle.
  const char *file = (char *)call(SYS_mmap, 0, FILE_BYTES, PROT_READ, MAP_PRIVATE, call(SYS_open, (long)"data", 0, 0, 0, 0));
  long platform, device, items = PAGES, group = 64;
  int total = 0;
  clGetPlatformIDs(1L, &platform, NULL);
  clGetDeviceIDs(platform, (long)ALL_DEVICES, 1L, &device, NULL);
  long context = clCreateContext(NULL, 1L, &device, NULL, NULL, NULL);
  long queue = clCreateCommandQueue(context, device, 0L, NULL);
  long buffer = clCreateBuffer(context, 0L, PAGES * 4096L, NULL, NULL);
  clEnqueueFillBuffer(queue, buffer, &total, sizeof total, 0L, PAGES * 4096L, 0L, NULL, NULL);
  long program = clCreateProgramWithSource(context, 1L, &source, NULL, NULL);
  clBuildProgram(program, 0L, NULL, "-g", NULL, NULL);
  long kernel = clCreateKernel(program, "add", NULL);
  clSetKernelArg(kernel, 0L, sizeof buffer, &buffer);
  for (int step = 0; step < STEPS; step++) {
    int amount = file[FILE_BYTES / 2];
    clSetKernelArg(kernel, 1L, sizeof amount, &amount);
    clEnqueueNDRangeKernel(queue, kernel, 1L, NULL, &items, &group, 0L, NULL, NULL);
    call(SYS_nanosleep, (long)&(struct timespec){.tv_nsec = 100000000}, 0, 0, 0, 0);
  }
  clEnqueueReadBuffer(queue, buffer, 1L, 0L, sizeof total, &total, 0L, NULL, NULL);
  char line[] = {'0' + total / 10, '0' + total % 10, '\n'};
  call(SYS_write, 1, (long)line, sizeof line, 0, 0);
  call(SYS_exit_group, 0, 0, 0, 0, 0);
}
