// Images, read through samplers and written by kernels and by the host.
#include "common.h"

static const char *KERNELS = SOURCE(
  const sampler_t nearest = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_CLAMP | CLK_FILTER_NEAREST;
  kernel void probe(global int *out, read_only image2d_t grey, sampler_t smooth, write_only image2d_t colour, read_only image3d_t cube) {
    out[0] = read_imagef(grey, nearest, (int2)(1, 1)).x;
    out[1] = read_imagef(grey, nearest, (float2)(-4, 0)).x;
    out[2] = 4 * read_imagef(grey, smooth, (float2)(0.5f, 0.5f)).x;
    out[3] = 4 * read_imagef(grey, smooth, (float2)(1.25f, 0.25f)).x;
    out[4] = get_image_width(grey) * 10 + get_image_dim(cube).z;
    out[5] = read_imagei(cube, (int4)(1, 0, 1, 0)).x;
    write_imagef(colour, (int2)(1, 0), (float4)(1, 0.2f, 0, 2));
  }
);

static cl_mem image(cl_mem_flags flags, cl_image_format format, cl_image_desc description, void *pixels) {
  cl_mem image = clCreateImage(context, flags, &format, &description, pixels, &error);
  OK(error);
  return image;
}

int main(void) {
  start();
  float levels[2][3] = {{1, 2, -1}, {3, 7, -1}};
  short cells[8] = {0, -1, -2, -3, -4, -5, -6, -7};
  cl_mem out = counting(8);
  cl_mem grey = image(CL_MEM_READ_ONLY, (cl_image_format){CL_R, CL_FLOAT}, (cl_image_desc){CL_MEM_OBJECT_IMAGE2D, 2, 2}, NULL);
  cl_mem colour = image(CL_MEM_WRITE_ONLY, (cl_image_format){CL_BGRA, CL_UNORM_INT8}, (cl_image_desc){CL_MEM_OBJECT_IMAGE2D, 2, 1}, NULL);
  cl_mem cube = image(CL_MEM_COPY_HOST_PTR, (cl_image_format){CL_R, CL_SIGNED_INT16}, (cl_image_desc){CL_MEM_OBJECT_IMAGE3D, 2, 2, 2}, cells);
  cl_sampler smooth = clCreateSampler(context, CL_TRUE, CL_ADDRESS_REPEAT, CL_FILTER_LINEAR, NULL);
  size_t origin[3] = {0}, row[3] = {2, 1, 1};
  OK(clEnqueueWriteImage(queue, grey, CL_TRUE, origin, (size_t[]){2, 2, 1}, sizeof levels[0], 0, levels, 0, NULL, NULL));
  OK(clEnqueueFillImage(queue, colour, (float[]){0, 1, 0, 0.2f}, origin, row, 0, NULL, NULL));

  cl_kernel kernel = kernel_on(built(from_source(KERNELS), ""), "probe", out);
  OK(clSetKernelArg(kernel, 1, sizeof grey, &grey));
  OK(clSetKernelArg(kernel, 2, sizeof smooth, &smooth));
  OK(clSetKernelArg(kernel, 3, sizeof colour, &colour));
  OK(clSetKernelArg(kernel, 4, sizeof cube, &cube));
  launch(kernel, 1);
  OK(clEnqueueCopyImageToBuffer(queue, colour, out, origin, row, 24, 0, NULL, NULL));
  show("images", out, 8);
}
