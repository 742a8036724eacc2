// f32 and f64 in every rounding mode, against the host's own rounding, and the mathematical library.
#include <fenv.h>

#include "case.h"

template <class F> auto rounded(int mode, F compute) {
    fesetround(mode);
    volatile auto result = compute();
    fesetround(FE_TONEAREST);
    return result;
}

#define IN_MODE(name, suffix, mode, host, ...) put(EITHER(name##suffix(__VA_ARGS__), rounded(mode, [&] { return host; })))
#define IN_ALL_MODES(name, ...) \
    IN_MODE(name, _rn, FE_TONEAREST, __VA_ARGS__), IN_MODE(name, _rz, FE_TOWARDZERO, __VA_ARGS__), \
    IN_MODE(name, _rd, FE_DOWNWARD, __VA_ARGS__), IN_MODE(name, _ru, FE_UPWARD, __VA_ARGS__)

template <class T> BOTH void plain(Results &put, T a, T b) {
    put(a + b), put(a - b), put(a * b), put(a / b), put(-a), put(fabs(a)), put(copysign(a, b));
    put(floor(a)), put(ceil(a)), put(trunc(a)), put(rint(a)), put(round(a)), put(fmod(a, b));
    put((a < b) + 2 * (a <= b) + 4 * (a == b) + 8 * (a != b) + 16 * !(a > b) + 32 * !(a >= b));
    put(isnan(a) + 2 * !!isinf(a) + 4 * isfinite(a) + 8 * !!signbit(a == a ? a : 0));
    bool ordinary = a == a && b == b && a != b;
    put(ordinary ? fmin(a, b) : 0), put(ordinary ? fmax(a, b) : 0), put(fmax(T(NAN), b == b ? b : 0));
}

// Library functions may be a few units in the last place off.
template <class T> BOTH void library(Results &put, T x) {
    T tolerance = sizeof(T) == 4 ? 1e-5 : 1e-13, y = fabs(x) + T(0.5);
    auto near = [&](T a, T b) { put(fabs(a - b) <= tolerance * (1 + fabs(b))); };
    near(exp(log(y)), y), near(sin(x) * sin(x) + cos(x) * cos(x), 1), near(pow(y, T(3)), y * y * y);
    near(tan(atan(x)), x), near(tanh(x), sinh(x) / cosh(x)), near(erf(x) + erfc(x), 1), near(cbrt(y * y * y), y);
    near(exp2(log2(y)), y), near(tgamma(y + 1), y * tgamma(y)), near(hypot(x, y), sqrt(x * x + y * y));
    put(int(lrint(sin(x * 1e6f) * 64))), put(int(lrint(EITHER(rsqrt(y), 1 / sqrt(y)) * 64)));
}

BOTH int clamped(double x) { return x != x ? 0 : x >= INT_MAX ? INT_MAX : x <= INT_MIN ? INT_MIN : int(x); }

BOTH void compute(Results &put, unsigned thread) {
    volatile float a = sample_float(thread, 0), b = sample_float(thread, 1), c = sample_float(thread, 2);
    volatile double x = sample_double(thread, 0), y = sample_double(thread, 1), z = sample_double(thread, 2);
    volatile int64_t n = sample(thread, 3);
    plain<float>(put, a, b), plain<double>(put, x, y);
    IN_ALL_MODES(__fadd, a + b, a, b), IN_ALL_MODES(__fsub, a - a, a, a), IN_ALL_MODES(__fmul, a * b, a, b);
    IN_ALL_MODES(__fdiv, a / b, a, b), IN_ALL_MODES(__frcp, 1 / a, a), IN_ALL_MODES(__fsqrt, sqrtf(a), a);
    IN_ALL_MODES(__fmaf, fmaf(a, b, c), a, b, c), IN_ALL_MODES(__fma, fma(x, y, z), x, y, z);
    IN_ALL_MODES(__dadd, x + y, x, y), IN_ALL_MODES(__dmul, x * y, x, y), IN_ALL_MODES(__ddiv, x / y, x, y);
    IN_ALL_MODES(__drcp, 1 / x, x), IN_ALL_MODES(__dsqrt, sqrt(x), x), IN_ALL_MODES(__double2float, float(x), x);
    IN_ALL_MODES(__int2float, float(int(n)), n), IN_ALL_MODES(__uint2float, float(unsigned(n)), n);
    IN_ALL_MODES(__ll2float, float(n), n), IN_ALL_MODES(__ll2double, double(n), n);
    IN_ALL_MODES(__float2int, clamped(nearbyintf(a)), a);
    put(double(a)), put(float(uint64_t(n))), put(double(uint64_t(n))), put(float(short(n)));
    put(fabs(x) < 9e18 ? int64_t(x) : 0), put(a >= 0 && a < 4e9f ? unsigned(a) : 0);
    put(EITHER(__saturatef(a), a > 0 ? a < 1 ? +a : 1 : 0));
    library<float>(put, thread / 64.0f - 3), library<double>(put, thread / 64.0 - 3);
}

EACH_THREAD(compute, compute)
