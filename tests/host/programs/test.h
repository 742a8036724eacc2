// What the host test programs share. Each checks itself, and prints the same whether or not it is recorded.
#define _GNU_SOURCE
#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <setjmp.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#define say(...) (printf(__VA_ARGS__), puts(""), fflush(stdout))

// Shows bytes that differ from run to run. Standard error is compared only between record and replay.
static inline void witness(const void *bytes, size_t len) {
    uint64_t hash = 0;
    while (len--) hash = hash * 1000003 + ((const unsigned char *)bytes)[len];
    dprintf(2, "%016lx\n", hash);
}
#define WITNESS(value) witness((const void *)&(value), sizeof(value))

static inline void handle(int number, void (*handler)(int, siginfo_t *, void *), int flags) {
    struct sigaction action = {.sa_sigaction = handler, .sa_flags = SA_SIGINFO | flags};
    assert(!sigaction(number, &action, 0));
}

static inline void *pages(size_t count, int prot, int flags) {
    void *at = mmap(0, count * 4096, prot, flags | MAP_ANONYMOUS, -1, 0);
    assert(at != MAP_FAILED);
    return at;
}

static inline pthread_t spawn(void *(*run)(void *), void *argument) {
    pthread_t thread;
    assert(!pthread_create(&thread, 0, run, argument));
    return thread;
}

static inline int status_of(pid_t child) {
    int status;
    while (waitpid(child, &status, 0) != child) assert(errno == EINTR);
    return status;
}
