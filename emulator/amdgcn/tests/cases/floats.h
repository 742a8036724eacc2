// Floating-point operations whose results are exactly defined.
namespace floats {

template <class T> BOTH void arithmetic(Results &put, T a, T b, T c) {
    using std::fabs;
    put(a + b), put(c - a * b), put(-fabs(a) * 4), put(a / b), put(1 / c), put(std::fma(a, -b, c)), put(std::fma(a, T(1.7), c));
    put(std::floor(a)), put(std::ceil(b)), put(std::trunc(c)), put(std::rint(a)), put(std::round(b) + 0), put(std::copysign(a, b));
    put(std::fmod(a, b)), put(std::ldexp(a, int(as<unsigned>(float(b)) % 600) - 300));
    put((a < b) + 2 * (a >= c) + 4 * !(b > c) + 8 * (a == c) + 16 * (a != a) + 32 * std::isinf(b) + 64 * std::isfinite(c));
    int exponent = 0;
    put(std::isfinite(a) ? std::frexp(a, &exponent) : 0), put(exponent);
    if (a != a || b != b || c != c) a = 2, b = -3, c = T(0.25);
    put(std::fmin(a, b) + 0), put(std::fmax(std::fmax(a, b), c) + 0), put(std::fmin(std::fmax(a * b, T(0)), T(1)) + 0);
    put(fabs(a) < 2e9 ? int(a) : 0), put(b > 0 && b < 4e9 ? unsigned(b) : 0), put(fabs(c) < 9e18 ? int64_t(c) : 0);
}

BOTH inline void compute(Results &put, unsigned thread) {
    float a = sample_float(thread, 0), b = sample_float(thread, 1);
    double x = sample_double(thread, 0), y = sample_double(thread, 1);
    arithmetic(put, a, b, sample_float(thread, 2)), arithmetic(put, x, y, sample_double(thread, 2));
    put(sqrtf(a)), put(sqrt(x)), put(float(x)), put(double(b));
    // Quotients of any size, so that a division must scale its operands.
    for (unsigned round = 0; round < 24; round++) {
        uint64_t top = sample(thread + round * THREADS, 3), bottom = sample(thread + round * THREADS, 4);
        put(as<float>(unsigned(top)) / as<float>(unsigned(bottom))), put(as<double>(top) / as<double>(bottom));
    }
    uint64_t n = sample(thread, 5);
    put(float(int(n))), put(float(unsigned(n))), put(float(n)), put(float(int64_t(n))), put(float(uint8_t(n >> 8)));
    put(double(int(n))), put(double(unsigned(n))), put(double(n)), put(double(int64_t(n)));
}

}
