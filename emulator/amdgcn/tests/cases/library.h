// The mathematical library. Its results are compared with the host's to within a tolerance, all as doubles.
namespace library {

template <class T> BOTH void functions(Results &put, T a, T b) {
    using namespace std;
    T unit = a / (fabs(a) + 1), small = 20 * unit, size = fabs(a);
    for (T value : {sin(a), cos(b), tan(small), sin(a * T(1e30)), asin(unit), acos(unit), atan(a), atan2(a, b), exp(small),
                    exp2(small), expm1(unit), log(size), log2(size), log10(size), log1p(size), pow(size, unit), cbrt(a),
                    hypot(a, b), sinh(small), cosh(small), tanh(a), asinh(a), erf(unit), erfc(4 * unit), tgamma(2 + unit),
                    lgamma(30 + small), remainder(a, b), T(EITHER(rsqrt(double(size)), 1 / sqrt(size)))})
        put(double(value));
}

BOTH inline void compute(Results &put, unsigned thread) {
    float a = sample_float(thread, 0), b = sample_float(thread, 1);
    functions(put, a, b), functions(put, sample_double(thread, 0), sample_double(thread, 1));
    float angle = 0.2f + thread / 500.0f;
    put(double(EITHER(__sinf(angle), sinf(angle)))), put(double(EITHER(__cosf(angle), cosf(angle))));
    put(double(EITHER(__expf(angle), expf(angle)))), put(double(EITHER(__logf(angle + 2), logf(angle + 2))));
}

}
