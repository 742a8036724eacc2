// The kernel clears a word, and releases locks, for a process that is killed.
#include "test.h"

static char stack[1 << 16];
static volatile pid_t word;

static int die(void *signal) { return kill(getpid(), (long)signal); }
static int idle(void *unused) { return pause(); }

static pid_t start(int (*run)(void *), long argument) {
    word = 1;
    return clone(run, stack + sizeof stack, CLONE_VM | CLONE_CHILD_CLEARTID | SIGCHLD, (void *)argument, 0, 0, &word);
}

int main(void) {
    status_of(start(die, SIGKILL));
    say("by itself: %d", word);
    status_of(start(die, SIGTERM));
    say("by another signal: %d", word);

    long spins = 0;
    pid_t child = start(idle, 0);
    kill(child, SIGKILL);
    while (word) spins++;
    WITNESS(spins);
    say("by its parent: %#x", status_of(child));

    pthread_mutex_t *lock = pages(1, PROT_READ | PROT_WRITE, MAP_SHARED);
    pthread_mutexattr_t robust;
    pthread_mutexattr_init(&robust);
    pthread_mutexattr_setrobust(&robust, PTHREAD_MUTEX_ROBUST), pthread_mutexattr_setpshared(&robust, 1);
    pthread_mutex_init(lock, &robust);
    volatile int *is_locked = (int *)(lock + 1);
    if (!(child = fork())) pthread_mutex_lock(lock), *is_locked = 1, pause();
    while (!*is_locked) {}
    kill(child, SIGKILL);
    int result;
    while ((result = pthread_mutex_trylock(lock)) == EBUSY) spins++;
    WITNESS(spins);
    say("owner died: %d", result == EOWNERDEAD);
}
