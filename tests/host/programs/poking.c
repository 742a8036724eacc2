// Memory changes without a store: through /proc, from another process, and under a private mapping.
#include "test.h"

__attribute__((noipa)) static int answer(void) { return 1; }
static volatile int poked;

int main(void) {
    int mem = open("/proc/self/mem", O_RDWR), before = answer();
    assert(pwrite(mem, "\xb8\x07\0\0\0\xc3", 6, (off_t)answer) == 6);
    say("%d then %d", before, answer());

    pid_t child = fork();
    if (!child) {
        while (!poked) {}
        _exit(poked);
    }
    struct iovec from = {&(int){42}, 4}, to = {(void *)&poked, 4};
    assert(process_vm_writev(child, &from, 1, &to, 1, 0) == 4);
    say("%d", WEXITSTATUS(status_of(child)));

    int file = open("file", O_RDWR | O_CREAT, 0600);
    assert(!ftruncate(file, 8192));
    char *view = mmap(0, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE, file, 4096);
    strcpy(view, "own");
    assert(pwrite(file, "hidden", 6, 4096) == 6 && pwrite(file, "grown", 5, 8192) == 5);
    say("%s %s", view, view + 4096);

    // This range holds rewarp's own memory.
    char *low = mmap((void *)0x60000000, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    assert(!munmap(low, 0x30000000) && mprotect(low, 4096, PROT_READ) && mprotect((void *)0x70000000, 4096, 0));
    // The kernel may map a TCP socket. A recording says that it cannot, and goes on.
    assert(mmap(0, 4096, PROT_READ, MAP_PRIVATE, socket(AF_INET, SOCK_STREAM, 0), 0) != MAP_FAILED || errno == ENODEV);
    cpu_set_t cores;
    say("%d", sched_getaffinity(getppid(), sizeof cores, &cores));
}
