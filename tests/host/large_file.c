// Reads a few words of the large file `data` through a mapping, and then does what its argument says.
#include "programs/test.h"

#define MB (1L << 20)

static char *view;
static long size;

static void show(long megabyte) { say("%ld: %lx", megabyte, *(volatile long *)(view + megabyte * MB)); }

// For a debugger to call.
long word_at(long megabyte) { return *(long *)(view + megabyte * MB); }

static void *show_in_thread(void *megabyte) {
    show((long)megabyte);
    return 0;
}

int main(int argc, char **argv) {
    const char *how = argv[1];
#define IS(name) !strcmp(how, name)
    int file = open("data", O_RDWR);
    size = lseek(file, 0, SEEK_END);
    view = mmap(0, size, PROT_READ, IS("protect") ? MAP_SHARED : MAP_PRIVATE, file, 0);
    show(20);
    char line[16];
    if (IS("unmap")) {
        munmap(view, size);
    } else if (IS("discard")) {
        madvise(view, size, MADV_DONTNEED);
        show(40);
    } else if (IS("replace")) {
        mmap(view + 16 * MB, 8 * MB, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
        show(20);
    } else if (IS("move")) {
        char *room = mmap(0, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        view = mremap(view, size, 10 * MB, MREMAP_MAYMOVE | MREMAP_FIXED, room);
        show(5);
    } else if (IS("print")) {
        write(1, view + 40 * MB + 8, 5);
    } else if (IS("copy")) {
        mprotect(view, size, PROT_READ | PROT_WRITE);
        view[40 * MB] = 'x';
        show(40);
    } else if (IS("thread")) {
        pthread_t thread;
        pthread_create(&thread, 0, show_in_thread, (void *)40);
        pthread_join(thread, 0);
    } else if (IS("fork") || IS("kill")) {
        int ready[2];
        pipe(ready);
        int child = fork();
        if (!child) {
            show(40);
            write(ready[1], "", 1);
            while (IS("kill")) pause();
            _exit(0);
        }
        read(ready[0], line, 1);
        if (IS("kill")) kill(child, SIGKILL);
        waitpid(child, 0, 0);
    } else if (IS("exec")) {
        execl("/bin/true", "true", NULL);
    } else if (IS("crash")) {
        view[0] = 0;
    } else if (IS("write")) {
        pwrite(file, "changed", 7, 20 * MB);
        show(20);
    } else if (IS("truncate")) {
        open("data", O_WRONLY | O_TRUNC);
    } else if (IS("protect")) {
        mprotect(view, size, PROT_READ | PROT_WRITE);
        view[20 * MB] = 'x';
        show(20);
    } else if (IS("straddle")) {
        usleep(300000);
        say("%d", *(volatile char *)(view + 20 * MB - 4096));
    } else if (IS("wait")) {
        while (fgets(line, sizeof line, stdin)) show(20);
    } else if (IS("spin")) {
        for (long megabyte = 0;; megabyte = (megabyte + 3) % (size / MB)) {
            for (volatile int i = 0; i < 10000000; i++) {}
            show(megabyte);
        }
    }
    return 0; // end
}
