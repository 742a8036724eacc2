// A job whose every round depends on all before it, through private and shared memory, a thread, a child, a mapped
// file that it writes, and a large one that it reads. It runs for argv[1] rounds, and then ends as argv[2] says.
#include "../host/programs/test.h"

enum { STATE_WORDS = 32 << 10, DATA_BYTES = 64 << 20, STRIDE = 128 << 10 };

static uint64_t state[STATE_WORDS];
static int to_helper[2], from_helper[2];

// It keeps a sum in a vector register while it waits.
static void *help(void *shared) {
    register double sum asm("xmm9") = 0.5;
    for (;;) {
        uint64_t value;
        long got = SYS_read;
        asm volatile("syscall"
                     : "+a"(got), "+x"(sum)
                     : "D"((long)to_helper[0]), "S"(&value), "d"(sizeof value)
                     : "rcx", "r11", "memory");
        if (got != sizeof value) _exit(0);
        sum += value % 100;
        *(uint64_t *)shared += sum;
        assert(write(from_helper[1], "", 1) == 1);
    }
}

static void *map_file(const char *name, size_t len, int prot, int flags) {
    int fd = open(name, O_RDWR | O_CREAT, 0600);
    assert(fd >= 0 && !ftruncate(fd, len));
    void *at = mmap(0, len, prot, flags, fd, 0);
    assert(at != MAP_FAILED && !close(fd));
    return at;
}

int main(int argc, char **argv) {
    uint64_t *shared = pages(1, PROT_READ | PROT_WRITE, MAP_SHARED);
    uint64_t *ledger = map_file("ledger", 4096, PROT_READ | PROT_WRITE, MAP_SHARED);
    const uint64_t *data = map_file("data", DATA_BYTES, PROT_READ, MAP_PRIVATE);
    assert(!pipe(to_helper) && !pipe(from_helper));
    if (!fork()) {
        close(to_helper[1]);
        spawn(help, shared);
        pthread_exit(0);
    }
    spawn(help, shared);
    uint64_t value = 1;
    for (long round = 0; round < atol(argv[1]); round++) {
        for (int i = 0; i < STATE_WORDS; i++) state[i] = value = (value ^ state[i]) * 6364136223846793005u + 1;
        char byte;
        assert(write(to_helper[1], &value, sizeof value) == sizeof value && read(from_helper[0], &byte, 1) == 1);
        ledger[round % 512] += value + *shared + data[round * STRIDE % DATA_BYTES / 8];
        value ^= ledger[round / 2 % 512];
        say("round %ld %lx", round, value);
        usleep(5000);
    }
    if (!strcmp(argv[2], "crash")) *(volatile int *)(value & 0xff) = 0;
    if (!strcmp(argv[2], "wait"))
        for (say("waiting");;) usleep(20000);
    _exit(0);
}
