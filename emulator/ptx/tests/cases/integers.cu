// Integer arithmetic of every width, conversions, bit fields and carries.
#include "case.h"

template <class T, class U> BOTH void arithmetic(Results &put, T a, T b, T c) {
    const int bits = 8 * sizeof(T);
    put(T(U(a) + U(b))), put(T(U(a) - U(b))), put(T(1u * U(a) * U(b) + U(c))), put(T(-U(a)));
    if (b == 0 || b == T(-1)) b = 7;
    put(T(a / b)), put(T(a % b)), put(T(a / 10)), put(T(a % 1000));
    put(T(a & b | ~c ^ a)), put(T(U(a) << (c & (bits - 1)))), put(T(a >> (c & (bits - 1))));
    put((a < b) + 2 * (a <= c) + 4 * (b > c) + 8 * (a >= b) + 16 * (a == c) + 32 * (b != c));
    put(a < b ? a : b), put(a > c ? a : c), put(int64_t(a)), put(int8_t(a) + uint16_t(b));
}

BOTH unsigned reversed(unsigned x) {
    unsigned r = 0;
    for (int bit = 0; bit < 32; bit++) r |= (x >> bit & 1) << (31 - bit);
    return r;
}

BOTH unsigned permuted(uint64_t bytes, unsigned selector) {
    unsigned r = 0;
    for (int at = 0; at < 4; at++) r |= unsigned(bytes >> 8 * (selector >> 4 * at & 7) & 255) << 8 * at;
    return r;
}

BOTH int dotted(int a, int b, unsigned c) {
    for (int at = 0; at < 32; at += 8) c += int8_t(a >> at) * int8_t(b >> at);
    return c;
}

template <class F> unsigned bytewise(unsigned a, unsigned b, F f) {
    unsigned r = 0;
    for (int at = 0; at < 32; at += 8) r |= (f(a >> at & 255, b >> at & 255) & 255u) << at;
    return r;
}

BOTH void compute(Results &put, unsigned thread) {
    uint64_t x = sample(thread, 0), y = sample(thread, 1), z = sample(thread, 2);
    unsigned a = x, b = y, c = z;
    arithmetic<int8_t, uint8_t>(put, x, y, z), arithmetic<uint8_t, uint8_t>(put, x, y, z);
    arithmetic<int16_t, uint16_t>(put, x, y, z), arithmetic<uint16_t, uint16_t>(put, x, y, z);
    arithmetic<int, unsigned>(put, x, y, z), arithmetic<unsigned, unsigned>(put, x, y, z);
    arithmetic<int64_t, uint64_t>(put, x, y, z), arithmetic<uint64_t, uint64_t>(put, x, y, z);

    uint64_t pair = uint64_t(b) << 32 | a;
    put(int64_t(int(a)) * int(b)), put(uint64_t(a) * b + z);
    put(EITHER(__umulhi(a, b), unsigned(uint64_t(a) * b >> 32)));
    put(EITHER(__mulhi(a, b), int(int64_t(int(a)) * int(b) >> 32)));
    put(EITHER(__umul64hi(x, y), uint64_t((unsigned __int128)x * y >> 64)));
    put(EITHER(__mul64hi(x, y), int64_t(__int128(int64_t(x)) * int64_t(y) >> 64)));
    put(EITHER(__mul24(a, b), int(int64_t(int(a << 8) >> 8) * (int(b << 8) >> 8))));
    put(EITHER(__umul24(a, b), (a & 0xffffff) * (b & 0xffffff)));
    put(EITHER(__popc(a), __builtin_popcount(a))), put(EITHER(__popcll(x), __builtin_popcountll(x)));
    put(EITHER(__clz(a), a ? __builtin_clz(a) : 32)), put(EITHER(__clzll(x), x ? __builtin_clzll(x) : 64));
    put(EITHER(__ffs(a), __builtin_ffs(a))), put(EITHER(__ffsll(x), __builtin_ffsll(x)));
    put(EITHER(__brev(a), reversed(a))), put(EITHER(__byte_perm(a, b, c), permuted(pair, c)));
    put(EITHER(__funnelshift_l(a, b, c), unsigned(pair << (c & 31) >> 32)));
    put(EITHER(__funnelshift_rc(a, b, c), unsigned(pair >> (c < 32 ? c : 32))));
    put(EITHER(__usad(a, b, c), (a > b ? a - b : b - a) + c));
    put(EITHER(__dp4a(int(a), int(b), int(c)), dotted(a, b, c)));
    put(EITHER(__hadd(int(a), int(b)), int((int64_t(int(a)) + int(b)) >> 1)));
    put(EITHER(__vaddus4(a, b), bytewise(a, b, [](int p, int q) { return p + q > 255 ? 255 : p + q; })));
    put(EITHER(__vabsdiffu4(a, b), bytewise(a, b, [](int p, int q) { return abs(p - q); })));
    put(EITHER(__vmaxs4(a, b), bytewise(a, b, [](int8_t p, int8_t q) { return p > q ? p : q; })));
    put(EITHER(__vcmpltu4(a, b), bytewise(a, b, [](int p, int q) { return -(p < q); })));
    put(a >> 5 & 0x7ff), put(int(a << 7) >> 20), put(x >> 37 & 0xfff), put(a & ~0xff00 | b << 8 & 0xff00);

    unsigned __int128 wide = ((unsigned __int128)x << 64 | y) * z + x - ((unsigned __int128)z << (a & 63));
    put(uint64_t(wide)), put(uint64_t(wide >> 64)), put(uint64_t(wide / (y | 1)));
    uint64_t sum = x + y - z, product = uint64_t(a) * b + z;
#ifdef __CUDA_ARCH__
    asm("{ .reg .b32 a<2>, b<2>, c<2>; mov.b64 {a0, a1}, %2; mov.b64 {b0, b1}, %3; mov.b64 {c0, c1}, %4;\n"
        "{ .reg .b32 p, q; mad.lo.cc.u32 p, a0, b0, c0; madc.hi.u32 q, a0, b0, c1; mov.b64 %1, {p, q}; }\n"
        "add.cc.u32 a0, a0, b0; addc.u32 a1, a1, b1; sub.cc.u32 a0, a0, c0; subc.u32 a1, a1, c1;\n"
        "mov.b64 %0, {a0, a1}; }" : "=l"(sum), "=l"(product) : "l"(x), "l"(y), "l"(z));
#endif
    put(sum), put(product);
}

EACH_THREAD(compute, compute)
