// Templates, a lambda, classes, a kernel with no arguments and a managed variable, for CUDA and HIP alike.
#include <cstdio>

#include "bodies.h"

__managed__ int rounds = 3;

template <class T, int N> __global__ void energy(const geo::Body *bodies, T *out) {
  __shared__ T tile[N][2];
  const geo::Body &me = bodies[threadIdx.x];
  T x = me.speed.square();  // square
  tile[threadIdx.x][1] = x;  // stage
  out[threadIdx.x] = tile[threadIdx.x][1] * me.mass;  // store
}

void measure(const geo::Body *bodies, float *out) {
  energy<float, 8><<<1, 8>>>(bodies, out);  // measure
}

static __global__ void count() {
  rounds += 1;
}  // counted

int main() {
  geo::Body *bodies;
  float *out, by = 2;
  cudaMallocManaged(&bodies, 8 * sizeof *bodies);
  cudaMallocManaged(&out, 8 * sizeof *out);
  for (int i = 0; i < 8; i++) bodies[i] = {{i}, {1.f * i, 0}, 0.5, i < 5 ? geo::Kind::Rock : geo::Kind::Gas};
  geo::each<<<1, 8>>>([=] __device__(int i) {  // each
    bodies[i].push(by);  // lambda
  });
  measure(bodies, out);  // call
  count<<<1, 1>>>();
  cudaDeviceSynchronize();  // wait
  printf("%g %g %d\n", out[3], bodies[3].speed.square(), rounds);  // print
}
