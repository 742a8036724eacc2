// Arithmetic in each rounding mode, which is set as the device library's `__fadd_ru` and its kin set it.
#include <fenv.h>

namespace rounding {

#ifdef __HIP_DEVICE_COMPILE__
#define SET(field, mode) "\ns_setreg_imm32_b32 hwreg(HW_REG_MODE, " #field ", 2), " mode "\n"
#define ROUNDED(field, instruction, on_host) \
    asm volatile(SET(field, "%4") instruction SET(field, "0") : "=v"(result) : "v"(a), "v"(b), "v"(c), "i"(MODE)); \
    put(result);
#else
#define ROUNDED(field, instruction, on_host) \
    fesetround(MODE == 1 ? FE_UPWARD : MODE == 2 ? FE_DOWNWARD : FE_TOWARDZERO); \
    result = on_host, fesetround(FE_TONEAREST), put(result);
#endif

template <int MODE> BOTH void singles(Results &put, float a, float b, float c) {
    float result;
    ROUNDED(0, "v_add_f32 %0, %1, %2", a + b)
    ROUNDED(0, "v_sub_f32 %0, %1, %1", a - a)
    ROUNDED(0, "v_subrev_f32 %0, -%1, %2", b + a)
    ROUNDED(0, "v_mul_f32 %0, %1, %2", a * b)
    ROUNDED(0, "v_fma_f32 %0, %1, %2, %3", fmaf(a, b, c))
}

template <int MODE> BOTH void doubles(Results &put, double a, double b, double c) {
    double result;
    ROUNDED(2, "v_add_f64 %0, %1, -%2", a - b)
    ROUNDED(2, "v_mul_f64 %0, %1, %2", a * b)
    ROUNDED(2, "v_fma_f64 %0, %1, %2, %3", fma(a, b, c))
}

template <int MODE> BOTH void both(Results &put, unsigned thread) {
    singles<MODE>(put, sample_float(thread, 0), sample_float(thread, 1), sample_float(thread, 2));
    doubles<MODE>(put, sample_double(thread, 0), sample_double(thread, 1), sample_double(thread, 2));
}

BOTH inline void compute(Results &put, unsigned thread) { both<1>(put, thread), both<2>(put, thread), both<3>(put, thread); }

}
