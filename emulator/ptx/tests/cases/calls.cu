// Divergent control flow: recursion, indirect and virtual calls, structures by value, local arrays, the heap.
#define GRID 2, 2, 1
#define BLOCK 7, 5, 3
#include <new>

#include "case.h"

#define APART BOTH __noinline__
struct Mixed {
    char tag;
    double weight;
    short parts[3];
};

APART int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
APART bool is_odd(unsigned n);
APART bool is_even(unsigned n) { return n == 0 || is_odd(n - 1); }
APART bool is_odd(unsigned n) { return n != 0 && is_even(n - 1); }
APART Mixed turn(Mixed it, char by) { return Mixed{char(it.tag + by), it.weight * 2, {it.parts[by % 3], it.parts[0], -1}}; }
APART void fill(int *array, int count) {
    int own[4] = {count, 2, 3, 4};
    if (count > 0) fill(own, count - 1 > 3 ? 3 : count - 1);
    for (int at = 0; at < count; at++) array[at] = own[at % 4] + at;
}
APART int triangle(int count) {
    int *terms = (int *)alloca(4 * count + 4), sum = 0;
    for (int at = 0; at <= count; at++) terms[at] = at;
    for (int at = 0; at <= count; at++) sum += terms[at * 7 % (count + 1)];
    return sum;
}
APART int twice(int x) { return 2 * x; }
APART int square(int x) { return x * x; }

struct Shape {
    BOTH virtual int area() const = 0;
};
struct Square : Shape {
    int side;
    BOTH Square(int side) : side(side) {}
    BOTH int area() const override { return side * side; }
};
struct Strip : Shape {
    BOTH int area() const override { return 17; }
};

__constant__ short primes[2][3] = {{2, 3, 5}, {7, 11}};
__device__ int base = 40;
__device__ int *to_base = &base;
__device__ const char *words[] = {"left", "right"};

BOTH void compute(Results &put, unsigned thread) {
    put(fibonacci(thread % 11)), put(is_even(thread % 37)), put(triangle(thread % 20));
    Mixed it = turn(Mixed{char(thread), thread / 4.0, {short(-thread), 5, 6}}, thread % 100);
    put(it.tag), put(it.weight), put(it.parts[0]), put(it.parts[1]), put(it.parts[2]);

    int array[9] = {};
    fill(array, thread % 10);
    for (int value : array) put(value);
    int (*table[])(int) = {twice, square, fibonacci};
    put(table[thread % 3](thread % 7));
    Square one(thread);
    Strip other;
    put((thread & 2 ? (Shape *)&one : &other)->area());

    unsigned steps = 0;
    for (unsigned v = thread + 1; v != 1; steps++) {
        if (steps == 90) break;
        if (v & 1) {
            v = 3 * v + 1;
            continue;
        }
        switch (v % 7) {
        case 0: steps += 2;
        case 1: steps += 2; break;
        case 4: if (v > 3000) goto out;
        }
        v /= 2;
    }
out:
    put(steps);

    const short host_primes[2][3] = {{2, 3, 5}, {7, 11}};
    put(EITHER(primes, host_primes)[thread % 2][thread % 3]), put(EITHER(*to_base, 40));
    put(EITHER(words[thread % 2], thread % 2 ? "right" : "left")[thread % 4]);

    int *first = (int *)malloc(4 + thread * 4), *second = new int(thread);
    first[thread] = 5;
    put(first[thread] + *second);
    free(first), delete second;
}

EACH_THREAD(compute, compute)
