// Draws from each of cuRAND's generators on the host, which needs no device.
#include <cstdio>
#include <curand.h>

const size_t COUNT = 8;

template <class T, class Draw> void print(Draw draw) {
    T values[COUNT] = {};
    int status = draw(values, COUNT);
    printf(" %d %.17g", status, double(values[COUNT - 1]));
}

int main() {
    for (curandRngType type : {CURAND_RNG_PSEUDO_XORWOW, CURAND_RNG_PSEUDO_MRG32K3A, CURAND_RNG_PSEUDO_MTGP32, CURAND_RNG_PSEUDO_MT19937,
                               CURAND_RNG_PSEUDO_PHILOX4_32_10, CURAND_RNG_QUASI_SOBOL32, CURAND_RNG_QUASI_SCRAMBLED_SOBOL32,
                               CURAND_RNG_QUASI_SOBOL64, CURAND_RNG_QUASI_SCRAMBLED_SOBOL64}) {
        curandGenerator_t generator;
        if (curandCreateGeneratorHost(&generator, type)) return 1;
        printf("%d", curandSetPseudoRandomGeneratorSeed(generator, 7));
        printf(" %d", curandSetQuasiRandomGeneratorDimensions(generator, 2));
        print<unsigned>([&](auto... it) { return curandGenerate(generator, it...); });
        print<unsigned long long>([&](auto... it) { return curandGenerateLongLong(generator, it...); });
        print<double>([&](auto... it) { return curandGenerateUniformDouble(generator, it...); });
        print<float>([&](auto... it) { return curandGenerateNormal(generator, it..., 1, 2); });
        print<unsigned>([&](auto... it) { return curandGeneratePoisson(generator, it..., 3.5); });
        printf(" %d\n", curandDestroyGenerator(generator));
    }
    curandDirectionVectors32_t *vectors;
    unsigned *constants;
    if (curandGetDirectionVectors32(&vectors, CURAND_DIRECTION_VECTORS_32_JOEKUO6) || curandGetScrambleConstants32(&constants)) return 1;
    printf("%u %u\n", vectors[1][2], constants[3]);
}
