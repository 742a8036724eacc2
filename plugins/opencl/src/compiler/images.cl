// Images and samplers in software. An image is a pointer to the descriptor that the recorder makes, and its access
// qualifier becomes a type qualifier, so that it still shows in the kernel's signature.

typedef struct {
  global uchar *data;
  ulong row_pitch;
  int width, height, depth;
  uint order, type, bytes, channels;
  uchar components[4];
} __rewarp_image;

// A sampler stays OpenCL's own type, which may be declared wherever the language allows. To clang it is a pointer that
// this function makes from the `CLK_` flags. Here the flags are the pointer's value.
__REWARP_LINKED constant void *__translate_sampler_initializer(int flags) { return (constant void *)(ulong)flags; }
#define __REWARP_FLAGS(sampler) ((uint)__builtin_astype(sampler, ulong))
#define __REWARP_IMAGE const volatile global __rewarp_image *

__REWARP global uchar *__rewarp_texel(__REWARP_IMAGE image, int4 at) {
  if (at.x < 0 || at.y < 0 || at.z < 0 || at.x >= image->width || at.y >= image->height || at.z >= image->depth) return 0;
  return image->data + ((ulong)at.z * image->height + at.y) * image->row_pitch + (ulong)at.x * image->bytes * image->channels;
}

// The four components' bits, as floats where the format is read as floats.
static __attribute__((nodebug, unused)) uint4 __rewarp_load(__REWARP_IMAGE image, int4 at) {
  bool is_integer = image->type >= CLK_SIGNED_INT8 && image->type <= CLK_UNSIGNED_INT32;
  uint value[4] = {0, 0, 0, image->order != CLK_R && image->order != CLK_RG ? 0 : is_integer ? 1 : as_uint(1.0f)};
  global uchar *texel = __rewarp_texel(image, at);
  for (uint i = 0; texel && i < image->channels; i++) {
    uint bits;
    switch (image->type) {
    case CLK_SNORM_INT8: bits = as_uint(fmax(((global char *)texel)[i] / 127.0f, -1.0f)); break;
    case CLK_SNORM_INT16: bits = as_uint(fmax(((global short *)texel)[i] / 32767.0f, -1.0f)); break;
    case CLK_UNORM_INT8: bits = as_uint(texel[i] / 255.0f); break;
    case CLK_UNORM_INT16: bits = as_uint(((global ushort *)texel)[i] / 65535.0f); break;
    case CLK_SIGNED_INT8: bits = ((global char *)texel)[i]; break;
    case CLK_SIGNED_INT16: bits = ((global short *)texel)[i]; break;
    case CLK_UNSIGNED_INT8: bits = texel[i]; break;
    case CLK_UNSIGNED_INT16: bits = ((global ushort *)texel)[i]; break;
    case CLK_HALF_FLOAT: bits = as_uint(vload_half(i, (global half *)texel)); break;
    default: bits = ((global uint *)texel)[i];
    }
    value[image->components[i]] = bits;
  }
  return (uint4)(value[0], value[1], value[2], value[3]);
}

static __attribute__((nodebug, unused)) void __rewarp_store(__REWARP_IMAGE image, int4 at, uint4 colour) {
  uint value[4] = {colour.x, colour.y, colour.z, colour.w};
  global uchar *texel = __rewarp_texel(image, at);
  for (uint i = 0; texel && i < image->channels; i++) {
    uint bits = value[image->components[i]];
    switch (image->type) {
    case CLK_SNORM_INT8: ((global char *)texel)[i] = convert_char_sat_rte(as_float(bits) * 127); break;
    case CLK_SNORM_INT16: ((global short *)texel)[i] = convert_short_sat_rte(as_float(bits) * 32767); break;
    case CLK_UNORM_INT8: texel[i] = convert_uchar_sat_rte(as_float(bits) * 255); break;
    case CLK_UNORM_INT16: ((global ushort *)texel)[i] = convert_ushort_sat_rte(as_float(bits) * 65535); break;
    case CLK_SIGNED_INT8: ((global char *)texel)[i] = convert_char_sat((int)bits); break;
    case CLK_SIGNED_INT16: ((global short *)texel)[i] = convert_short_sat((int)bits); break;
    case CLK_UNSIGNED_INT8: texel[i] = convert_uchar_sat(bits); break;
    case CLK_UNSIGNED_INT16: ((global ushort *)texel)[i] = convert_ushort_sat(bits); break;
    case CLK_HALF_FLOAT: vstore_half(as_float(bits), i, (global half *)texel); break;
    default: ((global uint *)texel)[i] = bits;
    }
  }
}

__REWARP int __rewarp_address(uint sampler, int index, int size) {
  switch (sampler & 0xe) {
  case CLK_ADDRESS_CLAMP: return index;
  case CLK_ADDRESS_REPEAT: return (index % size + size) % size;
  case CLK_ADDRESS_MIRRORED_REPEAT:
    index = (index % (2 * size) + 2 * size) % (2 * size);
    return min(index, 2 * size - 1 - index);
  default: return clamp(index, 0, size - 1);
  }
}

