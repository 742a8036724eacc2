// The second module of heap.cu. While the first block is held, the heap has no room for another.
static __global__ void release(int **blocks) {
  blocks[1] = (int *)malloc(5 << 20);
  if (*blocks[0] == 7) free(blocks[0]);
}

void give_back(int **blocks) { release<<<1, 1>>>(blocks); }
