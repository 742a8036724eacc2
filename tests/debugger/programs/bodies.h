// Device code in a header, for bodies.cu.
namespace geo {
enum class Kind { Rock, Gas };
__device__ float gain = 1;

template <class T> struct Vec {
  T x, y;
  __host__ __device__ T square() const { return x * x + y * y; }
};

struct Tagged {
  int id;
};

struct Body : Tagged {
  Vec<float> speed;
  double mass;
  Kind kind;
  __device__ void push(float by) {
    speed.y += by * gain;
  }
};

template <class F> __global__ void each(F f) {
  f(threadIdx.x);
}
}  // namespace geo
