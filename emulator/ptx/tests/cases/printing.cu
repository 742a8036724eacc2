// Device `printf` against the C library's. One block of one warp, so that the order is fixed.
#define GRID 1, 1, 1
#define BLOCK 32, 1, 1
#include "case.h"

BOTH void compute(Results &put, unsigned thread) {
    int n = sample(thread, 0);
    long long wide = sample(thread, 1);
    double x = sample_double(thread, 2), y = sample_float(thread, 3);
    x = x == x ? x : 1e100, y = y == y ? y : 0;
    printf("%d|%12i|%-12u|%+.5d|%#x|%08X|%#o|%hd|%lld|%llx|%zu|%c|%%|%-6s|%.2s|%p|"
           "%f|%10.2f|%e|%+.0E|%g|%#g|%.12G|%012.3f|% g|%a|%.3a|%*d\n",
           n, n, n, n, n, n, n, short(n), wide, wide, size_t(wide), 'a' + thread % 26, "ab", "xyz", (void *)wide,
           y, y, x, x, x, y, x, y, y, x, y, int(thread) - 9, 5);
    put(1);
}

EACH_THREAD(compute, compute)
