// See same_names.cu.
static __device__ int level = 2;

static __global__ void raise() { level += 20; }

void raise_other() {
  raise<<<1, 1>>>();
}
