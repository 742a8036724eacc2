// While a busy process runs beside its parent, that maps its file privately, and then kills it with a robust lock held.
#include "test.h"

static void compute(long rounds) {
    for (volatile long round = 0; round < rounds; round++) {}
}

static pid_t start_child(pthread_mutex_t *lock, volatile long *counter) {
    int ready[2];
    pipe(ready);
    pid_t child = fork();
    if (child == 0) {
        if (lock) pthread_mutex_lock(lock);
        write(ready[1], "", 1);
        for (volatile long own;;) ++*(counter ? counter : &own);
    }
    read(ready[0], &(char){0}, 1);
    return child;
}

static void end_child(pid_t child) {
    kill(child, SIGKILL);
    waitpid(child, NULL, 0);
}

int main(void) {
    int fd = memfd_create("counter", 0);
    ftruncate(fd, 4096);
    long *counter = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    pid_t child = start_child(NULL, counter);
    munmap(counter, 4096);
    compute(40000000);
    volatile long *view = mmap(NULL, 4096, PROT_READ, MAP_PRIVATE, fd, 0);
    for (int round = 0; round < 5; round++) {
        compute(*view % 1000 + 50000);
        sched_yield();
    }
    end_child(child);

    pthread_mutex_t *lock = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(lock, &attributes);
    child = start_child(lock, NULL);
    compute(60000000);
    end_child(child);
    puts(strerror(pthread_mutex_trylock(lock)));
}
