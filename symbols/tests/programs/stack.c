// Prints its registers and its stack from deep in some calls, and the C library's backtrace from the same place.
#include <alloca.h>
#include <execinfo.h>
#include <stdio.h>
#include <string.h>

struct Sample {
  char tag;
  double weights[3];
  unsigned flag : 1;
};

enum { LIMIT = 7 };

struct Sample sample;
char *top;

__attribute__((noinline)) void dump(void) {
  unsigned long pc, sp, fp;
  void *callers[16];
  asm volatile("lea 0(%%rip), %0; mov %%rsp, %1; mov %%rbp, %2" : "=a"(pc), "=c"(sp), "=d"(fp));
  printf("%lx %lx %lx\n", pc, sp, fp);
  int count = backtrace(callers, 16);
  for (int i = 1; i < count; i++) printf("%lx ", (unsigned long)callers[i]);
  puts("");
  for (unsigned long *word = (unsigned long *)sp; (char *)word < top; word++) printf("%lx ", *word);
  puts("");
}

__attribute__((noinline)) int sized(int bytes) {
  char *room = alloca(bytes);
  memset(room, 1, bytes);
  dump();
  return ((volatile char *)room)[LIMIT];
}

static inline __attribute__((always_inline)) int inlined(int bytes) {
  return sized(bytes + 1) + 1;
}

__attribute__((noinline)) int outer(int bytes, struct Sample *with) {
  volatile char large[4000];
  large[0] = with->tag;
  return inlined(bytes) + large[0];
}

int main(int count, char **words) {
  top = (char *)words;
  return outer(40 * count, &sample) != 2;
}
