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

    // More readings of the clock than the fast path's buffer holds.
    uint64_t mixed = 0;
    for (int i = 0; i < 10000; i++) {
        struct timespec now;
        assert(!clock_gettime(CLOCK_MONOTONIC, &now));
        mixed = mixed * 31 + (i % 2 ? __rdtsc() : __rdtscp(&core)) + core + now.tv_nsec;
    }
    WITNESS(mixed);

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

    // As in glibc, the area has the size that cpuid gives, and the mask names more. The page after it is not mapped.
    __cpuid_count(0xd, 0, words[0], words[1], words[2], words[3]);
    char *end = pages(5, PROT_READ | PROT_WRITE, MAP_PRIVATE) + 4 * 4096, *tight = end - (words[1] + 63) / 64 * 64;
    assert(!munmap(end, 4096));
    uint64_t mask = 0xee, kept;
    __asm__ volatile("movq %2, %%xmm1; xsave (%2); xsaveopt -0xee(%2, %%rax); pxor %%xmm1, %%xmm1;"
                     "xrstor (%2); xrstor -0xee(%2, %%rax); movq %%xmm1, %1"
                     : "+a"(mask), "=&r"(kept) : "r"(tight), "d"(0) : "xmm1", "memory");
    assert(mask == 0xee && kept == (uint64_t)tight);
    __asm__ volatile("xsave %0; xrstor %0" : "+m"(area) : "a"(0xee), "d"(0));
    witness(area, 832);
    say("done");
}
