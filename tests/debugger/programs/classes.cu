struct Base {
  int inherited;
};

struct Derived : Base {
  int own;
  __device__ int scaled(int by) const {
    return (own + inherited) * by;  // member
  }
  __device__ __forceinline__ void grow() {
    own += 1;  // inlined
  }
};

static __device__ int bias = 100;
__device__ int other_file();

__global__ void kernel(int *out) {
  Derived it;
  it.inherited = 2, it.own = 3;
  it.grow();
  *out = it.scaled(5) + other_file();
  *out += bias;
}

int main() {
  int *out;
  cudaMalloc(&out, 4);
  kernel<<<1, 1>>>(out);
  return cudaDeviceSynchronize();
}
