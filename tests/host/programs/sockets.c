// A client and a server on loopback, ancillary data, and the ways to wait for them.
#include "test.h"
#include <arpa/inet.h>
#include <sys/epoll.h>

int main(void) {
    int server = socket(AF_INET, SOCK_STREAM, 0), pair[2], kind;
    struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}}, peer;
    socklen_t len = sizeof address;
    assert(!bind(server, (void *)&address, len) && !listen(server, 1) && !getsockname(server, (void *)&address, &len));
    assert(!socketpair(AF_UNIX, SOCK_DGRAM, 0, pair));
    char text[16] = "", control[CMSG_SPACE(sizeof(int))] = {0};
    struct iovec data = {text, 6};
    struct msghdr message = {.msg_iov = &data, .msg_iovlen = 1, .msg_control = control, .msg_controllen = sizeof control};
    if (!fork()) {
        int client = socket(AF_INET, SOCK_STREAM, 0);
        assert(!connect(client, (void *)&address, len) && send(client, "hello", 5, 0) == 5);
        *(struct cmsghdr *)control = (struct cmsghdr){CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
        *(int *)CMSG_DATA((struct cmsghdr *)control) = 1;
        strcpy(text, "rights");
        assert(sendmsg(pair[1], &message, 0) == 6);
        struct mmsghdr two[2] = {{{.msg_iov = &data, .msg_iovlen = 1}}, {{.msg_iov = &data, .msg_iovlen = 1}}};
        _exit(sendmmsg(pair[1], two, 2, 0) + two[1].msg_len);
    }
    int connection = accept(server, (void *)&peer, &len), waiter = epoll_create1(0), waiting;
    struct epoll_event event = {EPOLLIN, {.u64 = 77}};
    epoll_ctl(waiter, EPOLL_CTL_ADD, connection, &event);
    memset(&event, 0, sizeof event);
    assert(epoll_wait(waiter, &event, 1, -1) == 1);
    fd_set readable;
    FD_ZERO(&readable);
    FD_SET(connection, &readable);
    FD_SET(server, &readable);
    struct pollfd polled = {connection, POLLIN};
    assert(select(64, &readable, 0, 0, 0) == 1 && poll(&polled, 1, -1) == 1 && !ioctl(connection, FIONREAD, &waiting));
    assert(recv(connection, text, 5, MSG_WAITALL) == 5 && !getsockopt(connection, SOL_SOCKET, SO_TYPE, &kind, &len));
    say("%s %lu %d %d %d %d", text, event.data.u64, FD_ISSET(server, &readable), polled.revents, waiting, kind);
    assert(recvmsg(pair[0], &message, 0) == 6);
    dprintf(*(int *)CMSG_DATA(CMSG_FIRSTHDR(&message)), "%s\n", text);
    struct iovec halves[2] = {{text, 2}, {text + 2, 6}};
    struct mmsghdr two[2] = {{{.msg_iov = halves, .msg_iovlen = 1}}, {{.msg_iov = halves + 1, .msg_iovlen = 1}}};
    assert(recvmmsg(pair[0], two, 2, 0, 0) == 2 && wait(&waiting) > 0);
    say("%s %d %d %x", text, two[0].msg_hdr.msg_flags, two[1].msg_len, waiting);
    WITNESS(peer);
}
