// One index is wrong, so that a load at a good address gives a value that is not meant.
#include <cstdio>

__global__ void prepare(int *index, float *x, int skew) {
  int i = threadIdx.x;
  index[i] = i + skew;  // index
  x[i] = 100 + i;  // fill
}

__global__ void gather(const int *index, const float *x, float *y, float small) {
  float picked = x[index[threadIdx.x]];  // load
  y[threadIdx.x] = picked + small;  // add
}

__global__ void stride(const int *index, float *y, int pitch) {
  int at = index[threadIdx.x] * pitch;  // wrap
  y[at] = 0;
}

int main(int count, char **) {
  int *index;
  float *x, *y;
  cudaMalloc(&index, 128), cudaMalloc(&x, 128), cudaMalloc(&y, 128);
  prepare<<<1, 32>>>(index, x, 20);
  gather<<<1, 4>>>(index, x, y, 0.25f);
  cudaDeviceSynchronize();
  printf("%p\n", y);  // done
  if (count > 1) stride<<<1, 4>>>(index, y, 140000000);
  cudaDeviceSynchronize();
}
