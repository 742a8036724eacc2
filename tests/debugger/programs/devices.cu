// Each device has its own copy of a variable. The third never uses its copy.
__device__ int counter = 5;

__global__ void add(int amount) { counter += amount; }

void look(int device) {
  device++;  // look
}

int main() {
  for (int device = 0; device < 2; device++) {
    cudaSetDevice(device);
    add<<<1, 1>>>(10 + 10 * device);
    cudaDeviceSynchronize();
  }
  for (int device = 0; device < 3; device++) {
    cudaSetDevice(device);
    look(device);
  }
}
