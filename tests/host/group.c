// Sends the signal in its first argument to its own process group, which holds a child too.
#include "programs/test.h"

static volatile int seen;
static void note(int number, siginfo_t *info, void *context) { seen++; }

int main(int argc, char **argv) {
    int signal = atoi(argv[1]);
    if (!fork()) pause();
    handle(SIGTERM, note, 0), handle(SIGRTMIN, note, 0);
    say("before");
    kill(argv[2][0] == 'z' ? 0 : -getpgrp(), signal);
    int status;
    wait(&status);
    usleep(20000);
    say("handled %d, and the child died of %d", seen, WTERMSIG(status));
}
