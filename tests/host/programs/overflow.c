// A stack overflow is caught on an alternate stack, and the second one is fatal.
#include "test.h"

static sigjmp_buf escape;
static void on_fault(int number, siginfo_t *info, void *context) { siglongjmp(escape, 1); }
static int deeper(volatile int depth) { return depth < 0 ? 0 : deeper(depth + 1) + depth; }

int main(void) {
    stack_t stack = {.ss_sp = malloc(65536), .ss_size = 65536};
    sigaltstack(&stack, 0);
    handle(SIGSEGV, on_fault, SA_ONSTACK);
    if (!sigsetjmp(escape, 1)) deeper(0);
    say("caught");
    handle(SIGSEGV, on_fault, 0);
    return deeper(0);
}
