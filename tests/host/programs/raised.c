// A signal that a syscall raises is handled before that syscall returns.
#include "test.h"
#include <sys/resource.h>

static volatile int seen;
static void note(int number, siginfo_t *info, void *context) { seen++; }

int main(void) {
    const off_t limit = 1 << 20;
    int file = open("large", O_WRONLY | O_CREAT, 0600);
    assert(!setrlimit(RLIMIT_FSIZE, &(struct rlimit){limit, limit}));
    handle(SIGXFSZ, note, 0), handle(SIGPIPE, note, 0);
    assert(pwrite(file, "x", 1, limit) < 0 && seen == 1);
    assert(ftruncate(file, limit + 1) < 0 && seen == 2);
    assert(fallocate(file, 0, limit, 1) < 0 && seen == 3);

    assert(!mkfifo("fifo", 0600));
    int reader = open("fifo", O_RDONLY | O_NONBLOCK), writer = open("fifo", O_WRONLY);
    close(reader);
    assert(write(writer, "x", 1) < 0 && seen == 4);

    pid_t child = fork();
    if (!child) {
        signal(SIGXFSZ, SIG_DFL);
        int own = open("large", O_WRONLY);
        assert(pwrite(own, "x", 1, limit) < 0);
        open("survived", O_WRONLY | O_CREAT, 0600);
        _exit(0);
    }
    int status = status_of(child);
    say("%d %d", WTERMSIG(status), access("survived", F_OK));
}
