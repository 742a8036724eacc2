// Thread-local variables, vector registers, and a library that is loaded late.
#include <dlfcn.h>
#include <pthread.h>

__thread long own = 1;
long cells[8];

static void *worker(void *value) {
    pthread_setname_np(pthread_self(), "helper");
    own = (long)value;
    for (int i = 0; i < 8; i++)
        cells[i] = own + i; // cell
    return 0; // worked
}

int main(void) {
    pthread_t thread;
    pthread_create(&thread, 0, worker, (void *)40);
    pthread_join(thread, 0);
    double (*power)(double, double) = dlsym(dlopen("libm.so.6", RTLD_NOW), "pow"); // load
    return power(3, 2) != 9; // call
}
