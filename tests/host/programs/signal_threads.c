// Signals between threads: to spinners and sleepers, nested, from timers, and while the process stops.
#include "test.h"
#include <semaphore.h>
#include <time.h>

static sem_t handled;
static volatile int done, depth, deepest;

static void count(int number, siginfo_t *info, void *context) { sem_post(&handled); }
static void nest(int number, siginfo_t *info, void *context) {
    if (++depth < 5) raise(number);
    deepest = depth > deepest ? depth : deepest, depth--;
}
static void notify(union sigval value) { sem_post(&handled); }
static void *spin(void *unused) { while (!done) {} return 0; }
static void *doze(void *unused) { while (!done) usleep(3000); return 0; }
static void *churn(void *unused) {
    while (!done) close(open("/etc/passwd", O_RDONLY)), munmap(pages(1, PROT_READ, MAP_PRIVATE), 4096);
    return 0;
}
static void *crash(void *unused) { return (void *)(long)*(volatile int *)unused; }
static void await(void) { while (sem_wait(&handled)) {} }

int main(void) {
    sem_init(&handled, 0, 0);
    handle(SIGUSR1, count, 0), handle(SIGUSR2, nest, SA_NODEFER), handle(SIGCHLD, count, SA_NOCLDSTOP);
    raise(SIGUSR2);
    pthread_t threads[] = {spawn(spin, 0), spawn(doze, 0), spawn(churn, 0)};
    for (int round = 0; round < 12; round++) round % 4 == 3 ? kill(getpid(), SIGUSR1) : pthread_kill(threads[round % 4], SIGUSR1), await();
    // This signals every thread.
    assert(!setgid(getgid()));
    timer_t timer;
    timer_create(CLOCK_MONOTONIC, &(struct sigevent){.sigev_notify = SIGEV_THREAD, .sigev_notify_function = notify}, &timer);
    timer_settime(timer, 0, &(struct itimerspec){{0}, {0, 1000000}}, 0), await();

    for (int how = 0; how < 2; how++) {
        pid_t child = fork();
        if (!child) {
            spawn(spin, 0), spawn(doze, 0), spawn(churn, 0), usleep(5000);
            raise(SIGSTOP);
            how ? _exit(3) : (void)pthread_join(spawn(crash, 0), 0);
        }
        int status;
        while (waitpid(child, &status, WUNTRACED) != child) {}
        kill(child, SIGCONT), await();
        say("%x %x", status, status_of(child) & ~0x80);
    }
    done = 1;
    for (int i = 0; i < 3; i++) pthread_join(threads[i], 0);
    say("%d", deepest);
}
