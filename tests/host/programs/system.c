// Clocks, identities, limits, and System V and POSIX messages.
// flags: -no-pie
#include "test.h"
#include <mqueue.h>
#include <sys/auxv.h>
#include <sys/eventfd.h>
#include <sys/msg.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/sem.h>
#include <sys/sysinfo.h>
#include <sys/timerfd.h>
#include <sys/times.h>
#include <sys/utsname.h>
#include <time.h>

int main(void) {
    static struct {
        struct timespec now; struct timeval day; time_t seconds; struct tms times; struct rusage usage; struct rlimit limit;
        struct sysinfo info; struct utsname name; uid_t ids[3]; unsigned core; char random[40]; struct itimerspec left;
    } all;
    clock_gettime(CLOCK_MONOTONIC, &all.now), gettimeofday(&all.day, 0), time(&all.seconds), times(&all.times);
    getrusage(RUSAGE_SELF, &all.usage), getrlimit(RLIMIT_STACK, &all.limit), sysinfo(&all.info), uname(&all.name);
    getresuid(all.ids, all.ids + 1, all.ids + 2), getcpu(&all.core, 0);
    assert(getrandom(all.random, 40, 0) == 40);
    int timer = timerfd_create(CLOCK_MONOTONIC, 0), counter = eventfd(5, 0);
    timerfd_settime(timer, 0, &(struct itimerspec){{0}, {0, 1000000}}, 0), timerfd_gettime(timer, &all.left);
    WITNESS(all), witness((void *)getauxval(AT_RANDOM), 16);
    uint64_t expired, counted;
    assert(read(timer, &expired, 8) == 8 && read(counter, &counted, 8) == 8);
    char name[16];
    prctl(PR_SET_NAME, "renamed"), prctl(PR_GET_NAME, name);
    say("%lu %lu %s", expired, counted, name);

    int queue = msgget(IPC_PRIVATE, 0600), semaphores = semget(IPC_PRIVATE, 2, 0600);
    struct { long type; char text[8]; } sent = {4, "queued"}, received;
    unsigned short values[2];
    assert(!msgsnd(queue, &sent, 8, 0) && msgrcv(queue, &received, 8, 0, 0) == 8 && !msgctl(queue, IPC_RMID, 0));
    assert(!semop(semaphores, &(struct sembuf){1, 3}, 1) && !semctl(semaphores, 0, GETALL, values) && !semctl(semaphores, 0, IPC_RMID));
    say("%ld %s %d %d", received.type, received.text, values[0], values[1]);
    say("%ld %d", syscall(9999), prctl(9999));
}
