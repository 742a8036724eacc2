// Does one thing that cannot be recorded, after some output.
#include "programs/test.h"

int main(int argc, char **argv) {
    int fd = argc > 2 ? open(argv[2], O_CREAT | O_RDWR, 0600) : -1;
    say("before");
    switch (argv[1][0]) {
    case 'i': __asm__ volatile("int $0x80" : : "a"(20)); break;
    case 'd': ioctl(open("/dev/full", O_RDONLY), 0x4321, 0); break;
    case 'm': mmap((void *)0x70000000, 4096, PROT_READ, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); break;
    case 't': __asm__ volatile("pushf; orl $0x100, (%rsp); popf; nop"); break;
    case 'k': syscall(SYS_delete_module, 0, 0); break;
    case 's': ftruncate(fd, 4096), mmap(0, 4096, PROT_WRITE, MAP_SHARED, fd, 0), argc > 3 && (say("mapped"), pause()); break;
    case 'l': if (fork()) break;
    case 'w': pause();
    }
}
