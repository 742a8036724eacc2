// Divergent control flow: recursion, indirect and virtual calls, structures by value, local arrays, variables.
namespace calls {

struct Mixed {
    char tag;
    double weight;
    short parts[23];
};

APART int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
APART int twice(int x) { return 2 * x; }
APART int last_of_all(int x) { return twice(x + 1); }
APART Mixed turn(Mixed it, int by) { return Mixed{char(it.tag + by), it.weight * 2, {it.parts[by % 3], it.parts[0], -1}}; }
APART void fill(int *array, int count) {
    for (int at = 0; at < count; at++) array[at] = at * count;
}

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
__device__ int digits[4] = {3, 1, 4, 1}, after[2] = {90, 91};
__device__ int *to_after = &after[1];

BOTH inline void compute(Results &put, unsigned thread) {
    put(fibonacci(thread % 8));
    Mixed it = turn(Mixed{char(thread), thread / 4.0, {short(-thread), 5, 6}}, thread % 100);
    put(it.tag), put(it.weight), put(it.parts[0]), put(it.parts[1]), put(it.parts[2]);
    int array[9] = {}, sum = 0;
    fill(array, thread % 10);
    for (int value : array) put(value);
    int (*table[])(int) = {twice, last_of_all, fibonacci};
    put(table[thread % 3](thread % 7));
    Square one(thread);
    Strip other;
    put((thread & 2 ? (Shape *)&one : &other)->area());

    Vector<unsigned, 16> held{};
    for (unsigned at = 0; at < 20 + thread / WIDTH; at++) held[at * 7 % 16] += thread + held[at % 16];
    put(held[thread % 16]), put(held[thread / WIDTH]);
    unsigned steps = 0;
    for (unsigned v = thread + 1; v != 1 && steps < 40; steps++) {
        if (v % 7 == 4 && v > 3000) break;
        v = v & 1 ? 3 * v + 1 : v / 2;
    }
    put(steps);
    for (int *at = digits + thread % 4; at != digits + 4; at++) sum += *at;
    put(sum), put(primes[thread % 2][thread % 3]), put(*to_after), put((thread % 2 ? "right" : "left")[thread % 4]);
}

}
