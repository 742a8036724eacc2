// A thread watches the buffers that another thread's blocked syscalls fill.
#include "test.h"

static int ends[2];
static volatile char buffer[4];

static void *receive(void *unused) {
    struct iovec second = {(char *)buffer + 1, 1}, third = {(char *)buffer + 2, 1};
    struct msghdr message = {.msg_iov = &third, .msg_iovlen = 1};
    assert(read(ends[0], (char *)buffer, 1) == 1 && readv(ends[0], &second, 1) == 1 && recvmsg(ends[0], &message, 0) == 1);
    // An ordinary path lets this one start on the fast path.
    assert(read(open("fifo", O_RDWR), (char *)buffer + 3, 1) == 1);
    return 0;
}

int main(void) {
    assert(!socketpair(AF_UNIX, SOCK_STREAM, 0, ends) && !mkfifo("fifo", 0600));
    int fifo = open("fifo", O_RDWR);
    pthread_t thread = spawn(receive, 0);
    for (int i = 0; i < 4; i++) {
        usleep(10000);
        assert(write(i < 3 ? ends[1] : fifo, "abcd" + i, 1) == 1);
        long spins = 0;
        while (!buffer[i]) spins++;
        WITNESS(spins);
    }
    pthread_join(thread, 0);
    say("%.4s", (char *)buffer);
}
