// Two processes share a buffer, and take turns through a pipe and an event. Each writes its own words of one page.
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>
#include "check.h"

const int WORDS = 3000, SOCKET = 9;

__global__ void add(int *values, int parity, int amount) {
  for (int i = 2 * threadIdx.x + parity; i < WORDS; i += 2 * blockDim.x) values[i] += amount;
}

struct Handles {
  cudaIpcMemHandle_t memory;
  cudaIpcEventHandle_t event;
};

void tell() { EXPECT(write(SOCKET, "", 1) == 1); }
void hear() { char byte; EXPECT(read(SOCKET, &byte, 1) == 1); }

void expect(const int *values, int even, int odd) {
  int host[WORDS];
  OK(cudaMemcpy(host, values, sizeof host, cudaMemcpyDeviceToHost));
  for (int i = 0; i < WORDS; i++) EXPECT(host[i] == (i % 2 ? odd : even));
}

int guest() {
  Handles handles;
  cudaEvent_t event;
  int *values, *again;
  EXPECT(read(SOCKET, &handles, sizeof handles) == sizeof handles);
  OK(cudaIpcOpenMemHandle((void **)&values, handles.memory, cudaIpcMemLazyEnablePeerAccess));
#ifdef SECOND_DEVICE
  OK(cudaSetDevice(1));
#endif
  OK(cudaIpcOpenMemHandle((void **)&again, handles.memory, cudaIpcMemLazyEnablePeerAccess));
  EXPECT(again == values);
  OK(cudaIpcCloseMemHandle(again));
  OK(cudaIpcOpenEventHandle(&event, handles.event));
  OK(cudaStreamWaitEvent(0, event));
  expect(values, 1, 0);
  tell();
  add<<<1, 64>>>(values, 1, 20);
  OK(cudaDeviceSynchronize());
  hear();
  OK(cudaStreamWaitEvent(0, event));
  expect(values, 3, 20);
  // This puts back what the words held before the other process's last kernel.
  add<<<1, 64>>>(values, 0, -2);
  expect(values, 1, 20);
  OK(cudaIpcCloseMemHandle(values));
  return 0;
}

int main(int count, char **argv) {
  if (count > 1) return guest();
  int ends[2], status, *values, *own;
  EXPECT(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
  pid_t child = fork();
  dup2(ends[child != 0], SOCKET);
  close(ends[0]), close(ends[1]);
  if (!child) return execl("/proc/self/exe", argv[0], "guest", nullptr);

  Handles handles;
  cudaEvent_t event;
  OK(cudaMalloc(&values, WORDS * sizeof(int)));
  OK(cudaMemset(values, 0, WORDS * sizeof(int)));
  OK(cudaEventCreateWithFlags(&event, cudaEventInterprocess | cudaEventDisableTiming));
  OK(cudaIpcGetMemHandle(&handles.memory, values));
  OK(cudaIpcGetEventHandle(&handles.event, event));
  GIVES(cudaIpcOpenMemHandle((void **)&own, handles.memory, cudaIpcMemLazyEnablePeerAccess), cudaErrorDeviceUninitialized);
  add<<<1, 64>>>(values, 0, 1);
  OK(cudaEventRecord(event));
  EXPECT(write(SOCKET, &handles, sizeof handles) == sizeof handles);
  hear();
  add<<<1, 64>>>(values, 0, 2);
  OK(cudaEventRecord(event));
  tell();
  EXPECT(waitpid(child, &status, 0) == child && status == 0);
  expect(values, 1, 20);
  OK(cudaFree(values));
  puts("ok");
}
