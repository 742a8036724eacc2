// Races, spin waits, locks and thread-local variables.
#include "test.h"

static volatile long racy, turn;
static long locked;
static __thread long own;
static pthread_mutex_t lock;
static pthread_barrier_t barrier;

static void *work(void *argument) {
    pthread_barrier_wait(&barrier);
    double half = 0;
    for (int i = 0; i < 600000; i++) racy = racy * 3 + (long)argument, own++, half += 0.5;
    while (turn != (long)argument) {}
    turn++;
    for (int i = 0; i < 20; i++) {
        pthread_mutex_lock(&lock);
        long seen = locked;
        sched_yield();
        locked = seen + 1;
        pthread_mutex_unlock(&lock);
    }
    return (void *)(own + (long)half);
}

int main(void) {
    pthread_mutexattr_t inherit;
    pthread_mutexattr_init(&inherit);
    pthread_mutexattr_setprotocol(&inherit, PTHREAD_PRIO_INHERIT);
    pthread_mutex_init(&lock, &inherit);
    pthread_barrier_init(&barrier, 0, 4);
    pthread_t threads[4];
    for (long i = 0; i < 4; i++) threads[i] = spawn(work, (void *)(3 - i));
    for (int i = 0; i < 4; i++) {
        void *result;
        pthread_join(threads[i], &result);
        say("%ld", (long)result);
    }
    WITNESS(racy);
    cpu_set_t cores;
    sched_getaffinity(0, sizeof cores, &cores);
    say("%ld %d", locked, CPU_COUNT(&cores));
}
