// Prints what each form of `rcpps` and `rsqrtps` leaves in a whole register. With an argument, it also uses AES.
#include <stdio.h>

float inputs[16] __attribute__((aligned(32))) = {1, 3, -7, 1e30, 0, 1e-40, 5e-7, 3e38, 9, 10, 11, 12, 13, 14, 15, 17};

#define TRY(code) \
    __asm__ volatile("vmovups (%1), %%ymm1; vmovups 32(%1), %%ymm9; vmovups 16(%1), %%ymm2;" code ";" \
                     "vmovups %%ymm9, (%0)" : : "r"(out), "r"(inputs) : "xmm1", "xmm2", "xmm9", "memory"); \
    for (int i = 0; i < 8; i++) printf("%08x%c", out[i], " \n"[i == 7]), sum += out[i];

#define FORMS(name) \
    TRY(name "ps %%xmm1, %%xmm9") TRY(name "ps inputs(%%rip), %%xmm9") TRY(name "ss %%xmm1, %%xmm9") \
    TRY(name "ss 4(%1), %%xmm9") TRY("v" name "ps %%xmm1, %%xmm9") TRY("v" name "ps (%1), %%ymm9") \
    TRY("v" name "ps %%ymm9, %%ymm9") TRY("v" name "ss %%xmm1, %%xmm2, %%xmm9") TRY("v" name "ss 8(%1), %%xmm2, %%xmm9")

int main(int count, char **words) {
    unsigned out[8], sum = 0;
    FORMS("rcp") FORMS("rsqrt")
    if (count > 1) __asm__ volatile("aesenc %%xmm1, %%xmm1" : : : "xmm1");
    // The sum is in a register at an event.
    __asm__ volatile("rdtsc" : : "b"(sum) : "rax", "rdx");
}
