extern "C" __global__ void run(void **out) { *out = malloc(16); }
