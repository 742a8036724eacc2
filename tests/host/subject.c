// What the tests of the replay machine look at. It prints the addresses that they need.
#include "programs/test.h"

long counter, table[64], *shared;
char filled[8], copied[300];
__thread long own;

__attribute__((noinline)) void visit(long round) { counter += round, own++, table[round % 64]++; }

void *other(void *unused) {
    char name[16] = "";
    while (strcmp(name, "other")) prctl(PR_GET_NAME, name), sched_yield();
    for (long round = 100; round < 103; round++) visit(round), sched_yield();
    return 0;
}

int main(void) {
    shared = pages(1, PROT_READ | PROT_WRITE, MAP_SHARED);
    say("%p %p %p %p %p %p %p %p", visit, &counter, table, filled, copied, shared, &own, pages(1, PROT_NONE, MAP_PRIVATE));
    for (long round = 0; round < 10; round++) visit(round), ++*shared;
    assert(read(open("/dev/urandom", O_RDONLY), filled, 8) == 8);
    char *to = copied;
    size_t count = sizeof copied;
    __asm__ volatile("rep stosb" : "+D"(to), "+c"(count) : "a"(9) : "memory");
    pthread_t thread = spawn(other, 0);
    pthread_setname_np(thread, "other"), pthread_join(thread, 0);
    pid_t child = fork();
    if (!child) visit(200), *shared = 77, _exit(0);
    status_of(child);
    say("%ld %ld", counter, *shared);
    return *(volatile int *)0;
}
