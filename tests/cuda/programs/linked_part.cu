// The other unit of linked.cu.
__device__ int offset = 1;

__device__ int scale(int value) { return 7 * value; }
