static __device__ int bias = 110;

__device__ int other_file() {
  bias += 1;
  return bias;
}
