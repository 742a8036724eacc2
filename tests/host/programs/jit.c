// Code that changes: in place, through mprotect, through a twin mapping, and after a fork.
#include "test.h"
#include <dlfcn.h>

static void emit(char *at, int value) { at[0] = 0xb8, memcpy(at + 1, &value, 4), at[5] = 0xc3; }
static int call(void *at) { return ((int (*)(void))at)(); }
static void rewrite(char *page, int value) {
    mprotect(page, 4096, PROT_READ | PROT_WRITE), emit(page, value), mprotect(page, 4096, PROT_READ | PROT_EXEC);
}

int main(void) {
    int file = memfd_create("code", 0);
    assert(!ftruncate(file, 4096));
    char *open = pages(2, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE) + 4093, *flipped = pages(1, 0, MAP_PRIVATE);
    char *writable = mmap(0, 4096, PROT_WRITE, MAP_SHARED, file, 0), *twin = mmap(0, 4096, PROT_READ | PROT_EXEC, MAP_SHARED, file, 0);
    for (int i = 0; i < 3; i++) {
        emit(open, i), rewrite(flipped, 10 + i), emit(writable, 20 + i);
        say("%d %d %d", call(open), call(flipped), call(twin));
        munmap(flipped, 4096);
        mmap(flipped, 4096, 0, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    }
    // The first instruction rewrites the operand of the second: mov [rip + 1], dil; mov al, 0; ret
    memcpy(open, "\x40\x88\x3d\x01\0\0\0\xb0\0\xc3", 10);
    for (int i = 1; i < 3; i++) say("%d", ((char (*)(int))open)(i));

    pid_t child = fork();
    rewrite(flipped, !child);
    for (int i = 0; i < 30; i++) sched_yield(), assert(call(flipped) == !child);
    if (!child) return 0;
    say("%d", status_of(child));
    for (int i = 0; i < 2; i++) {
        void *library = dlopen("libm.so.6", RTLD_LAZY);
        say("%f", ((double (*)(double))dlsym(library, i ? "cos" : "sin"))(1));
        dlclose(library);
    }
}
