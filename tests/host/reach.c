// Does nothing, unless `action` is set: by a third argument, or by a test that alters the trace.
#include "programs/test.h"
#include <arpa/inet.h>

volatile char action __attribute__((section(".data")));

int main(int argc, char **argv) {
    if (argc > 3) action = atoi(argv[3]);
    struct sockaddr_in address = {AF_INET, htons(atoi(argv[2])), {htonl(INADDR_LOOPBACK)}};
    if (action == 1) assert(creat(argv[1], 0600) >= 0);
    if (action == 2) assert(!connect(socket(AF_INET, SOCK_STREAM, 0), (void *)&address, sizeof address));
    // rewarp's own `syscall` instructions, and its code cache.
    if (action == 3 || action == 4)
        __asm__ volatile("call *%0" : : "r"(action == 3 ? 0x70000000L : 0x700000c0L), "a"(SYS_creat), "D"(argv[1]), "S"(0600));
    if (action == 5) *(volatile char *)0x74100000 = 0x90;
    say("%lx", (long)&action);
}
