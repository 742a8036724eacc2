// The functions of the libraries' double in tests/fake-cuda. A test adds an ENTRY for each.

struct Stack {
    long words[26];
};

long fake_library_call(const char *symbol, long *words, double *vectors);

const char *called;

// It takes as many arguments as any function has, whatever it was given.
long enter(long a, long b, long c, long d, long e, long f, struct Stack stack, double x, double y) {
    struct {
        long first[6];
        struct Stack rest;
    } words = {{a, b, c, d, e, f}, stack};
    return fake_library_call(called, words.first, (double[]){x, y});
}

// So many functions compile far faster as assembly.
#define ENTRY(name)                                                      \
    asm(".text; .globl " #name "; .type " #name ", @function; " #name ":" \
        "lea 1f(%rip), %r11; mov called@GOTPCREL(%rip), %r10; mov %r11, (%r10);" \
        "jmp enter@PLT; 1: .asciz \"" #name "\"");
