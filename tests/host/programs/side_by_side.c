// Busy processes run beside each other. They meet in shared memory, in a mapped file, by signals and by `rep movs`.
#include "test.h"

enum { CHILDREN = 3, ROUNDS = 12, TURN = 200000 };

static struct {
    uint64_t order, total;
} *shared;
static volatile sig_atomic_t signals;

static void count(int number, siginfo_t *info, void *context) { signals++; }

static uint64_t compute(uint64_t value, long ticks) {
    for (volatile long i = 0; i < ticks; i++) value = value * 6364136223846793005u + 1;
    return value;
}

static void *wait_for_end(void *pipe_end) {
    char byte;
    assert(read(*(int *)pipe_end, &byte, 1) == 1);
    return 0;
}

static void work(int number, int fd, const volatile uint64_t *file) {
    int ends[2];
    assert(!pipe(ends));
    pthread_t sibling = spawn(wait_for_end, ends);
    // The first half of this is private, and the second is shared.
    char *half = pages(2, PROT_READ | PROT_WRITE, MAP_PRIVATE);
    assert(mremap(shared, 0, 4096, MREMAP_MAYMOVE | MREMAP_FIXED, half + 4096) != MAP_FAILED);
    uint64_t value = number, seen = 0;
    for (int round = 0; round < ROUNDS; round++) {
        value = compute(value, 25 * TURN);
        char copy[4096 + 16], *to = copy, *from = half;
        size_t len = sizeof copy;
        asm volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(len) : : "memory");
        seen = seen * 31 + copy[4096] + *file;
        shared->order = shared->order * 7 + number;
        __atomic_fetch_add(&shared->total, value, __ATOMIC_SEQ_CST);
        if (round % 4 == number) assert(pwrite(fd, &value, sizeof value, 0) == sizeof value);
    }
    assert(write(ends[1], "", 1) == 1 && !pthread_join(sibling, 0));
    WITNESS(seen);
    WITNESS(signals);
    exit(0);
}

int main(void) {
    shared = pages(1, PROT_READ | PROT_WRITE, MAP_SHARED);
    int fd = open("meeting", O_RDWR | O_CREAT, 0600);
    assert(fd >= 0 && !ftruncate(fd, 4096));
    const uint64_t *file = mmap(0, 4096, PROT_READ, MAP_PRIVATE, fd, 0);
    handle(SIGUSR1, count, SA_RESTART);
    pid_t children[CHILDREN], endless = fork();
    if (!endless) compute(0, 1l << 60);
    for (int i = 0; i < CHILDREN; i++)
        if (!(children[i] = fork())) work(i, fd, file);
    for (int i = 0; i < 20; i++) {
        usleep(5000);
        kill(children[i % CHILDREN], SIGUSR1);
    }
    for (int i = 0; i < CHILDREN; i++) assert(status_of(children[i]) == 0);
    assert(!kill(endless, SIGKILL) && status_of(endless) == SIGKILL);
    WITNESS(shared->order);
    say("total %lx", shared->total);
}
