// One device variable of each kind, and a host variable that is none.
__device__ int counter;
__constant__ float gain[3] = {1, 2, 3};
namespace geo {
__device__ double scale = 1.5;
}
__managed__ long rounds = 3;
int plain = 1;

__global__ void use() { counter += gain[1] * geo::scale + rounds; }

int main() {
  use<<<plain, 1>>>();
}
