// The first process of a pid namespace ignores most signals, and takes the others with it when it ends.
#include "test.h"

static void *leave(void *unused) { exit(7); }

static void run_init(int how) {
    switch (how) {
    case 0: raise(SIGTERM), raise(SIGSTOP), exit(7);
    case 1: if (!fork()) pause(); spawn(leave, 0), pause();
    case 2: if (!fork()) for (;;) {} abort();
    case 3: __builtin_trap();
    case 4: {
        // These ids are the namespace's own.
        static volatile int poked;
        cpu_set_t cores;
        pid_t child = fork();
        if (!child) { while (!poked) {} _exit(poked); }
        assert(!sched_getaffinity(child, sizeof cores, &cores));
        struct iovec from = {&(int){42}, 4}, to = {(void *)&poked, 4};
        assert(process_vm_writev(child, &from, 1, &to, 1, 0) == 4);
        exit(WEXITSTATUS(status_of(child)));
    }
    default: usleep(20000), exit(5);
    }
}

int main(void) {
    for (int how = 0; how < 7; how++) {
        pid_t owner = fork();
        if (owner) {
            assert(!status_of(owner));
            continue;
        }
        assert(!unshare(CLONE_NEWUSER | CLONE_NEWPID));
        pid_t init = fork();
        if (!init) run_init(how);
        // Init cannot be reaped before a process whose parent is outside the namespace.
        pid_t guest = how == 5 ? fork() : -1;
        if (!guest) pause();
        if (guest > 0) status_of(guest);
        if (how == 6) kill(init, SIGKILL);
        say("%d: %#x", how, status_of(init) & ~WCOREFLAG);
        _exit(0);
    }
}
