// fork, vfork, clone3, posix_spawn, scripts, job control, and a child that outlives its parent.
#include "test.h"
#include <linux/sched.h>
#include <spawn.h>

int main(void) {
    volatile int shared = 0;
    pid_t child = vfork();
    if (!child) shared = 5, _exit(1);
    say("vfork %x %d", status_of(child), shared);

    int pidfd = -1;
    struct clone_args args = {.flags = CLONE_PIDFD, .pidfd = (uint64_t)&pidfd, .exit_signal = SIGCHLD};
    if (!(child = syscall(SYS_clone3, &args, sizeof args))) _exit(2);
    siginfo_t info = {0};
    // Some containers forbid clone3.
    assert(child < 0 ? errno == ENOSYS : !waitid(P_PIDFD, pidfd, &info, WEXITED) && info.si_status == 2);

    int script = open("script", O_CREAT | O_WRONLY, 0700);
    dprintf(script, "#!/bin/sh\necho script $1 | tr a-z A-Z; exit 3\n");
    close(script);
    char *words[] = {"script", "word", 0};
    assert(posix_spawn(&child, "missing", 0, 0, words, environ) == ENOENT);
    assert(!posix_spawn(&child, "script", 0, 0, words, environ));
    say("script %x", status_of(child));

    // Only root can become another user.
    if (!(child = fork())) setuid(65534), prctl(PR_SET_DUMPABLE, 0), execl("/bin/echo", "echo", prctl(PR_GET_DUMPABLE) ? "open" : "shy", NULL);
    say("another user %x", status_of(child));
    for (int round = 0; round < 3; round++) assert(!system(round == 1 ? "LD_PRELOAD=libm.so.6 expr 2 + 2" : "expr 1 + 2"));

    for (int busy = 0; busy < 2; busy++) {
        if (!(child = fork()))
            for (;;) busy || pause();
        int status;
        setpgid(child, child);
        usleep(5000);
        kill(-child, SIGSTOP);
        assert(waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status));
        kill(child, SIGCONT);
        assert(waitpid(child, &status, WCONTINUED) == child && WIFCONTINUED(status));
        kill(child, SIGTERM);
        say("stopped and ended %x", status_of(child));
    }
    if (!fork()) usleep(20000), WITNESS(child);
    return 4;
}
