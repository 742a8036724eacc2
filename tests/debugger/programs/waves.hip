// Lanes that branches mask out, pointers to a lane's own memory, and several shared variables.
#include <cassert>
#include <cstdio>

struct Counter {
    int total;
    __device__ float add(const int &amount) {
        int numbers[2] = {7, 0x7fb60000}; // Together they look like an address in the lane's own memory.
        total += amount;
        return total / 2.0f; // added
    }
};

__device__ double half_of(int whole) { return whole / 2.0; }
__device__ float2 both_signs() { return make_float2(half_of(3), -1.5f); }

__device__ int scale[2] = {3, 5};

__global__ void work(int *out, int limit) {
    __shared__ char flag;
    __shared__ int second[70], first[70];
    __shared__ short few[3];
    __shared__ double weight;
    int t = threadIdx.x;
    Counter counter{100 * t};
    first[t] = t, second[t] = -t;
    if (t == 0) flag = 'f', few[2] = 12, weight = 2.5;
    __syncthreads(); // barrier
    if (t % 8 == 5) { // branch
        counter.add(t); // then
    } else {
        counter.total = -1; // otherwise
    }
    int *mine = &first[t]; // joined
    out[t] = counter.total + *mine * scale[1] + second[t] + flag + few[2] + weight; // stored
    both_signs();
    if (t == 69) printf("lane %d has %s\n", t, "printed");
    assert(t != limit); // asserted
}

int main() {
    int *out;
    hipMalloc(&out, 70 * sizeof *out);
    work<<<1, 70>>>(out, 66);
    printf("%s\n", hipGetErrorName(hipDeviceSynchronize()));
}
