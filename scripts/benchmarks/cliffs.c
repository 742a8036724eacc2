// Habits of programs that a recorder could make very slow. The first argument names one, and the second is its size.
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>
#include <x86intrin.h>

static volatile unsigned long sink;
static volatile int is_done;

static void short_parallel_loops(long rounds) {
  enum { ITEMS = 100000 };
  static double items[ITEMS];
  while (rounds--) {
#pragma omp parallel for
    for (int i = 0; i < ITEMS; i++) items[i] = items[i] / 2 + 1;
  }
  sink = items[1];
}

static void *keep_polling(void *unused) {
  while (!is_done) close(open("/etc/passwd", O_RDONLY));
  return unused;
}

static void *do_a_little(void *unused) {
  for (int i = 0; i < 100000; i++) sink++;
  return unused;
}

static void threads_beside_a_poller(long count) {
  pthread_t poller, worker;
  pthread_create(&poller, NULL, keep_polling, NULL);
  while (count--) {
    pthread_create(&worker, NULL, do_a_little, NULL);
    pthread_join(worker, NULL);
  }
  is_done = 1;
  pthread_join(poller, NULL);
}

static void map_a_hole(long mebibytes) {
  size_t bytes = mebibytes << 20;
  int file = open("hole", O_RDWR | O_CREAT | O_TRUNC, 0600);
  unlink("hole");
  if (ftruncate(file, bytes)) exit(1);
  sink = *(char *)mmap(NULL, bytes, PROT_READ, MAP_PRIVATE, file, 0);
}

__attribute__((noinline)) void arrived(void) { sink++; }

// Writes all over a heap for a while.
static void churn(long mebibytes) {
  size_t words = (mebibytes << 20) / sizeof(long);
  long *heap = memset(malloc(words * sizeof(long)), 1, words * sizeof(long));
  unsigned long place = 0;
  for (long i = 0; i < 20000000; i++) {
    place = place * 6364136223846793005 + 1;
    heap[(place >> 20) % words] += i;
  }
  arrived();
  sink = heap[0];
}

int main(int, char **argv) {
  const char *habit = argv[1];
  long size = atol(argv[2]);
  struct timespec now;
  if (!strcmp(habit, "syscalls")) while (size--) syscall(SYS_getppid);
  if (!strcmp(habit, "clock")) while (size--) clock_gettime(CLOCK_MONOTONIC, &now);
  if (!strcmp(habit, "rdtsc")) while (size--) sink = __rdtsc();
  if (!strcmp(habit, "openmp")) short_parallel_loops(size);
  if (!strcmp(habit, "poller")) threads_beside_a_poller(size);
  if (!strcmp(habit, "hole")) map_a_hole(size);
  if (!strcmp(habit, "churn")) churn(size);
}
