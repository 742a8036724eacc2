// Calls that are asked only how long their answer is.
#include "test.h"
#include <netinet/in.h>

static void *idle(void *unused) { return pause(), unused; }

static void ask(void) {
    int datagrams = socket(AF_INET, SOCK_DGRAM, 0), pair[2];
    socklen_t length = 0;
    assert(!getsockname(datagrams, NULL, &length));
    say("name %u", length);
    assert(!socketpair(AF_UNIX, SOCK_DGRAM, 0, pair));
    length = 0;
    assert(!getpeername(pair[0], NULL, &length));
    say("peer %u", length);
    length = 0;
    int result = getsockopt(pair[0], SOL_SOCKET, SO_PEERGROUPS, NULL, &length);
    say("groups %d %u", result, length);
    length = 1;
    struct sockaddr_in cut;
    assert(!getsockname(datagrams, (struct sockaddr *)&cut, &length));
    say("cut %u", length);
}

int main(void) {
    ask();
    // With another thread, the kernel gets scratch buffers.
    spawn(idle, 0);
    ask();
}
