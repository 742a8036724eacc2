// Runs its argument in each way in which XLA may run ptxas, where it finds no nvJitLink.
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

extern char **environ;

void *GetPjrtApi(void) { return environ; }

int main(int argc, char **argv) {
    char *words[] = {argv[1], "kernel.ptx", 0};
    pid_t child;
    GetPjrtApi();
    if (posix_spawn(&child, argv[1], 0, 0, words, environ) || wait(0) < 0) return 1;
    if (posix_spawnp(&child, argv[1], 0, 0, words, environ) || wait(0) < 0) return 1;
    if (fork() == 0) execv(argv[1], words);
    return wait(0) < 0;
}
