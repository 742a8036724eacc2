// Each device has its own copy of the variable.
__device__ int counter = 1;

__global__ void add(int amount) {
  counter += amount;
}

void look() {}

int main() {
  add<<<1, 1>>>(10);
  cudaDeviceSynchronize();
  look();
  cudaSetDevice(1);
  add<<<1, 1>>>(200);
  cudaDeviceSynchronize();
  look();
  int copy;
  cudaSetDevice(0);
  cudaMemcpyFromSymbol(&copy, counter, sizeof copy);
  look();
}
