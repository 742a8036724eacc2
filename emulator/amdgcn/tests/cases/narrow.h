// Bytes and halves, alone and packed.
namespace narrow {

template <class T> BOTH void small(Results &put, T a, T b, T c) {
    put(int(T(a + b))), put(int(T(unsigned(a) * b + c))), put(int(T(a >> (b & 7)))), put(int(T(unsigned(a) << (c & 7))));
    put(int(a < b ? a : b)), put(int(T(b ? a / b : 0))), put((a > c) + 2 * (b == c)), put(float(a));
}

template <class V> BOTH void packed(Results &put, unsigned x, unsigned y) {
    V a = as<V>(x), b = as<V>(y);
    put(as<unsigned>(V(a + b))), put(as<unsigned>(V(a * b - a))), put(as<unsigned>(V(a >> (b & 7)))), put(as<unsigned>(V(a > b ? a : b)));
    put(as<unsigned>(V(a << 3) ^ V{b[1], a[0]}));
}

// The host computes in float, so each step is rounded here.
BOTH inline _Float16 round(double value) { return _Float16(value); }
BOTH inline _Float16 sample_half(unsigned thread, unsigned which) {
    uint16_t bits = sample(thread, which);
    return as<_Float16>(uint16_t(thread % 4 ? (bits & 0x8fff) + 0x3400 : bits));
}

BOTH inline void compute(Results &put, unsigned thread) {
    unsigned x = sample(thread, 0), y = sample(thread, 1), z = sample(thread, 2);
    small<int8_t>(put, x, y >> 8, z >> 24), small<uint8_t>(put, x >> 16, y, z);
    small<int16_t>(put, x, y >> 16, z), small<uint16_t>(put, x >> 16, y, z);
    packed<Vector<uint16_t, 2>>(put, x, y), packed<Vector<int16_t, 2>>(put, x & 0x807f807f, y & 0x7f007f);
    packed<Vector<uint8_t, 4>>(put, x, y);

    _Float16 a = sample_half(thread, 0), b = sample_half(thread, 1), c = sample_half(thread, 2);
    put(float(_Float16(a + b))), put(float(_Float16(a * -c))), put(float(_Float16(sample_float(thread, 3)))), put((a < b) + 2 * (b >= c));
    put(float(EITHER(__builtin_fmaf16(a, b, c), round(double(a) * double(b) + double(c))))), put(fmaf(a, b, sample_float(thread, 3)));
    put(float(EITHER(__builtin_floorf16(a), round(floor(double(a)))))), put(float(_Float16(int16_t(x)))), put(fabsf(b) < 3e4f ? int(int16_t(b)) : 0);
    Vector<_Float16, 2> pair{a, b}, other{c, a}, sum = pair + other, product = sum * Vector<_Float16, 2>{other[1], -other[0]};
    put(float(product[0])), put(float(product[1]));
    Vector<float, 2> wide{sample_float(thread, 0), sample_float(thread, 1)};
    wide = wide * Vector<float, 2>{wide[1], 2} - 1.0f;
    put(wide[0]), put(wide[1]);

    int dot = z;
    for (int at = 0; at < 32; at += 8) dot = unsigned(dot) + int8_t(x >> at) * int8_t(y >> at);
#if WAVE == 32
    put(EITHER(__builtin_amdgcn_sudot4(true, x, true, y, z, false), dot));
#else
    put(EITHER(__builtin_amdgcn_sdot4(x, y, z, false), dot));
#endif
    Vector<_Float16, 2> whole{_Float16(int8_t(x)), _Float16(int8_t(y))};
    put(EITHER(__builtin_amdgcn_fdot2(whole, whole, 0.5f, false), int8_t(x) * int8_t(x) + int8_t(y) * int8_t(y) + 0.5f));
}

}
