// A NaN and a wild address, each made far from where it shows.
#include <cmath>
#include <cstdio>

__global__ void exponentiate(float *x, float shift) {
  x[threadIdx.x] = expf(x[threadIdx.x] - shift);  // overflow
}

__device__ float ratio(float a, float b) {
  return a / b;  // ratio
}

__global__ void normalize(const float *x, double *total) {
  __shared__ float tile[64];
  tile[threadIdx.x] = x[threadIdx.x];  // stage
  __syncthreads();
  float mine = tile[63 - threadIdx.x];  // swap
  float other = __shfl_xor_sync(~0u, mine, 1);  // shuffle
  atomicAdd(total, (double)ratio(other, other + 1));  // add
}

__global__ void offsets(int *offset, int pitch) {
  offset[threadIdx.x] = threadIdx.x * pitch + 3;  // wrap
}

__global__ void gather(const int *offset, float *x) {
  int at = offset[threadIdx.x];  // load
  if (threadIdx.x == 5) x[at] = 1;  // wild
}

int main() {
  static float logits[64];
  static double totals[3000];
  float *x;
  double *total;
  int *offset;
  for (int i = 0; i < 64; i++) logits[i] = i == 40 ? 100 : 0.5f * i;  // fill
  cudaMalloc(&x, sizeof logits);
  cudaMalloc(&total, sizeof *total);
  cudaMalloc(&offset, 32 * sizeof *offset);
  cudaMemset(total, 0, sizeof *total);
  cudaMemcpy(x, logits, sizeof logits, cudaMemcpyHostToDevice);  // upload
  exponentiate<<<1, 64>>>(x, 2);
  normalize<<<50, 64>>>(x, total);
  cudaMemcpy(&totals[7], total, sizeof *total, cudaMemcpyDeviceToHost);  // download
  double sum = 0;
  for (double each : totals) sum += each;  // sum
  float loss = -sum;  // loss
  float root = sqrtf(logits[0] - 1);  // root
  printf("%f %f\n", loss, root);  // print
  offsets<<<1, 32>>>(offset, 500'000'000);  // offsets
  gather<<<1, 32>>>(offset, x);
  return cudaDeviceSynchronize() == cudaSuccess;
}
