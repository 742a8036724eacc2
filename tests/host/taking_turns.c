// Two threads hand a token back and forth. One waits for it by spinning, or by polling a file.
#include <fcntl.h>
#include <immintrin.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static volatile int token;
static int rounds, polls;

static void *play(void *side) {
  for (int round = 0; round < rounds; round++) {
    while (token != (side != NULL)) {
      if (polls) close(open("/etc/passwd", O_RDONLY));
      else _mm_pause();
    }
    for (volatile int work = 0; work < 100; work++) {}
    token = side == NULL;
  }
  return NULL;
}

int main(int argc, char **argv) {
  polls = !strcmp(argv[1], "polling");
  rounds = atoi(argv[2]);
  pthread_t other;
  pthread_create(&other, NULL, play, &other);
  play(NULL);
  pthread_join(other, NULL);
  puts("done");
}
