// Device memory and device variables, as the host's frames see them.
#include <cstdio>

__device__ int counter;
__constant__ float gain[2] = {1, 2};
__managed__ int rounds = 3;
namespace geo {
__device__ double scale = 1.5;
}

__global__ void fill(float *d) {
  d[threadIdx.x] = gain[threadIdx.x & 1];  // store
  atomicAdd(&counter, 1);  // count
  if (threadIdx.x == 0) geo::scale *= 2, rounds++;  // scale
}

void done(const float *d) {
  puts("done");  // done
}

int main() {
  float *d, seven = 7, got[4];
  int count;
  cudaMalloc(&d, sizeof got);
  cudaMemcpy(d + 1, &seven, 4, cudaMemcpyHostToDevice);  // upload
  fill<<<1, 4>>>(d);  // launch
  cudaDeviceSynchronize();
  done(d);
  cudaMemcpy(got, d, sizeof got, cudaMemcpyDeviceToHost);  // download
  cudaMemcpyFromSymbol(&count, counter, 4);
  cudaFree(d);
  printf("%g %d\n", got[1], count);
}
