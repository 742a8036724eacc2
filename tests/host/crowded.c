// Calls `visit` with 0, 1, 2 and so on, on a core that it shares with processes that never sleep.
#define _GNU_SOURCE
#include <sched.h>
#include <signal.h>
#include <unistd.h>

void visit(long count) { (void)count; }

static void ignore(int signal) { (void)signal; }

int main(void) {
    signal(SIGTRAP, ignore);
    cpu_set_t core;
    CPU_ZERO(&core);
    CPU_SET(sched_getcpu(), &core);
    sched_setaffinity(0, sizeof core, &core);
    // Such a process does not get the core just because it has woken.
    sched_setscheduler(0, SCHED_BATCH, &(struct sched_param){0});
    for (int i = 0; i < 2; i++) {
        if (fork() == 0) for (;;) {}
    }
    nice(19);
    // The debugger finds the function's address in `rax`.
    __asm__ volatile("int3" : : "a"(visit));
    for (long count = 0;; count++) {
        // Having had its share, it is last in line after each stop.
        for (volatile int work = 0; work < 200000; work++) {}
        visit(count);
    }
}
