// Prints a hash of its process id, the time stamp counter and some random bytes, with no library.
#include <sys/syscall.h>

static long call(long number, long a, long b, long c) {
  __asm__ volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c) : "rcx", "r11", "memory");
  return number;
}

void _start(void) {
  unsigned char bytes[64];
  char text[17];
  unsigned long hash = call(SYS_getpid, 0, 0, 0) ^ __builtin_ia32_rdtsc();
  call(SYS_getrandom, (long)bytes, sizeof bytes, 0);
  for (unsigned i = 0; i < sizeof bytes; i++) hash = hash * 31 + bytes[i];
  for (int i = 0; i < 16; i++) text[i] = "0123456789abcdef"[hash >> 4 * i & 15];
  text[16] = '\n';
  call(SYS_write, 1, (long)text, sizeof text);
  call(SYS_exit_group, 0, 0, 0);
}
