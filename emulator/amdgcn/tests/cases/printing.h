// Calls to the host: printf, against the C library's, and the heap.
namespace printing {

BOTH inline void compute(Results &put, unsigned thread) {
    int n = sample(thread, 0);
    long long wide = sample(thread, 1);
    double x = sample_double(thread, 2);
    int printed = 0;
    if (thread % 9 == 0) {
        printed = printf("%d|%-12u|%#x|%hd|%lld|%c|%%|%-6s|%.2s|%p|%10.2f|%g|%*d|%s\n", n, n, n, short(n), wide, 'a' + thread % 26,
                         thread % 2 ? "ab" : "a longer string", "xyz", (void *)wide, thread / 7.0f, x == x ? x : 1, int(thread % 20) - 9, 5, "");
    }
    put(printed);
    int *first = (int *)malloc(4 + thread * 8), *second = new int(thread);
    first[thread] = 5;
    put(*(volatile int *)&first[thread] + *(volatile int *)second);
    free(first), delete second;
}

}
