// Robust locks, cancellation, and exit and exec from any thread.
#include "test.h"

static pthread_mutex_t *lock;
static pthread_t leader;
static void *hold(void *unused) { return (void *)(long)pthread_mutex_lock(lock); }
static void *sleep_on(void *unused) { for (;;) pause(); }
static void *spin(void *unused) { for (;;) {} }
static void *quit(void *unused) { exit(7); }
static void *replace(void *unused) { return (void *)(long)execl("/proc/self/exe", "again", "again", NULL); }
static void *outlive(void *then) {
    pthread_join(leader, 0);
    say("outlived");
    return then ? replace(0) : 0;
}

int main(int argc, char **argv) {
    if (argc > 1) return say("replaced %d", getpid() == gettid()), 9;
    lock = pages(1, PROT_READ | PROT_WRITE, MAP_SHARED);
    pthread_mutexattr_t robust;
    pthread_mutexattr_init(&robust);
    pthread_mutexattr_setrobust(&robust, PTHREAD_MUTEX_ROBUST);
    pthread_mutexattr_setpshared(&robust, PTHREAD_PROCESS_SHARED);
    pthread_mutex_init(lock, &robust);
    for (int how = 0; how < 4; how++) {
        pid_t child = 0;
        if (how == 0) pthread_join(spawn(hold, 0), 0);
        else if (!(child = fork())) {
            hold(0);
            if (how == 2) raise(SIGKILL);
            if (how == 3) replace(0);
            _exit(0);
        }
        if (child) status_of(child);
        say("owner died %d", pthread_mutex_lock(lock) == EOWNERDEAD);
        pthread_mutex_consistent(lock), pthread_mutex_unlock(lock);
    }
    pthread_t sleeper = spawn(sleep_on, 0);
    usleep(2000);
    assert(!pthread_cancel(sleeper) && !pthread_join(sleeper, 0));

    for (long how = 0; how < 5; how++) {
        pid_t child = fork();
        if (child) {
            if (how == 4) usleep(20000), kill(child, SIGKILL);
            say("status %x", status_of(child));
            continue;
        }
        leader = pthread_self();
        if (how == 2 || how == 3) spawn(outlive, (void *)(how - 2)), pthread_exit(0);
        spawn(sleep_on, 0), spawn(spin, 0), spawn(how == 0 ? quit : how == 1 ? replace : spin, 0);
        spin(0);
    }
}
