// Maps a file, and prints its start whenever a line comes in. With `spin`, it waits for a change by itself.
#include "programs/test.h"

int main(int argc, char **argv) {
    int is_writable = !strcmp(argv[1], "writable");
    int flags = !strcmp(argv[1], "private") ? MAP_PRIVATE : MAP_SHARED;
    int file = open(argv[2], is_writable ? O_RDWR : O_RDONLY);
    volatile char *view = mmap(0, 4096, is_writable ? PROT_READ | PROT_WRITE : PROT_READ, flags, file, 0);
    char first = *view, line[16];
    do {
        say("%s", view);
        while (argc > 3 && *view == first) {}
    } while (fgets(line, sizeof line, stdin));
}
