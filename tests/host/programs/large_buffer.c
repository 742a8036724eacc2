// One thread watches the buffer of another's read, which is too large for the scratch area.
#include "test.h"

enum { BYTES = 80 << 20 };
static volatile char *buffer;
static int source;

static void *fill(void *unused) { return (void *)read(source, (char *)buffer, BYTES); }

static void watch(long place, int writer) {
    buffer = pages(BYTES / 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE);
    pthread_t reader = spawn(fill, 0);
    usleep(writer ? 10000 : 0);
    assert(!writer || write(writer, "x", 1) == 1);
    long spins = 0;
    while (!buffer[place]) spins++;
    WITNESS(spins);
    void *count;
    pthread_join(reader, &count);
    say("%ld", (long)count);
}

int main(void) {
    int ends[2];
    assert(!pipe(ends));
    source = ends[0];
    watch(0, ends[1]);
    source = open("sparse", O_RDWR | O_CREAT, 0600);
    assert(pwrite(source, "x", 1, BYTES / 2) == 1 && !ftruncate(source, BYTES));
    watch(BYTES / 2, 0);
}
