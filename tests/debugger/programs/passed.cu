// The faults are the host's, and reach the kernel in its arguments.
struct Settings {
  int count;
  float rate;
};

__global__ void apply(float *out, int *places, Settings settings, int stride) {
  out[threadIdx.x] = settings.rate * settings.count;
  places[threadIdx.x] = stride + threadIdx.x;
}

int main(int words, char **) {
  float *out, none = words - 1;
  int *places, side = 50000 * words;
  cudaMalloc(&out, 16), cudaMalloc(&places, 16);
  Settings settings{4, none / none};  // divide
  int stride = side * side;  // multiply
  apply<<<1, 4>>>(out, places, settings, stride);  // launch
  return cudaDeviceSynchronize();  // done
}
