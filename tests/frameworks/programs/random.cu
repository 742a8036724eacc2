// Prints draws from cuRAND. With an argument the generators are the device's, and otherwise the host's.
#include <cstdio>
#include <curand.h>
#include <vector>

static bool on_device;

template <class T, class Draw> void print(size_t count, Draw draw) {
    std::vector<T> values(count);
    T *target = values.data();
    if (on_device) cudaMalloc(&target, count * sizeof(T));
    printf("%d", draw(target, count));
    if (on_device) cudaMemcpy(values.data(), target, count * sizeof(T), cudaMemcpyDeviceToHost);
    for (size_t i : {size_t(0), count / 2, count - 1}) printf(" %.17g", double(values[i]));
    printf("\n");
}

int main(int argc, char **) {
    on_device = argc > 1;
    for (curandRngType type : {CURAND_RNG_PSEUDO_DEFAULT, CURAND_RNG_PSEUDO_PHILOX4_32_10}) {
        curandGenerator_t generator;
        (on_device ? curandCreateGenerator : curandCreateGeneratorHost)(&generator, type);
        for (unsigned long long offset : {0ull, 1ull << 35 | 6}) {
            curandSetPseudoRandomGeneratorSeed(generator, 0x1234'5678'9abcull + offset);
            curandSetGeneratorOffset(generator, offset);
            for (size_t count : {6, 9000}) {
                print<unsigned>(count, [&](auto... it) { return curandGenerate(generator, it...); });
                print<float>(count, [&](auto... it) { return curandGenerateNormal(generator, it..., 1, 2); });
                print<float>(count, [&](auto... it) { return curandGenerateUniform(generator, it...); });
                if (type == CURAND_RNG_PSEUDO_PHILOX4_32_10) continue;
                print<double>(count, [&](auto... it) { return curandGenerateUniformDouble(generator, it...); });
                print<double>(count, [&](auto... it) { return curandGenerateLogNormalDouble(generator, it..., 0, 1); });
            }
        }
        curandDestroyGenerator(generator);
    }
}
