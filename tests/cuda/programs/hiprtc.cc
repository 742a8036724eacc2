// Compiles a kernel while it runs, with no architecture named.
#include <hip/hip_runtime_api.h>
#include <hip/hiprtc.h>
#include <string>
#include "check.h"

int main() {
  const char *header = "constexpr int factor = 7;", *name = "factor.h", *option = "-DSTART=100", *lowered;
  const char *source = "#include \"factor.h\"\n"
                       "template <class T> __global__ void fill(T *out) { out[threadIdx.x] = START + factor * threadIdx.x; }";
  hiprtcProgram program, broken;
  size_t size;
  OK(hiprtcCreateProgram(&broken, "__global__ void k() { undeclared(); }", "broken.hip", 0, nullptr, nullptr));
  GIVES(hiprtcCompileProgram(broken, 0, nullptr), HIPRTC_ERROR_COMPILATION);
  OK(hiprtcGetProgramLogSize(broken, &size));
  std::string text(size, 0);
  OK(hiprtcGetProgramLog(broken, &text[0]));
  EXPECT(text.find("undeclared") != text.npos);
  EXPECT(hiprtcGetErrorString(HIPRTC_ERROR_COMPILATION) == std::string("HIPRTC_ERROR_COMPILATION"));

  OK(hiprtcCreateProgram(&program, source, "fill.hip", 1, &header, &name));
  OK(hiprtcAddNameExpression(program, "fill<int>"));
  OK(hiprtcCompileProgram(program, 1, &option));
  OK(hiprtcGetLoweredName(program, "fill<int>", &lowered));
  OK(hiprtcGetCodeSize(program, &size));
  text.resize(size);
  OK(hiprtcGetCode(program, &text[0]));

  hipModule_t module;
  hipFunction_t fill;
  int *out, values[3];
  void *arguments[] = {&out};
  OK(hipModuleLoadData(&module, text.data()));
  OK(hipModuleGetFunction(&fill, module, lowered));
  OK(hiprtcDestroyProgram(&program));
  GIVES(hiprtcGetCodeSize(program, &size), HIPRTC_ERROR_INVALID_PROGRAM);
  OK(hipMalloc(&out, sizeof values));
  OK(hipModuleLaunchKernel(fill, 1, 1, 1, 3, 1, 1, 0, 0, arguments, nullptr));
  OK(hipMemcpy(values, out, sizeof values, hipMemcpyDeviceToHost));
  EXPECT(values[0] == 100 && values[2] == 114);
  puts("ok");
}
