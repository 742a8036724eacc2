// The conformance program, for CUDA and HIP. Run with an argument, it faults.
#include <cstdio>

__global__ void scale(const int *in, int *out) {
  __shared__ int tile[32];
  int i = blockIdx.x * 32 + threadIdx.x;
  tile[threadIdx.x] = in[i] * 3;  // stage
  int mine = tile[threadIdx.x] + 1;  // fetch
  out[i] = mine;  // store
}

int main(int count, char **) {
  int values[64], *in, *out;
  for (int i = 0; i < 64; i++) values[i] = i;
  cudaMalloc(&in, sizeof values);
  cudaMalloc(&out, sizeof values);
  cudaMemcpy(in, values, sizeof values, cudaMemcpyHostToDevice);
  scale<<<2, 32>>>(in, count > 1 ? nullptr : out);  // launch
  cudaMemcpy(values, out, sizeof values, cudaMemcpyDeviceToHost);
  printf("%d %d\n", values[0], values[37]);  // print
}
