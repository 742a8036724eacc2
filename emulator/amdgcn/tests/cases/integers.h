// Integer arithmetic, on values that differ between lanes and on values that the scalar unit takes.
namespace integers {

template <class T> BOTH void arithmetic(Results &put, T a, T b, T c) {
    using U = typename std::make_unsigned<T>::type;
    constexpr unsigned bits = 8 * sizeof(T);
    put(U(a) + U(b) * U(c)), put(U(a) - U(b) + U(c)), put((a & b) | (~a & c)), put(~(a ^ b) | c);
    put(U(a) << U(b) % bits), put(a >> U(c) % bits), put(T(a < b ? a : b)), put(T(a >= c ? a : c));
    put(T(b == 0 || b == T(-1) ? 7 : a / b)), put(T(c == 0 || c == T(-1) ? 7 : a % c)), put(T(a / 7 + b % 1000));
    put((a == b) + 2 * (a <= c) + 4 * (b > c && a != 0) + 8 * (a > 300 || b < 40000));
}

BOTH inline void all(Results &put, unsigned seed) {
    uint64_t x = sample(seed, 0), y = sample(seed, 1), z = sample(seed, 2);
    unsigned a = x, b = y, c = z;
    arithmetic<int>(put, a, b, c), arithmetic<unsigned>(put, a, b, c);
    arithmetic<int64_t>(put, x, y, z), arithmetic<uint64_t>(put, x, y, z);
    put(uint64_t(a) * b + z), put(uint64_t(int64_t(int(a)) * int(b)) + z), put(uint64_t((unsigned __int128)x * y >> 64));
    put(__builtin_popcount(a) + 64 * __builtin_popcountll(y)), put(a ? __builtin_clz(a) : 99), put(y ? __builtin_ctzll(y) : 99);
    put(x ? __builtin_clzll(x) : 99), put(__builtin_bswap32(a)), put(a << c % 32 | b >> (31 - c % 32) >> 1);
    put(a >> 5 & 0x7ff), put(int(b << 7) >> 19), put(int64_t(x << 9) >> 30), put((a & 0xffffff) * (b & 0xffffff) + c);
    put(unsigned(int(a << 8) >> 8) * unsigned(int(b << 8) >> 8)), put(a | 1 << b % 32), put(c & ~(1 << b % 32));
    put(a + b < a ? ~0u : a + b), put(a > b ? a - b : 0), put(a > b ? a - b : b - a), put(int(a) < 0 ? 0 - a : a);
    put(int(a) < -5 ? -5 : int(a) > 900 ? 900 : int(a)), put((a << 3) + b), put((a + b) << 2), put((a ^ b) + c);
    put(int(int8_t(a)) + int16_t(b)), put((a & 0xffff) | b << 16), put((a >> 8 & 0xff) | (b & 0xff00) | c << 24);
    unsigned reversed = 0;
    for (int at = 0; at < 32; at++) reversed |= (a >> at & 1) << (31 - at);
    put(EITHER(__brev(a), reversed));
}

BOTH inline void compute(Results &put, unsigned thread) {
    all(put, thread);
    all(put, EITHER(__builtin_amdgcn_readfirstlane(thread), thread - thread % WIDTH % WAVE));
}

}
