// Exceptions, longjmp and coroutines leave functions without returning from them.
#include <csetjmp>
#include <cstdio>
#include <stdexcept>
#include <ucontext.h>

static ucontext_t outer, inner;
static std::jmp_buf escape;

struct Noisy {
    int depth;
    ~Noisy() { std::printf("unwound %d\n", depth); }
};

static void descend(int depth) {
    Noisy noisy{depth};
    if (depth == 2) throw std::runtime_error("thrown");
    descend(depth + 1);
}

static void coroutine() {
    for (int i = 0;; i++) std::printf("yield %d\n", i), swapcontext(&inner, &outer);
}

int main() {
    try {
        descend(0);
    } catch (const std::exception &error) {
        std::puts(error.what());
    }
    static char stack[65536];
    getcontext(&inner);
    inner.uc_stack = {stack, 0, sizeof stack};
    makecontext(&inner, coroutine, 0);
    for (int i = 0; i < 3; i++) swapcontext(&outer, &inner);
    if (!setjmp(escape)) std::longjmp(escape, 1);
}
