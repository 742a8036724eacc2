// Syscalls at their edges: bad and partial buffers, large sizes, full descriptor tables, bare clones.
// flags: -static
#include "test.h"
#include <sys/resource.h>

static volatile pid_t cleared = 1;
static int bare(void *argument) { return *(volatile int *)argument = 6; }

int main(int argc, char **argv) {
    if (argc > 1) return say("started with few descriptors"), 0;
    int file = open("/proc/self/exe", O_RDONLY), zero = open("/dev/zero", O_RDONLY), ends[2], shared = 0;
    char *buffer = pages(600, PROT_READ | PROT_WRITE, MAP_PRIVATE), *end = buffer + 599 * 4096;
    munmap(end, 4096);
    say("%ld %.3s", read(file, end - 4, 100), end - 3);
    say("%ld", syscall(SYS_fstat, file, end - 50));
    witness(end - 50, 50);
    memset(buffer, 1, 599 * 4096);
    say("%ld %d", read(zero, buffer, 598 * 4096), buffer[598 * 4096 - 1] + buffer[598 * 4096]);
    say("%d", mprotect(end - 4096, 8192, PROT_READ));
    say("%d", madvise(end - 8192, 3 * 4096, MADV_DONTNEED));
    say("%d", end[-1]);

    assert(!pipe(ends));
    pid_t child = fork();
    if (!child) close(ends[0]), _exit(write(ends[1], buffer, 500 * 4096) < 0);
    close(ends[1]);
    for (long total = 0; total < 300 * 4096;) total += read(ends[0], buffer, 7777);
    close(ends[0]);
    say("%x", status_of(child));

    child = clone(bare, buffer + 8192, CLONE_VM | CLONE_CHILD_CLEARTID | CLONE_UNTRACED | SIGCHLD, &shared, 0, 0, &cleared);
    while (cleared) {}
    say("%x %d", status_of(child), shared);

    char *low = pages(1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_32BIT), *twin = pages(1, PROT_READ | PROT_WRITE, MAP_SHARED);
    char *again = mremap(twin, 0, 4096, MREMAP_MAYMOVE);
    *twin = *low = 5;
    say("%d", *again);

    setrlimit(RLIMIT_NOFILE, &(struct rlimit){8, 64});
    while (dup(1) >= 0) {}
    execl("/proc/self/exe", "again", "again", NULL);
}
