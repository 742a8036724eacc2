// A library that passes for a copy of cuSPARSE, and says when its constructor and its destructor run.

#include <stdio.h>

int cusparseCreate(void **handle) { return puts("never called"); }

__attribute__((constructor)) static void make(void) { puts("made"); }

__attribute__((destructor)) static void destroy(void) { puts("destroyed"); }
