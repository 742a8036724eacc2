// Three static variables of one name: this file's and another's on the device, and a third on the host.
static __device__ int level = 1;

void raise_other();
void use_hosts();

static __global__ void raise_own() { level += 10; }

int main() {
  raise_own<<<1, 1>>>();
  raise_other();
  use_hosts();
  return cudaDeviceSynchronize();  // end
}
