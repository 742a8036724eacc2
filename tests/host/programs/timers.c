// Asynchronous signals land in the middle of a computation, with vector registers in use.
#include "test.h"

static volatile int count;
static volatile double noise;
static void tick(int number, siginfo_t *info, void *context) { noise = noise * 1.5 + ++count; }

int main(void) {
    handle(SIGALRM, tick, SA_RESTART), handle(SIGPROF, tick, SA_RESTART);
    struct itimerval often = {{0, 700}, {0, 700}}, never = {0};
    setitimer(ITIMER_REAL, &often, 0), setitimer(ITIMER_PROF, &often, 0);
    double sum = 0;
    long rounds = 0;
    for (; count < 40; rounds++) {
        sum += 1;
        if (rounds % 1000 == 0) getppid();
    }
    setitimer(ITIMER_REAL, &never, 0), setitimer(ITIMER_PROF, &never, 0);
    WITNESS(rounds);
    say("%d", sum == rounds);
}
