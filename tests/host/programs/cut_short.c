// Calls whose buffer runs into a bad page, and which write more than they count.
#include "test.h"

// The last `room` bytes of three pages, which a bad page follows.
static char *before_bad_page(size_t room) {
    char *start = pages(4, PROT_READ | PROT_WRITE, MAP_PRIVATE), *end = start + 3 * 4096;
    assert(!mprotect(end, 4096, PROT_NONE));
    return end - room;
}

static void entries(size_t room) {
    char *buffer = before_bad_page(room);
    int folder = open("/usr/include", O_RDONLY | O_DIRECTORY);
    syscall(SYS_getdents64, folder, buffer, 4096);
    witness(buffer, room);
    close(folder);
}

static void stream(int ends[2], int is_message) {
    static char data[3 * 4096];
    memset(data, 'd', sizeof data);
    for (int part = 0; part < 3; part++) assert(write(ends[1], data, 4096) == 4096);
    size_t room = 4096 + 1000;
    struct iovec vector = {before_bad_page(room), sizeof data};
    struct msghdr message = {.msg_iov = &vector, .msg_iovlen = 1};
    ssize_t count = is_message ? recvmsg(ends[0], &message, 0) : read(ends[0], vector.iov_base, vector.iov_len);
    assert(count <= (ssize_t)room);
    witness(vector.iov_base, room);
}

int main(void) {
    for (size_t room = 20; room < 140; room += 4) entries(room);
    int ends[2];
    assert(!pipe(ends));
    stream(ends, 0);
    assert(!socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
    stream(ends, 1);
    assert(recvmsg(ends[0], (struct msghdr *)-1, 0) == -1);
    say("done");
}
