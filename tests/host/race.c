// Two threads check a balance and then draw on it. Exits with 1 if both got past the check.
#include "programs/test.h"

static volatile int balance = 1;

static void *draw(void *unused) {
    if (balance > 0) {
        for (volatile int work = 0; work < 200; work++) {}
        balance--;
    }
    return 0;
}

int main(void) {
    pthread_t first = spawn(draw, 0), second = spawn(draw, 0);
    pthread_join(first, 0), pthread_join(second, 0);
    return balance < 0;
}
