// Memory, mapped files and the output are reached by paths and descriptors that do not look like theirs.
#include "test.h"

static volatile int knob;

static void poke_child(int (*open_memory)(pid_t), int value) {
    int go[2];
    assert(!pipe(go));
    pid_t child = fork();
    if (!child) {
        assert(read(go[0], &(char){0}, 1) == 1);
        say("the child sees %d", knob);
        _exit(0);
    }
    assert(pwrite(open_memory(child), &value, sizeof value, (off_t)&knob) == sizeof value && write(go[1], "", 1) == 1);
    status_of(child);
}

static int below_proc(pid_t pid) {
    char path[40];
    sprintf(path, "%d/mem", pid);
    return openat(open("/proc", O_RDONLY), path, O_RDWR);
}

static int by_link(pid_t pid) {
    char path[40];
    sprintf(path, "/proc/%d/task/%d/mem", pid, pid);
    assert(!symlink(path, "link"));
    return open("link", O_WRONLY);
}

int main(void) {
    assert(!symlink("/dev/stdout", "log"));
    poke_child(below_proc, 42);
    poke_child(by_link, 43);

    // The file is mapped while nothing can write it.
    int file = open("data", O_WRONLY | O_CREAT, 0600);
    assert(write(file, "old", 3) == 3 && !close(file));
    const char *private = mmap(0, 4096, PROT_READ, MAP_PRIVATE, open("data", O_RDONLY), 0);
    assert(!link("data", "other name"));
    assert(write(open("other name", O_WRONLY), "new", 3) == 3);
    say("%s", private);
    assert(write(open("data", O_WRONLY | O_TRUNC), "x", 1) == 1);
    say("%s", private);
    char *shared = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, open("data", O_RDWR), 0);
    *(volatile char *)shared = 'y';
    say("%s", private);

    assert(write(open("log", O_WRONLY | O_APPEND), "through a link\n", 15) == 15);
}
