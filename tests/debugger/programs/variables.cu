struct Sample {
  float x;
  int y;
};
__constant__ float weights[4] = {1, 2, 3, 4};

__device__ float halve(Sample point, char extra) {
  point.y += extra;  // inside
  return point.y * 0.5f;
}

__global__ void kernel(float *out, int rounds, Sample point) {
  __shared__ int squares[4];
  int local[3] = {7, 8, 9};
  float sum = 0;
  for (int round = 0; round < rounds; round++) sum += weights[round];
  int choice = 5;
  if (threadIdx.x == 3)
    choice = 9;
  else
    sum += local[threadIdx.x];  // otherwise
  squares[threadIdx.x] = choice * choice;
  __syncthreads();
  float half = halve(point, 1);
  out[threadIdx.x] = sum + half + squares[0];
}

int main() {
  float *out;
  cudaMalloc(&out, 16);
  kernel<<<1, 4>>>(out, 3, Sample{1.5f, 2});
  return cudaDeviceSynchronize();
}
