// Memory that processes of the tree share, and files that change under a mapping.
#include "test.h"
#include <sys/shm.h>

int main(void) {
    int file = open("file", O_CREAT | O_RDWR, 0600), segment = shmget(IPC_PRIVATE, 4096, 0600);
    assert(write(file, "first", 5) == 5);
    const char *view = mmap(0, 8192, PROT_READ, MAP_SHARED, open("file", O_RDONLY), 0);
    say("%s", view);
    assert(write(file, " second", 7) == 7 && pwrite(file, "far", 3, 5000) == 3);
    say("%s %s", view, view + 5000);
    assert(!ftruncate(file, 3));
    say("%s", view);

    volatile long *turn = pages(1, PROT_READ | PROT_WRITE, MAP_SHARED), spins = 0;
    char *attached = shmat(segment, 0, 0);
    pid_t child = fork();
    for (int round = !child; round < 10; round += 2) {
        while (*turn != round) spins++;
        ++*turn;
    }
    if (!child) {
        strcpy(shmat(segment, 0, 0), "segment");
        *(char *)mmap(0, 4096, PROT_WRITE, MAP_SHARED, open("file", O_RDWR), 0) = 'F';
        _exit(pwrite(file, "I", 1, 1));
    }
    status_of(child);
    WITNESS(spins);
    say("%s %s", view, attached);
    return shmdt(attached) || shmctl(segment, IPC_RMID, 0);
}
