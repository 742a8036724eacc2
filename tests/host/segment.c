// Attaches a System V segment, and has it visited by whoever reads its number.
#include "programs/test.h"
#include <sys/shm.h>

int main(int argc, char **argv) {
    int id = argc > 1 ? atoi(argv[1]) : shmget(IPC_PRIVATE, 4096, 0600);
    char *memory = shmat(id, 0, 0), line[8];
    if (argc > 1) return *memory = 1, 0;
    assert(!shmctl(id, IPC_RMID, 0));
    if (!fork()) exit(0);
    wait(0);
    say("%d", id);
    fgets(line, sizeof line, stdin);
}
