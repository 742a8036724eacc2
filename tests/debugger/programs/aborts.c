/* Built as a static program, its mapping lands in the room that replay leaves for the stack. */
#include <stdlib.h>
#include <sys/mman.h>

int main(void) {
  int *mapped = mmap(NULL, 1 << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  *mapped = 42;
  abort();
}
