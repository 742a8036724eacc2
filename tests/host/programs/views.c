// Files change under their mappings, and mappings grow, are wiped, or are not there for a signal's return.
// flags: -static
#include "test.h"

int main(void) {
    int file = open("shared", O_RDWR | O_CREAT | O_APPEND, 0600);
    assert(write(file, "hell", 4) == 4);
    char *shared = mmap(0, 4096, PROT_READ, MAP_SHARED, file, 0);
    assert(pwrite(file, "o", 1, 0) == 1);
    say("%s", shared);
    assert(!truncate("shared", 2));
    say("%s", shared);
    assert(!close(open("shared", O_WRONLY | O_TRUNC)) && write(file, "x", 1) == 1);
    say("%s", shared);

    int writer = open("private", O_WRONLY | O_CREAT, 0600);
    assert(write(writer, "old", 3) == 3);
    char *private = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE, open("private", O_RDONLY), 0);
    assert(pwrite(writer, "new", 3, 0) == 3);
    say("%s", private);
    *private = 'f';
    assert(!madvise(private, 4096, MADV_DONTNEED));
    say("%s", private);

    char *grown = pages(1, PROT_READ | PROT_WRITE, MAP_PRIVATE);
    for (int count = 1; count < 64; count *= 2) {
        grown = mremap(grown, count * 4096, count * 8192, MREMAP_MAYMOVE);
        grown[count * 4096] = 1;
    }

    char *vast = pages(1 << 26, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE);
    vast[0] = 1, vast[4096] = 2;
    assert(!madvise(vast, 4096L << 26, MADV_WIPEONFORK) && !madvise(vast + 4096, 4096, MADV_KEEPONFORK));
    pid_t child = fork();
    if (!child) {
        say("%d %d", vast[0], vast[4096]);
        __asm__ volatile("mov $8, %%rsp; syscall" : : "a"(SYS_rt_sigreturn));
    }
    say("%d", WTERMSIG(status_of(child)));
}
