// Matrix instructions, with the layouts that AMD's examples give.
namespace matrices {

BOTH inline int left(unsigned i, unsigned k) { return (i * 7 + k * 3) % 11 - 5; }
BOTH inline int right(unsigned k, unsigned j) { return (k * 5 + j) % 13 - 6; }
BOTH inline int product(unsigned i, unsigned j, unsigned from, unsigned to) {
    int sum = 1;
    for (unsigned k = from; k < to; k++) sum += left(i, k) * right(k, j);
    return sum;
}

#if WAVE == 32
BOTH inline void compute(Results &put, unsigned thread) {
    if (thread % WIDTH >= 128) return;
    unsigned lane = thread % WIDTH % 32, x = lane % 16, y = lane / 16;
#ifdef __HIP_DEVICE_COMPILE__
    Vector<_Float16, 16> a, b;
    Vector<short, 16> brain_a, brain_b;
    Vector<signed char, 16> bytes_a, bytes_b;
    for (int at = 0; at < 16; at++) {
        a[at] = bytes_a[at] = left(x, at), b[at] = bytes_b[at] = right(at, x);
        brain_a[at] = as<unsigned>(float(a[at])) >> 16, brain_b[at] = as<unsigned>(float(b[at])) >> 16;
    }
    auto singles = __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(a, b, Vector<float, 8>{} + 1);
    auto brains = __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32(brain_a, brain_b, Vector<float, 8>{} + 1);
    auto halves = __builtin_amdgcn_wmma_f16_16x16x16_f16_w32(a, b, Vector<_Float16, 16>{} + _Float16(1), true);
    using Words = Vector<int, 4>;
    auto whole = __builtin_amdgcn_wmma_i32_16x16x16_iu8_w32(true, Words(bytes_a), true, Words(bytes_b), Vector<int, 8>{} + 1, false);
#endif
    for (unsigned at = 0; at < 8; at++) {
        int expected = product(2 * at + y, x, 0, 16);
        put(int(EITHER(singles[at], expected))), put(int(EITHER(brains[at], expected)));
        put(int(EITHER(halves[2 * at + 1], expected))), put(EITHER(whole[at], expected));
    }
}
#else
BOTH inline void compute(Results &put, unsigned thread) {
    if (thread % WIDTH >= 128) return;
    unsigned lane = thread % WIDTH % 64, x = lane % 16, y = lane / 16;
#ifdef __HIP_DEVICE_COMPILE__
    Vector<_Float16, 4> a, b;
    for (int at = 0; at < 4; at++) a[at] = left(x, 4 * y + at), b[at] = right(4 * y + at, x);
    auto singles = __builtin_amdgcn_mfma_f32_16x16x4f32(left(x, y), right(y, x), Vector<float, 4>{} + 1, 0, 0, 0);
    auto halves = __builtin_amdgcn_mfma_f32_16x16x16f16(a, b, Vector<float, 4>{} + 1, 0, 0, 0);
    auto doubles = __builtin_amdgcn_mfma_f64_16x16x4f64(left(x, y), right(y, x), Vector<double, 4>{} + 1, 0, 0, 0);
    auto large = __builtin_amdgcn_mfma_f32_32x32x2f32(left(lane % 32, lane / 32), right(lane / 32, lane % 32), Vector<float, 16>{} + 1, 0, 0, 0);
    auto blocks = __builtin_amdgcn_mfma_f32_16x16x1f32(left(x, y), right(y, x), Vector<float, 16>{} + 1, 0, 0, 0);
#endif
    for (unsigned at = 0; at < 4; at++) {
        put(int(EITHER(singles[at], product(4 * y + at, x, 0, 4)))), put(int(EITHER(halves[at], product(4 * y + at, x, 0, 16))));
        put(int(EITHER(doubles[at], product(y + 4 * at, x, 0, 4))));
    }
    for (unsigned at = 0; at < 16; at++) {
        put(int(EITHER(large[at], product(at / 4 * 8 + lane / 32 * 4 + at % 4, lane % 32, 0, 2))));
        put(int(EITHER(blocks[at], product(4 * y + at % 4, x, at / 4, at / 4 + 1))));
    }
}
#endif

}
