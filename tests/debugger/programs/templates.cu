// Long names, and a kernel whose name tells no types.
template <class A, class B> struct Both { A a; B b; };
template <class T> using Twice = Both<T, T>;
using Huge = Twice<Twice<Twice<Twice<Twice<float>>>>>;

template <class T> __global__ void templated(T tile, float *out) {
  out[threadIdx.x] = tile.a.a.a.a.a + threadIdx.x;  // templated
}

extern "C" __global__ void plain(float *out, float rate, int count, double bias) {
  out[threadIdx.x] *= rate * count + bias;  // plain
}

int main() {
  float *out;
  cudaMalloc(&out, 128);
  Huge huge{};
  templated<<<1, 32>>>(huge, out);  // launch
  plain<<<1, 32>>>(out, 0.0003f, -3, 2.5);
  return cudaDeviceSynchronize();
}
