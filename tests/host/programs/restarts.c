// Signals interrupt and restart syscalls, wait in masks, and queue.
#include "test.h"
#include <sys/epoll.h>
#include <sys/signalfd.h>

static int ends[2];
static void feed(int number, siginfo_t *info, void *context) { assert(write(ends[1], "x", 1) == 1); }
static void show(int number, siginfo_t *info, void *context) { say("signal %d %d", number, info->si_value.sival_int); }

int main(void) {
    char byte;
    assert(!pipe(ends));
    for (int restart = 0; restart < 2; restart++) {
        handle(SIGALRM, feed, restart ? SA_RESTART : 0);
        ualarm(50000, 0);
        say("read %ld", read(ends[0], &byte, 1));
        if (!restart) assert(errno == EINTR && read(ends[0], &byte, 1) == 1);
    }
    struct timespec left = {5, 0};
    ualarm(20000, 0);
    assert(nanosleep(&left, &left) && errno == EINTR && left.tv_sec < 5);
    WITNESS(left);
    signal(SIGALRM, SIG_IGN);
    ualarm(5000, 0);
    say("sleep %d", usleep(30000));

    ualarm(5000, 0);
    say("epoll %d", epoll_wait(epoll_create1(0), &(struct epoll_event){0}, 1, 30));

    sigset_t set, none, pending;
    sigemptyset(&set), sigemptyset(&none), sigaddset(&set, SIGRTMIN), sigaddset(&set, SIGUSR1);
    handle(SIGRTMIN, show, 0);
    sigprocmask(SIG_BLOCK, &set, 0);
    for (int i = 1; i <= 4; i++) sigqueue(getpid(), SIGRTMIN, (union sigval){i});
    sigpending(&pending);
    say("pending %d", sigismember(&pending, SIGRTMIN));
    say("suspend %d", sigsuspend(&none));
    siginfo_t info;
    assert(sigwaitinfo(&set, &info) == SIGRTMIN);
    say("waited %d", info.si_value.sival_int);
    raise(SIGUSR1);
    struct signalfd_siginfo record;
    assert(read(signalfd(-1, &set, 0), &record, sizeof record) == sizeof record);
    say("signalfd %d", record.ssi_signo);
    say("ppoll %d", ppoll(0, 0, 0, &none));
    sigprocmask(SIG_UNBLOCK, &set, 0);
    abort();
}
