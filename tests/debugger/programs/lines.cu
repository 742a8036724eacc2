// Lines that loop, a lambda inside a kernel, and an argument that decides how long a loop runs.
#include <cstdio>

template <class T, int N> struct Row { T cell[N]; };

__device__ __noinline__ int twice(int x) {
  return 2 * x;  // twice
}

__device__ __forceinline__ int count_to(int n) {
  int count = 0;
  while (count < n) count++;
  return count;
}

__global__ void loops(int *out, long n) {
  int sum = 0;  // first
  for (int j = 0; j < n; j++) sum += j & 1;  // plain
  for (int j = 0; j < n; j++) sum += twice(j & 1);  // calling
  sum += count_to(n);  // inlined

  out[threadIdx.x] = sum;  // store
}

__global__ void ramp(int *out, int first) {
  int stride = 3;
  auto spread = [&]<class T, int N>(Row<T, N> &row, T start) {
    for (int i = 0; i < N; i++) row.cell[i] = start + i * stride;
    out[64] = row.cell[N - 1];  // lambda
  };
  Row<int, 4> mine{};
  spread(mine, first);
}

int main() {
  int *out, got[2];
  cudaMalloc(&out, 512);
  loops<<<1, 64>>>(out, 30000);
  ramp<<<1, 1>>>(out, 100);
  cudaMemcpy(got, out, sizeof got, cudaMemcpyDeviceToHost);
  printf("%d %d\n", got[0], got[1]);
}
