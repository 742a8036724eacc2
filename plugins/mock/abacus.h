// The runtime of Abacus, an invented accelerator. Each call returns 0 if it succeeds.
// There is no such hardware, so these bodies fail. rewarp replaces them with traps.
#include <stddef.h>
#include <stdint.h>

#define ABACUS __attribute__((weak, aligned(16))) int

ABACUS abacus_load(uint64_t *module, const char *source) { return -1; }
ABACUS abacus_allocate(uint64_t *buffer, size_t bytes) { return -1; }
ABACUS abacus_write(uint64_t buffer, const void *from, size_t bytes) { return -1; }
ABACUS abacus_read(void *to, uint64_t buffer, size_t bytes) { return -1; }
// The kernel gets `first` in r0 and `second` in r1.
ABACUS abacus_launch(uint64_t module, uint32_t blocks, uint32_t threads, uint64_t first, uint64_t second) { return -1; }
