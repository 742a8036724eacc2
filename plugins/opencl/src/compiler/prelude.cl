// What libclc leaves to the runtime. Every OpenCL program is compiled after this.
#define __REWARP static inline __attribute__((always_inline, nodebug, overloadable, unused))
#define __REWARP_LINKED __attribute__((weak, nodebug))

// The global offset and the number of dimensions. The recorder writes them before each launch.
__attribute__((weak, nodebug)) constant volatile ulong __rewarp_launch[4] = {0, 0, 0, 1};

__REWARP size_t __rewarp_offset(uint axis) { return axis < 3 ? __rewarp_launch[axis] : 0; }
__REWARP uint __rewarp_dimensions(void) { return __rewarp_launch[3]; }
__REWARP size_t __rewarp_id(uint axis) {
  return get_group_id(axis) * get_local_size(axis) + get_local_id(axis) + __rewarp_offset(axis);
}
#define get_global_offset __rewarp_offset
#define get_work_dim __rewarp_dimensions
#define get_global_id __rewarp_id

__REWARP_LINKED int __nv_isinff(float x) { return __builtin_isinf(x); }
__REWARP_LINKED int __nv_isinfd(double x) { return __builtin_isinf(x); }
__REWARP_LINKED float __nv_sqrtf(float x) { return __nvvm_sqrt_rn_f(x); }
__REWARP_LINKED double __nv_sqrt(double x) { return __nvvm_sqrt_rn_d(x); }
__REWARP_LINKED float __nv_rsqrtf(float x) { return 1 / __nvvm_sqrt_rn_d(x); }
__REWARP_LINKED double __nv_rsqrt(double x) { return 1 / __nvvm_sqrt_rn_d(x); }

// These draw in much of libclc, so they are compiled only for programs that need them.
#ifdef __REWARP_NEEDS_LOG
__REWARP_LINKED double __nv_log(double x) { return x > 0.5 && x < 2 ? log1p(x - 1) : log2(x) * M_LN2; }
__REWARP_LINKED float __nv_logf(float x) { return __nv_log(x); }
#endif
#ifdef __REWARP_NEEDS_SINPI
__REWARP_LINKED double __nv_sinpi(double x) {
  double whole = rint(x), value = sin((x - whole) * M_PI);
  return x == whole && isfinite(x) ? copysign(0.0, x) : fmod(whole, 2.0) == 0 ? value : -value;
}
__REWARP_LINKED float __nv_sinpif(float x) { return __nv_sinpi(x); }
#endif
