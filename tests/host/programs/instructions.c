// Instructions whose results are logged, and what the cache must not show.
// flags: -mrdrnd
#include "test.h"
#include <cpuid.h>
#include <fenv.h>
#include <x86intrin.h>

int main(void) {
    unsigned words[4], core;
    unsigned long long values[3] = {__rdtsc(), __rdtscp(&core)};
    assert(_rdrand64_step(&values[2]) && values[1] > values[0]);
    __cpuid(1, words[0], words[1], words[2], words[3]);
    WITNESS(values), WITNESS(words), WITNESS(core);

    uint64_t rcx, next, rax = SYS_getpid;
    __asm__ volatile("syscall; 1: lea 1b(%%rip), %1" : "=c"(rcx), "=r"(next), "+a"(rax) : : "r11");
    assert(rcx == next);

    // A segment's base and the direction flag outlast stops.
    uint64_t base = 0x1234000, flags;
    __asm__ volatile("wrgsbase %0; std; rdtsc; lea -128(%%rsp), %%rsp; pushf; pop %1; lea 128(%%rsp), %%rsp; cld"
                     : "+S"(base), "=D"(flags) : : "rax", "rdx");
    sched_yield();
    __asm__ volatile("rdgsbase %0" : "=r"(base));
    assert(base == 0x1234000 && flags & 0x400);

    static char area[16384] __attribute__((aligned(64)));
    __asm__ volatile("fld1; fstp %%st; fnstenv 832(%0); xsave (%0)" : : "D"(area), "a"(7), "d"(0) : "memory");
    witness(area, 832 + 28);

    // As the dynamic linker does, ask for components that the CPU may not have, with room for those that it admits to.
    unsigned leaf = 13, size, subleaf = 0, mask = 0xee;
    __asm__ volatile("cpuid" : "+a"(leaf), "=b"(size), "+c"(subleaf) : : "rdx");
    char *pages = mmap(0, 5 * 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), *end = pages + 4 * 4096;
    assert(!mprotect(end, 4096, PROT_NONE));
    __asm__ volatile("xsave (%1); xrstor (%1)" : "+a"(mask) : "D"(end - (size + 63) / 64 * 64), "d"(0) : "memory");
    assert(mask == 0xee);
    say("done");
}
