// Builds OpenCL programs and releases all but the first, which it goes on to launch.
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl.h>
#include <stdio.h>
#include <unistd.h>

static cl_context context;
static cl_command_queue queue;
static cl_mem total;

// Only the kernel keeps its program.
static cl_kernel adder(int amount) {
    char text[99];
    const char *source = text;
    sprintf(text, "kernel void add(global int *total) { *total += %d; }", amount);
    cl_program program = clCreateProgramWithSource(context, 1, &source, NULL, NULL);
    clBuildProgram(program, 0, NULL, "", NULL, NULL);
    cl_kernel kernel = clCreateKernel(program, "add", NULL);
    clReleaseProgram(program);
    clSetKernelArg(kernel, 0, sizeof total, &total);
    return kernel;
}

static void launch(cl_kernel kernel, cl_event *after) {
    clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &(size_t){1}, NULL, after != NULL, after, NULL);
}

int main(void) {
    cl_platform_id platform;
    cl_device_id device;
    int value = 0;
    clGetPlatformIDs(1, &platform, NULL);
    clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL);
    context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    queue = clCreateCommandQueueWithProperties(context, device, NULL, NULL);
    total = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, sizeof value, &value, NULL);
    cl_kernel kept = adder(1);

    // This one is released before its launch can begin.
    cl_event gate = clCreateUserEvent(context, NULL);
    cl_kernel passing = adder(1000);
    launch(passing, &gate);
    clReleaseKernel(passing);
    clSetUserEventStatus(gate, CL_COMPLETE);
    clFinish(queue);
    clReleaseKernel(adder(2000));

    for (int round = 0; round < 200; round++) {
        launch(kept, NULL);
        clEnqueueReadBuffer(queue, total, CL_TRUE, 0, sizeof value, &value, 0, NULL, NULL);
        printf("total %d\n", value);
        fflush(stdout);
        usleep(5000);
    }
    return value != 1200;
}
