// The conformance program, for Abacus. Run with an argument, it faults.
#include <stdio.h>

#include "../../../plugins/mock/abacus.h"

#define TEXT(x) #x
#define LINE(x) TEXT(x)

static const char *source = "kernel scale " __FILE__ " " LINE(__LINE__) "\n"
                            "mul r2 r6 32\n"
                            "add r2 r2 r7\n"
                            "mul r2 r2 4\n"
                            "add r3 r0 r2\n"
                            "add r1 r1 r2\n"
                            "mul r4 r7 4\n"
                            "add r4 r4 shared\n"
                            "load r5 r3\n"
                            "mul r5 r5 3\n"
                            "store r4 r5\n"  // stage
                            "load r5 r4\n"  // fetch
                            "add r5 r5 1\n"
                            "store r1 r5\n"  // store
                            "end\n";

int main(int count, char **arguments) {
  int values[64];
  uint64_t module, in, out;
  for (int i = 0; i < 64; i++) values[i] = i;
  abacus_load(&module, source);
  abacus_allocate(&in, sizeof values);
  abacus_allocate(&out, sizeof values);
  abacus_write(in, values, sizeof values);
  abacus_launch(module, 2, 32, in, count > 1 ? 0 : out);  // launch
  abacus_read(values, out, sizeof values);
  printf("%d %d\n", values[0], values[37]);  // print
}
