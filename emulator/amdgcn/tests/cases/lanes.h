// Operations across a wave. The last wave of a block has 22 lanes.
namespace lanes {

BOTH inline void compute(Results &put, unsigned thread) {
    unsigned rank = thread % WIDTH, lane = rank % WAVE, count = rank < 128 ? WAVE : WIDTH - 128;
    auto of = [=](unsigned lane) { return unsigned(sample(thread - rank % WAVE + lane, 0)); };
    // What the host expects of a lane that may not exist.
    auto from = [=](unsigned lane, unsigned otherwise) { return lane < count ? of(lane) : otherwise; };
    unsigned own = of(lane), column = lane % 16, row = lane - column;
    uint64_t odd = 0;
    for (unsigned at = 0; at < count; at++) odd |= uint64_t(of(at) & 1) << at;

    put(EITHER(uint64_t(__ballot(own & 1)), odd)), put(EITHER(__any(own & 1), int(odd != 0))), put(EITHER(__lane_id(), lane));
    put(EITHER(__shfl(own, own % count), of(own % count))), put(EITHER(__shfl_xor(own, 1), of(lane ^ 1)));
    put(EITHER(__shfl_up(own, 3, 16), column < 3 ? own : of(lane - 3))), put(unsigned(EITHER(__builtin_amdgcn_readlane(own, 9), of(9))));
    put(unsigned(EITHER(__builtin_amdgcn_ds_permute((lane + 5) % count * 4, own), of((lane + count - 5) % count))));
    put(unsigned(EITHER(__builtin_amdgcn_ds_swizzle(own, 0x041f), of(lane ^ 1))));
    put(unsigned(EITHER(__builtin_amdgcn_ds_swizzle(own, 0x01e0), from((lane & 32) + 15, 0))));
    put(unsigned(EITHER(__builtin_amdgcn_ds_swizzle(own, 0x8000), of(lane & ~3))));
    if (lane > 6) put(unsigned(EITHER(__builtin_amdgcn_readfirstlane(own), of(7))));
    else put(0);

#define DPP(control, rows, banks, zeros) unsigned(__builtin_amdgcn_update_dpp(77u, own, control, rows, banks, zeros))
    put(EITHER(DPP(0xb1, 15, 15, false), of(lane ^ 1))), put(EITHER(DPP(0x102, 15, 15, false), column < 14 ? from(lane + 2, 77) : 77));
    put(EITHER(DPP(0x113, 15, 15, true), column < 3 ? 0 : of(lane - 3))), put(EITHER(DPP(0x125, 15, 15, false), from(row + (column + 11) % 16, 77)));
    put(EITHER(DPP(0x140, 15, 15, false), from(row + 15 - column, 77)));
#if WAVE == 32
    put(EITHER(DPP(0x153, 15, 5, false), lane / 4 % 2 ? 77 : of(row + 3))), put(EITHER(DPP(0x165, 2, 15, false), row ? from(lane ^ 5, 77) : 77));
    put(unsigned(EITHER(__builtin_amdgcn_mov_dpp8(own, 045230101), of(lane / 8 * 8 + (045230101 >> lane % 8 * 3 & 7)))));
    put(unsigned(EITHER(__builtin_amdgcn_permlane16(77u, own, 0x01234567, 0x89abcdef, false, true), from(row + (7 - column & 15), 0))));
    put(unsigned(EITHER(__builtin_amdgcn_permlanex16(77u, own, 0x76543210, 0xfedcba98, false, false), from(lane ^ 16, 77))));
#else
    put(EITHER(DPP(0x138, 15, 5, false), lane / 4 % 2 ? 77 : from(lane - 1, 77)));
    put(EITHER(DPP(0x142, 10, 15, false), row & 16 ? of(row - 1) : 77)), put(EITHER(DPP(0x143, 12, 15, false), lane > 31 ? of(31) : 77));
#endif
    put(own + EITHER(unsigned(__builtin_amdgcn_update_dpp(0u, own, 0x111, 15, 15, true)), column ? of(lane - 1) : 0));
}

}
