// Shared memory comes and goes, as a data loader's does. What is mapped again still has its contents.
#include "test.h"
#include <sys/shm.h>

enum { BYTES = 1 << 16 };

int main(void) {
    int kept = memfd_create("kept", 0), segment = shmget(IPC_PRIVATE, BYTES, 0600);
    ftruncate(kept, BYTES);
    for (int round = 0; round < 150; round++) {
        int fd = memfd_create("batch", 0);
        ftruncate(fd, BYTES);
        unsigned char *pieces[] = {
            mmap(NULL, BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, round % 10 ? fd : kept, 0),
            mmap(NULL, BYTES, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0),
        };
        for (int piece = 0; piece < 2; piece++) {
            printf("%d ", pieces[piece][7] += round);
            munmap(pieces[piece], BYTES);
        }
        close(fd);
        if (round % 10) continue;
        unsigned char *attached = shmat(segment, NULL, 0);
        printf("%d\n", attached[9] += round);
        shmdt(attached);
    }
    shmctl(segment, IPC_RMID, NULL);
}
