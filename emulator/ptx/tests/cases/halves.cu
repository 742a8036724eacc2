// f16, bf16 and fp8, against the host versions of the same functions in NVIDIA's headers.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include "case.h"

template <class H, class Pair> BOTH void arithmetic(Results &put, H a, H b, H c) {
    put(float(a + b)), put(float(a - b)), put(float(a * b)), put(float(-a)), put(float(__habs(a)));
    put((a < b) + 2 * (a == c) + 4 * __hgeu(a, b) + 8 * __hisnan(c) + 16 * !!__hisinf(a));
    put(float(__hmax(a, b))), put(float(__hmin_nan(a, b)) + 0.0f), put(float(__hadd_sat(a, b)) + 0.0f);
    Pair p{a, b}, q{b, c};
    for (Pair it : {p + q, p * q, __hlt2(p, q), __hmin2(p, q), __lowhigh2highlow(p)}) put(float(it.x)), put(float(it.y));
    put(__hgt2_mask(p, q));
}

BOTH void compute(Results &put, unsigned thread) {
    float x = sample_float(thread, 0), y = sample_float(thread, 1) * 1e-4f;
    uint64_t bits = sample(thread, 2);
    double z = sample_double(thread, 3);
    arithmetic<__half, __half2>(put, x, y, __ushort_as_half(bits));
    arithmetic<__nv_bfloat16, __nv_bfloat162>(put, x, y, __ushort_as_bfloat16(bits));
    for (float it : {x, y, x * 1e3f}) {
        put(float(__float2half_rz(it))), put(float(__float2half_rd(it))), put(float(__float2half_ru(it)));
        put(float(__float2bfloat16_rz(it))), put(float(__nv_fp8_e4m3(it))), put(float(__nv_fp8_e5m2(it)));
    }
    put(float(__double2half(z))), put(float(__double2bfloat16(z))), put(float(__int2half_rn(bits)));
    put(__half2int_rz(x)), put(__half2ushort_rz(x)), put(__half22float2(__floats2half2_rn(x, y)).y);
    __half a = x, b = y;
    put(float(EITHER(__hfma(a, b, a), __double2half(double(float(a)) * float(b) + float(a)))));
}

EACH_THREAD(compute, compute)
