// A chain of ever newer processes does not starve the old one that is to end it.
#include "test.h"

int main(void) {
    volatile int *state = pages(1, PROT_READ | PROT_WRITE, MAP_SHARED);
    if (!fork()) {
        for (*state = 1; *state == 1;)
            if (fork()) _exit(0);
        *state = 3;
        _exit(0);
    }
    while (*state != 1) sched_yield();
    for (*state = 2; *state != 3;) sched_yield();
    say("ended");
}
