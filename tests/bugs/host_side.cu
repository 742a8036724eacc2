// What the host has not written, and waits that one of its threads cannot know of.
#include <fcntl.h>
#include <unistd.h>
#include <atomic>
#include <thread>
#include "cases.h"

constexpr int COUNT = 256, BYTES = COUNT * sizeof(int);
volatile int sink;

__global__ void number(int *out) {
  out[threadIdx.x] = threadIdx.x + 1;  // BUG hearsay_launch stream-race
}

__global__ void twice(const int *in, int *out) {
  out[threadIdx.x] = 2 * in[threadIdx.x];  // BUG pinned_hole uninitialized
}

__global__ void thrice(const int *in, int *out) {
  out[threadIdx.x] = 3 * in[threadIdx.x];  // BUG round_trip uninitialized
}

cudaStream_t new_stream() {
  cudaStream_t stream;
  cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  return stream;
}

int *pinned() {
  int *buffer;
  cudaMallocHost(&buffer, BYTES);
  return buffer;
}

void pinned_hole(int *out, bool bug) {
  volatile int *zeros = pinned();
  for (int i = 0; i < COUNT; i++)
    if (!bug || i != 77) zeros[i] = 0;
  twice<<<1, COUNT>>>((int *)zeros, out);
}

void round_trip(int *in, int *out, bool bug) {
  int *half, *staged = pinned();
  cudaMalloc(&half, BYTES);
  number<<<1, bug ? COUNT / 2 : COUNT>>>(half);
  cudaMemcpy(staged, half, BYTES, cudaMemcpyDeviceToHost);
  cudaMemcpy(in, staged, BYTES, cudaMemcpyHostToDevice);
  thrice<<<1, COUNT>>>(in, out);
}

void managed_rest(bool bug) {
  int *values;
  cudaMallocManaged(&values, BYTES);
  number<<<1, bug ? COUNT / 2 : COUNT>>>(values);
  cudaDeviceSynchronize();
  sink = values[COUNT - 1];  // BUG managed_rest uninitialized
}

void saved_rest(bool bug) {
  int result[COUNT], *values;
  cudaMalloc(&values, BYTES);
  number<<<1, bug ? COUNT / 2 : COUNT>>>(values);
  cudaMemcpy(result, values, BYTES, cudaMemcpyDeviceToHost);  // BUG saved_rest uninitialized
  sink = fwrite(result, sizeof(int), COUNT, fopen("/dev/null", "w"));
}

// The faulty forms sleep, where the correct ones look at a flag.
std::atomic<bool> is_over;

void trust_or_wait(bool bug) {
  if (bug) usleep(300000);
  else while (!is_over) usleep(100);
}

void hearsay(int *in, int *out, bool launches, bool bug) {
  int *result = pinned();
  cudaStream_t stream = new_stream(), other = new_stream();
  is_over = false;
  number<<<1, COUNT, 0, stream>>>(in);
  cudaMemcpyAsync(result, in, BYTES, cudaMemcpyDeviceToHost, stream);
  std::thread waiter([=] { cudaStreamSynchronize(stream), is_over = true; });
  trust_or_wait(bug);
  if (launches) twice<<<1, COUNT, 0, other>>>(in, out);
  else sink = result[0];  // BUG hearsay_read host-race
  waiter.join();
}

void unheard_callback(int *in, bool bug) {
  int *result = pinned();
  cudaStream_t stream = new_stream();
  is_over = false;
  cudaMemcpyAsync(result, in, BYTES, cudaMemcpyDeviceToHost, stream);
  cudaLaunchHostFunc(stream, [](void *) { is_over = true; }, nullptr);
  trust_or_wait(bug);
  sink = result[0];  // BUG unheard_callback host-race
}

void consume(void *result) {
  sink = *(int *)result;  // BUG stray_callback host-race
}

void stray_callback(int *in, bool bug) {
  int *result = pinned();
  cudaStream_t stream = new_stream();
  cudaMemcpyAsync(result, in, BYTES, cudaMemcpyDeviceToHost, stream);
  cudaLaunchHostFunc(bug ? new_stream() : stream, consume, result);
  usleep(bug ? 100000 : 0);
}

void early_save(int *in, bool bug) {
  int *result = pinned();
  cudaMemcpyAsync(result, in, BYTES, cudaMemcpyDeviceToHost);  // BUG early_save host-race
  if (!bug) cudaDeviceSynchronize();
  sink = write(open("/dev/null", O_WRONLY), result, BYTES);
}

int main(int, char **words) {
  faulty_case = words[1];
  int *in = counting<int>(COUNT), *out = counting<int>(COUNT);
  CASE(pinned_hole, pinned_hole(out, bug))
  CASE(round_trip, round_trip(in, out, bug))
  CASE(managed_rest, managed_rest(bug))
  CASE(saved_rest, saved_rest(bug))
  CASE(hearsay_read, hearsay(in, out, false, bug))
  CASE(hearsay_launch, hearsay(in, out, true, bug))
  CASE(unheard_callback, unheard_callback(in, bug))
  CASE(stray_callback, stray_callback(in, bug))
  CASE(early_save, early_save(in, bug))
}
