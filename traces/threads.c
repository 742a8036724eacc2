// Threads, a signal, a child with shared memory, and an OpenCL kernel, with no library of anyone else's.
// The OpenCL functions have empty bodies, which rewarp takes for a static copy of the runtime and traps.
#define _GNU_SOURCE
#include <sched.h>
#include <signal.h>
#include <stddef.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#define TRAPPED(name) __attribute__((weak, aligned(16))) long name() { return -1; }
TRAPPED(clGetPlatformIDs) TRAPPED(clGetDeviceIDs) TRAPPED(clCreateContext) TRAPPED(clCreateCommandQueue)
TRAPPED(clCreateBuffer) TRAPPED(clCreateProgramWithSource) TRAPPED(clBuildProgram) TRAPPED(clCreateKernel)
TRAPPED(clSetKernelArg) TRAPPED(clEnqueueNDRangeKernel) TRAPPED(clEnqueueReadBuffer)

enum { ALL_DEVICES = 0xffffffff, COPY_HOST_POINTER = 1 << 5, HAS_RESTORER = 0x04000000, THREADS = 2 };

static const char *source = "kernel void twice(global int *values) {\n"
                            "  int i = get_global_id(0);\n"
                            "  values[i] = values[i] * 2;\n"
                            "}\n";

static int values[4];
static int started, finished;
static char stacks[THREADS][4096] __attribute__((aligned(16)));

static long call(long number, long a, long b, long c, long d, long e) {
  register long r10 __asm__("r10") = d, r8 __asm__("r8") = e, r9 __asm__("r9") = 0;
  __asm__ volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9) : "rcx", "r11", "memory");
  return number;
}

__attribute__((used)) static void work(void) {
  int own = __atomic_fetch_add(&started, 1, __ATOMIC_SEQ_CST);
  call(SYS_sched_yield, 0, 0, 0, 0, 0);
  values[own] = own + 1;
  __atomic_fetch_add(&finished, 1, __ATOMIC_SEQ_CST);
  call(SYS_exit, 0, 0, 0, 0, 0);
}

static void start_thread(char *stack_end) {
  long number = SYS_clone, flags = CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD;
  __asm__ volatile("syscall; test %%rax, %%rax; jnz 1f; call work; 1:" : "+a"(number) : "D"(flags), "S"(stack_end) : "rcx", "r11", "memory");
}

static void on_signal(int number) { values[2] = 3; }

__attribute__((naked)) static void after_signal(void) { __asm__("mov $15, %eax; syscall"); }

static void double_on_device(void) {
  long platform, device, all = 4;
  clGetPlatformIDs(1L, &platform, NULL);
  clGetDeviceIDs(platform, (long)ALL_DEVICES, 1L, &device, NULL);
  long context = clCreateContext(NULL, 1L, &device, NULL, NULL, NULL);
  long queue = clCreateCommandQueue(context, device, 0L, NULL);
  long buffer = clCreateBuffer(context, (long)COPY_HOST_POINTER, sizeof values, values, NULL);
  long program = clCreateProgramWithSource(context, 1L, &source, NULL, NULL);
  clBuildProgram(program, 0L, NULL, "-g", NULL, NULL);
  long kernel = clCreateKernel(program, "twice", NULL);
  clSetKernelArg(kernel, 0L, sizeof buffer, &buffer);
  clEnqueueNDRangeKernel(queue, kernel, 1L, NULL, &all, &all, 0L, NULL, NULL);
  clEnqueueReadBuffer(queue, buffer, 1L, 0L, sizeof values, values, 0L, NULL, NULL);
}

__attribute__((force_align_arg_pointer)) void _start(void) {
  for (int i = 0; i < THREADS; i++) start_thread(stacks[i] + sizeof stacks[i]);
  while (__atomic_load_n(&finished, __ATOMIC_SEQ_CST) < THREADS) {}

  long action[] = {(long)on_signal, HAS_RESTORER, (long)after_signal, 0};
  call(SYS_rt_sigaction, SIGUSR1, (long)action, 0, 8, 0);
  call(SYS_kill, call(SYS_getpid, 0, 0, 0, 0, 0), SIGUSR1, 0, 0, 0);
  while (__atomic_load_n(&values[2], __ATOMIC_SEQ_CST) == 0) {}

  int *shared = (int *)call(SYS_mmap, 1 << 28, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1);
  if (call(SYS_fork, 0, 0, 0, 0, 0) == 0) {
    *shared = 4;
    call(SYS_exit_group, 0, 0, 0, 0, 0);
  }
  call(SYS_wait4, -1, 0, 0, 0, 0);
  values[3] = *shared;

  double_on_device();
  char line[] = {'0' + values[0], '0' + values[1], '0' + values[2], '0' + values[3], '\n'};
  call(SYS_write, 1, (long)line, sizeof line, 0, 0);
  call(SYS_exit_group, 0, 0, 0, 0, 0);
}