// The first `axes` coordinates are sampled, and the third is otherwise a layer.
static __attribute__((nodebug, unused)) uint4 __rewarp_sample(__REWARP_IMAGE image, uint sampler, float4 at, int axes) {
  float point[3] = {at.x, at.y, at.z}, weight[3] = {0, 0, 0};
  int size[3] = {image->width, image->height, image->depth};
  int near[3] = {0, 0, clamp((int)rint(at.z), 0, size[2] - 1)}, far[3] = {0, 0, 0};
  bool linear = sampler & CLK_FILTER_LINEAR;
  for (int i = 0; i < axes; i++) {
    float x = point[i] * (sampler & CLK_NORMALIZED_COORDS_TRUE ? size[i] : 1) - (linear ? 0.5f : 0);
    near[i] = __rewarp_address(sampler, floor(x), size[i]);
    far[i] = __rewarp_address(sampler, floor(x) + 1, size[i]);
    weight[i] = x - floor(x);
  }
  if (!linear) return __rewarp_load(image, (int4)(near[0], near[1], near[2], 0));
  float4 sum = 0;
  for (int corner = 0; corner < 1 << axes; corner++) {
    float share = 1;
    int index[3];
    for (int i = 0; i < 3; i++) {
      index[i] = corner >> i & 1 ? far[i] : near[i];
      share *= corner >> i & 1 ? weight[i] : 1 - weight[i];
    }
    sum += share * as_float4(__rewarp_load(image, (int4)(index[0], index[1], index[2], 0)));
  }
  return as_uint4(sum);
}

#define __REWARP_ACCESS(KIND, N, AXES, PLACE, SUFFIX, TYPE) \
  __REWARP TYPE __rewarp_read_image##SUFFIX(const volatile global KIND *image, sampler_t sampler, float##N at) { \
    return as_##TYPE(__rewarp_sample(&image->it, __REWARP_FLAGS(sampler), (float4)(PLACE), AXES)); \
  } \
  __REWARP TYPE __rewarp_read_image##SUFFIX(const volatile global KIND *image, sampler_t sampler, int##N index) { \
    float##N at = convert_float##N(index); \
    return as_##TYPE(__rewarp_sample(&image->it, __REWARP_FLAGS(sampler) & 0xe, (float4)(PLACE), AXES)); \
  } \
  __REWARP TYPE __rewarp_read_image##SUFFIX(const volatile global KIND *image, int##N at) { \
    return as_##TYPE(__rewarp_load(&image->it, (int4)(PLACE))); \
  } \
  __REWARP void __rewarp_write_image##SUFFIX(const volatile global KIND *image, int##N at, TYPE colour) { \
    __rewarp_store(&image->it, (int4)(PLACE), as_uint4(colour)); \
  }

#define __REWARP_KIND(KIND, N, AXES, PLACE) \
  typedef struct { __rewarp_image it; } KIND; \
  __REWARP_ACCESS(KIND, N, AXES, PLACE(at), f, float4) \
  __REWARP_ACCESS(KIND, N, AXES, PLACE(at), i, int4) \
  __REWARP_ACCESS(KIND, N, AXES, PLACE(at), ui, uint4)

#define __REWARP_LINE(at) at, 0, 0, 0
#define __REWARP_LINES(at) at.x, 0, at.y, 0
#define __REWARP_PLANE(at) at, 0, 0
#define __REWARP_WHOLE(at) at
__REWARP_KIND(__rewarp_image1d_t, , 1, __REWARP_LINE)
__REWARP_KIND(__rewarp_image1d_buffer_t, , 1, __REWARP_LINE)
__REWARP_KIND(__rewarp_image1d_array_t, 2, 1, __REWARP_LINES)
__REWARP_KIND(__rewarp_image2d_t, 2, 2, __REWARP_PLANE)
__REWARP_KIND(__rewarp_image2d_array_t, 4, 2, __REWARP_WHOLE)
__REWARP_KIND(__rewarp_image3d_t, 4, 3, __REWARP_WHOLE)

__REWARP int2 __rewarp_dim(const volatile global __rewarp_image2d_t *image) { return (int2)(image->it.width, image->it.height); }
__REWARP int2 __rewarp_dim(const volatile global __rewarp_image2d_array_t *image) { return (int2)(image->it.width, image->it.height); }
__REWARP int4 __rewarp_dim(const volatile global __rewarp_image3d_t *image) {
  return (int4)(image->it.width, image->it.height, image->it.depth, 0);
}

#define image1d_t global __rewarp_image1d_t *
#define image1d_buffer_t global __rewarp_image1d_buffer_t *
#define image1d_array_t global __rewarp_image1d_array_t *
#define image2d_t global __rewarp_image2d_t *
#define image2d_array_t global __rewarp_image2d_array_t *
#define image3d_t global __rewarp_image3d_t *
#define read_only const
#define __read_only const
#define write_only volatile
#define __write_only volatile
#define read_imagef __rewarp_read_imagef
#define read_imagei __rewarp_read_imagei
#define read_imageui __rewarp_read_imageui
#define write_imagef __rewarp_write_imagef
#define write_imagei __rewarp_write_imagei
#define write_imageui __rewarp_write_imageui
#define get_image_dim __rewarp_dim
#define get_image_width(image) ((int)(image)->it.width)
#define get_image_height(image) ((int)(image)->it.height)
#define get_image_depth(image) ((int)(image)->it.depth)
#define get_image_array_size(image) ((size_t)(image)->it.depth)
#define get_image_channel_order(image) ((int)(image)->it.order)
#define get_image_channel_data_type(image) ((int)(image)->it.type)
