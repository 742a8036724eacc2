// Faults show the program's own addresses and registers, and can be resumed.
#include "test.h"

extern char faulting[], dividing[], invalid[], after_break[];
static char *page;
static sigjmp_buf escape;
static __attribute__((used, aligned(4096))) char guarded[4096];

static void on_fault(int number, siginfo_t *info, void *context) {
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    char *pc = (char *)registers[REG_RIP];
    if (number == SIGTRAP) say("trap %d", pc == after_break);
    else if (number == SIGFPE || number == SIGILL) {
        say("signal %d %d", number, pc == (number == SIGFPE ? dividing : invalid) && info->si_addr == pc);
        registers[REG_RIP] += 2;
    } else if (pc == faulting) {
        say("relative %d %lld", info->si_addr == guarded, registers[REG_RSI]);
        mprotect(guarded, 4096, PROT_READ | PROT_WRITE);
    } else if (info->si_addr == page + 4096) {
        say("rep %d", page[100]);
        mprotect(page + 4096, 4096, PROT_READ | PROT_WRITE);
    } else {
        say("jump %d", pc == info->si_addr);
        siglongjmp(escape, 1);
    }
}

int main(void) {
    handle(SIGSEGV, on_fault, 0), handle(SIGFPE, on_fault, 0), handle(SIGILL, on_fault, 0), handle(SIGTRAP, on_fault, 0);
    mprotect(guarded, 4096, PROT_NONE);
    __asm__ volatile("faulting: incl guarded(%%rip)" : : "S"(1234) : "memory");
    __asm__ volatile("dividing: div %%ecx; invalid: ud2; int3; after_break:" : : "c"(0) : "rax", "rdx", "memory");
    page = pages(2, PROT_READ | PROT_WRITE, MAP_PRIVATE);
    mprotect(page + 4096, 4096, PROT_NONE);
    char *to = page;
    size_t count = 6000;
    __asm__ volatile("rep stosb" : "+D"(to), "+c"(count) : "a"(7) : "memory");
    if (!sigsetjmp(escape, 1)) ((void (*)(void))page)();
    if (!sigsetjmp(escape, 1)) ((void (*)(void))8)();
    say("%d %d", guarded[0], page[5999]);
}
