// The memory map: growth, moves, advice, and what a fork inherits.
#include "test.h"

int main(void) {
    char *heap = sbrk(0);
    assert(sbrk(100000) == heap);
    heap[99999] = 1;
    sbrk(-100000), sbrk(100000);
    say("brk %d", heap[99999]);

    char *at = pages(4, PROT_READ | PROT_WRITE, MAP_PRIVATE);
    memset(at, 3, 4 * 4096);
    madvise(at + 4096, 4096, MADV_DONTNEED);
    at = mremap(at, 4 * 4096, 4000 * 4096, MREMAP_MAYMOVE);
    say("remap %d %d %d", at[0], at[4096], at[3999 * 4096]);
    unsigned char resident[4];
    assert(!mincore(at, 4 * 4096, resident));
    WITNESS(resident);
    madvise(at + 3 * 4096, 4096, MADV_FREE);
    witness(at, 4 * 4096);

    madvise(at, 4096, MADV_WIPEONFORK), madvise(at + 2 * 4096, 4096, MADV_DONTFORK);
    pid_t child = fork();
    if (!child) say("wiped %d", at[0]), _exit(at[2 * 4096]);
    say("not inherited %d, kept %d", WTERMSIG(status_of(child)), at[0]);

    int file = open("file", O_CREAT | O_RDWR, 0600);
    for (int round = 0; round < 2; round++) {
        assert(pwrite(file, round ? "new" : "old", 3, 0) == 3);
        char *copy = mmap(0, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE, file, 0);
        copy[0] = '-';
        madvise(copy, 4096, MADV_DONTNEED);
        say("%s", copy);
        at = copy;
    }
    return at[4096];
}
