// Counts and describes GPUs with NVML, then forks a child that uses CUDA. With an argument, it leaves out what varies.
#include <dlfcn.h>
#include <nvml.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>
#include "check.h"

#define NVML(name) ((typeof(&name))dlsym(library, #name))

int main(int arguments, char **argv) {
  void *library = dlopen("libnvidia-ml.so.1", RTLD_NOW);
  unsigned count, index, temperature = 0;
  nvmlDevice_t device;
  nvmlMemory_t memory;
  char name[NVML_DEVICE_NAME_V2_BUFFER_SIZE];
  GIVES(NVML(nvmlDeviceGetCount_v2)(&count), NVML_ERROR_UNINITIALIZED);
  OK(NVML(nvmlInit_v2)());
  OK(NVML(nvmlDeviceGetCount_v2)(&count));
  GIVES(NVML(nvmlDeviceGetHandleByIndex_v2)(count, &device), NVML_ERROR_INVALID_ARGUMENT);
  OK(NVML(nvmlDeviceGetHandleByIndex_v2)(count - 1, &device));
  OK(NVML(nvmlDeviceGetIndex)(device, &index));
  GIVES(NVML(nvmlDeviceGetName)(device, name, 2), NVML_ERROR_INSUFFICIENT_SIZE);
  OK(NVML(nvmlDeviceGetName)(device, name, sizeof name));
  OK(NVML(nvmlDeviceGetMemoryInfo)(device, &memory));
  nvmlReturn_t result = NVML(nvmlDeviceGetTemperature)(device, NVML_TEMPERATURE_GPU, &temperature);
  if (arguments > 1) temperature = 0;
  printf("GPU %u of %u: %s, %llu MiB, %u degrees (%s)\n", index, count, name, memory.total >> 20, temperature,
         NVML(nvmlErrorString)(result));
  OK(NVML(nvmlShutdown)());

  fflush(stdout);
  int status;
  if (fork() == 0) _exit(((int (*)(unsigned))dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuInit"))(0));
  EXPECT(wait(&status) > 0 && status == 0);
  puts("ok");
}
