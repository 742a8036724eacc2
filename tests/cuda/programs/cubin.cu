// Built with machine code only, so that its lines and variables must come out of the cubin. It faults in line 4.
__device__ int scale = 100;

__device__ __forceinline__ void put(float *to, int index) { to[index] = 1; }

__device__ __noinline__ int sum(int count) {
  int total = 0;
  for (int i = 0; i < count; i++) total += i;
  return total;
}

__global__ void overrun(float *values, int count) {
  __shared__ int cells[2];
  int digits[3] = {7, 8, 9};
  cells[1] = digits[count % 3];
  int place = sum(count) * scale + cells[1];
  put(values, place);
}

int main() {
  float *values;
  cudaMalloc(&values, 256);
  overrun<<<1, 1>>>(values, 4);
  cudaDeviceSynchronize();
}
