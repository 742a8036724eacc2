// Does what nvidia-smi does: it starts NVML, and then sends a device an ioctl that no recorder knows.
#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/ioctl.h>

int main(int count, char **argv) {
  unsigned gpus = 0;
  void *library = dlopen("libnvidia-ml.so.1", RTLD_NOW);
  ((int (*)(void))dlsym(library, "nvmlInit_v2"))();
  ((int (*)(unsigned *))dlsym(library, "nvmlDeviceGetCount_v2"))(&gpus);
  ioctl(open("/dev/full", O_RDWR), 0xc020462a, 0);
  printf("%u GPUs for %s\n", gpus, argv[count - 1]);
  fputs("a remark\n", stderr);
  return 6;
}
