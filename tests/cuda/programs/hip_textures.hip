// Texture objects, texture references and surfaces.
#include "check.h"

struct Textures { hipTextureObject_t image, wrapped, bytes, layers, volume, sky; };

texture<short, 1> bound;
texture<float, 2> bound_image;

__global__ void sample(Textures with, float *out) {
  int lane = threadIdx.x;
  out[lane] = tex2D<float>(with.image, 0.5f + 0.5f * lane, 1.0f);
  out[3 + lane] = tex2D<float>(with.wrapped, (lane + 4.5f) / 3, 0.75f);
  out[6 + lane] = tex1Dfetch<float2>(with.bytes, lane).y;
  out[9 + lane] = tex2DLayered<float>(with.layers, 1.5f, 0.5f, lane);
  out[12 + lane] = tex3D<float>(with.volume, 0.5f, 1.5f, lane - 0.5f);
  out[15 + lane] = texCubemap<float>(with.sky, lane == 0 ? 2 : 1, lane == 1 ? 2 : 1, lane == 2 ? 2 : -1);
  out[18 + lane] = tex1Dfetch(bound, lane) + tex2D(bound_image, lane, 0);
}

// The last lane reads and writes beyond the surface.
__global__ void mirror(hipSurfaceObject_t surface, float *out) {
  surf2Dread(out + threadIdx.x, surface, 4 * threadIdx.x, 1);
  surf2Dwrite(-out[threadIdx.x], surface, 4 * threadIdx.x, 0);
}

// Each element holds its index.
static hipResourceDesc counting(hipExtent extent, unsigned flags) {
  float values[24];
  for (int i = 0; i < 24; i++) values[i] = i;
  hipChannelFormatDesc format = hipCreateChannelDesc<float>();
  hipMemcpy3DParms copy = {};
  OK(hipMalloc3DArray(&copy.dstArray, &format, extent, flags));
  copy.srcPtr = make_hipPitchedPtr(values, 4 * extent.width, extent.width, extent.height);
  copy.extent = extent, copy.extent.depth += !extent.depth, copy.kind = hipMemcpyHostToDevice;
  OK(hipMemcpy3D(&copy));
  hipResourceDesc resource = {hipResourceTypeArray};
  resource.res.array.array = copy.dstArray;
  return resource;
}

static hipTextureObject_t object(hipResourceDesc resource, hipTextureDesc sampling) {
  hipTextureObject_t made;
  OK(hipCreateTextureObject(&made, &resource, &sampling, nullptr));
  return made;
}

int main() {
  unsigned char levels[4] = {1, 0, 2, 255}, *linear;
  float *out;
  OK(hipMallocManaged(&out, 21 * sizeof(float)));
  OK(hipMalloc(&linear, 4));
  OK(hipMemcpy(linear, levels, 4, hipMemcpyHostToDevice));
  hipResourceDesc image = counting({3, 2, 0}, 0), in_memory = {hipResourceTypeLinear};
  in_memory.res.linear = {linear, hipCreateChannelDesc(8, 8, 0, 0, hipChannelFormatKindUnsigned), 4};
  hipTextureDesc plain = {}, filtered = {}, wrapping = {}, scaled = {}, bordered = {}, told[2] = {};
  filtered.filterMode = hipFilterModeLinear, wrapping.normalizedCoords = 1, scaled.readMode = hipReadModeNormalizedFloat;
  bordered.addressMode[0] = bordered.addressMode[1] = bordered.addressMode[2] = hipAddressModeBorder;
  Textures with = {object(image, filtered), object(image, wrapping), object(in_memory, scaled),
                   object(counting({2, 2, 3}, hipArrayLayered), plain), object(counting({2, 2, 2}, 0), bordered),
                   object(counting({2, 2, 6}, hipArrayCubemap), wrapping)};
  OK(hipBindTexture(nullptr, bound, linear));
  OK(hipBindTextureToArray(bound_image, image.res.array.array));
  sample<<<1, 3>>>(with, out);
  OK(hipDeviceSynchronize());
  // The cube's faces and places are those of the table in CUDA's programming guide.
  float expected[] = {1.5, 2, 2.5, 4, 5, 3, 0, 1, 0, 1, 5, 9, 0, 2, 6, 1, 9, 17, 1, -253, 2};
  for (int i = 0; i < 21; i++) if (out[i] != expected[i]) return printf("result %d is %g\n", i, out[i]);
  OK(hipUnbindTexture(bound));
  told[1].addressMode[0] = hipAddressModeMirror;
  OK(hipGetTextureObjectTextureDesc(told, with.image));
  EXPECT(told[0].filterMode == hipFilterModeLinear && told[1].addressMode[0] == hipAddressModeMirror);
  OK(hipDestroyTextureObject(with.image));

  hipSurfaceObject_t surface;
  OK(hipCreateSurfaceObject(&surface, &image));
  mirror<<<1, 4>>>(surface, out);
  OK(hipMemcpy2DFromArray(out + 4, 12, image.res.array.array, 0, 0, 12, 2, hipMemcpyDefault));
  OK(hipDeviceSynchronize());
  EXPECT(out[2] == 5 && out[3] == 0 && out[4] == -3 && out[6] == -5 && out[7] == 3);
  OK(hipDestroySurfaceObject(surface));
  puts("ok");
}
