// Shared memory, barriers, atomics, and accesses of every width and alignment.
namespace memory {

struct __attribute__((packed)) Odd {
    char tag;
    uint64_t wide;
    uint16_t half;
};
struct Three {
    unsigned words[3];
};
struct Tallies {
    unsigned sum, most, bits, wrapped, swapped, lock, guarded;
    int least;
    float weight;
    double mass;
    unsigned long long wide;
};

BOTH inline unsigned word(unsigned thread) { return sample(thread, 0); }
BOTH inline void report(Results &put, const Tallies &it) {
    put(it.sum), put(it.most), put(it.bits), put(it.wrapped), put(it.swapped), put(it.guarded), put(it.least), put(it.weight), put(it.mass), put(it.wide);
}

#ifdef __HIP_DEVICE_COMPILE__
__device__ Odd odds[THREADS];
__device__ Three threes[THREADS];
__device__ Tallies tallies[BLOCKS];

__device__ inline void tally(Tallies *it, unsigned own) {
    atomicAdd(&it->sum, own), atomicMax(&it->most, own), atomicXor(&it->bits, own), atomicInc(&it->wrapped, 100);
    atomicMin(&it->least, int(own)), atomicAdd(&it->weight, float(own % 9)), atomicAdd(&it->mass, double(own)), atomicAdd(&it->wide, own);
    for (unsigned seen = 0, old; (old = atomicCAS(&it->swapped, seen, seen + 3)) != seen;) seen = old;
    if (__lane_id() == 0) {
        while (atomicExch(&it->lock, 1)) {}
        __threadfence(), it->guarded++, __threadfence(), atomicExch(&it->lock, 0);
    }
}

__device__ inline void compute(Results &put, unsigned thread) {
    __shared__ unsigned words[2 * 256];
    __shared__ int8_t bytes[WIDTH];
    __shared__ Vector<unsigned, 4> quads[WIDTH];
    __shared__ Tallies near;
    extern __shared__ short shorts[];
    unsigned rank = thread % WIDTH, own = word(thread), back = WIDTH - 1 - rank, opposite = thread - rank + back;
    words[rank] = own, words[rank + 256] = ~own, bytes[rank] = own, shorts[rank] = own >> 16, quads[rank] = Vector<unsigned, 4>{1, own, 3, own + 1};
    odds[thread] = Odd{1, own * 0x100000001ull, uint16_t(own)}, threes[thread] = Three{{own, 2, own + 2}};
    if (rank == 0) near = Tallies{};
    __syncthreads();
    Vector<unsigned, 4> quad = quads[back];
    Three three = threes[opposite];
    put(words[back] - words[back + 256]), put(words[rank / 2] + words[rank / 2 + 1]), put(bytes[back] + shorts[back]);
    put(quad[0] + quad[1] * quad[2] + quad[3]), put(odds[opposite].wide + odds[opposite].half), put(three.words[0] + three.words[1] * three.words[2]);
    unsigned local[3] = {own, 1, 2};
    put(*(rank % 3 == 0 ? &words[rank] : rank % 3 == 1 ? &threes[thread].words[0] : &local[rank % 3 - 2]));
    tally(&near, own), tally(&tallies[thread / WIDTH], own);
#ifdef __OPTIMIZE__ // HIP 5 cannot compile this otherwise.
    put(__syncthreads_count(rank % 3 == 0));
#else
    __syncthreads(), put(WIDTH / 3);
#endif
    report(put, near), report(put, tallies[thread / WIDTH]);
}
#else
BOTH inline void compute(Results &put, unsigned thread) {
    unsigned rank = thread % WIDTH, first = thread - rank, other = word(first + WIDTH - 1 - rank);
    put(other - ~other), put(word(first + rank / 2) + word(first + rank / 2 + 1)), put(int8_t(other) + short(other >> 16));
    put(4 * other + 2), put(uint64_t(other * 0x100000001ull + uint16_t(other))), put(3 * other + 4), put(word(thread)), put(WIDTH / 3);
    Tallies it{};
    for (unsigned at = first; at < first + WIDTH; at++) {
        unsigned own = word(at);
        it.sum += own, it.most = std::max(it.most, own), it.bits ^= own, it.least = std::min(it.least, int(own));
        it.weight += own % 9, it.mass += own, it.wide += own;
    }
    it.wrapped = WIDTH % 101, it.swapped = 3 * WIDTH, it.guarded = (WIDTH + WAVE - 1) / WAVE;
    report(put, it), report(put, it);
}
#endif

}
