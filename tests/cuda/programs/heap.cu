// Two modules share their device's heap: one frees what the other has allocated.
#include "check.h"

__global__ void take(int **out) {
  *out = (int *)malloc(5 << 20);
  if (*out) **out = 7;
}
void give_back(int **block);

int main() {
  int **blocks;
  OK(cudaMalloc(&blocks, 2 * sizeof(int *)));
  for (int round = 0; round < 2; round++) {
    take<<<1, 1>>>(blocks);
    EXPECT(fetch(blocks));
    give_back(blocks);
    EXPECT(!fetch(blocks + 1));
  }
  puts("ok");
}
