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

// libclc leaves these to instructions that the PTX back end lacks. Any accuracy will do.
#define __REWARP_WIDTHS(each, name) \
  each(name, float) each(name, float2) each(name, float3) each(name, float4) each(name, float8) each(name, float16)
#define __REWARP_NATIVE(name, type) __REWARP type __rewarp_##name(type x) { return name(x); }
#define __REWARP_NATIVE_PAIR(name, type) __REWARP type __rewarp_##name(type x, type y) { return name(x, y); }
__REWARP_WIDTHS(__REWARP_NATIVE, sin)
#define native_sin __rewarp_sin
__REWARP_WIDTHS(__REWARP_NATIVE, cos)
#define native_cos __rewarp_cos
__REWARP_WIDTHS(__REWARP_NATIVE, tan)
#define native_tan __rewarp_tan
__REWARP_WIDTHS(__REWARP_NATIVE, exp)
#define native_exp __rewarp_exp
__REWARP_WIDTHS(__REWARP_NATIVE, exp2)
#define native_exp2 __rewarp_exp2
__REWARP_WIDTHS(__REWARP_NATIVE, exp10)
#define native_exp10 __rewarp_exp10
__REWARP_WIDTHS(__REWARP_NATIVE, log)
#define native_log __rewarp_log
__REWARP_WIDTHS(__REWARP_NATIVE, log2)
#define native_log2 __rewarp_log2
__REWARP_WIDTHS(__REWARP_NATIVE, log10)
#define native_log10 __rewarp_log10
__REWARP_WIDTHS(__REWARP_NATIVE_PAIR, powr)
#define native_powr __rewarp_powr

// libclc has these for 32 bits only.
#define __REWARP_ATOM(name, type, space, builtin) \
  __REWARP type __rewarp_atom_##name(volatile space type *at, type x) { return builtin(at, x, __ATOMIC_RELAXED); }
#define __REWARP_ATOMS(type, space) \
  __REWARP_ATOM(add, type, space, __atomic_fetch_add) \
  __REWARP_ATOM(sub, type, space, __atomic_fetch_sub) \
  __REWARP_ATOM(and, type, space, __atomic_fetch_and) \
  __REWARP_ATOM(or, type, space, __atomic_fetch_or) \
  __REWARP_ATOM(xor, type, space, __atomic_fetch_xor) \
  __REWARP_ATOM(min, type, space, __atomic_fetch_min) \
  __REWARP_ATOM(max, type, space, __atomic_fetch_max) \
  __REWARP_ATOM(xchg, type, space, __atomic_exchange_n) \
  __REWARP type __rewarp_atom_inc(volatile space type *at) { return __rewarp_atom_add(at, (type)1); } \
  __REWARP type __rewarp_atom_dec(volatile space type *at) { return __rewarp_atom_sub(at, (type)1); } \
  __REWARP type __rewarp_atom_cmpxchg(volatile space type *at, type old, type x) { \
    return __sync_val_compare_and_swap(at, old, x); \
  }
__REWARP_ATOMS(int, global) __REWARP_ATOMS(uint, global) __REWARP_ATOMS(long, global) __REWARP_ATOMS(ulong, global)
__REWARP_ATOMS(int, local) __REWARP_ATOMS(uint, local) __REWARP_ATOMS(long, local) __REWARP_ATOMS(ulong, local)
#define atom_add __rewarp_atom_add
#define atom_sub __rewarp_atom_sub
#define atom_and __rewarp_atom_and
#define atom_or __rewarp_atom_or
#define atom_xor __rewarp_atom_xor
#define atom_min __rewarp_atom_min
#define atom_max __rewarp_atom_max
#define atom_xchg __rewarp_atom_xchg
#define atom_inc __rewarp_atom_inc
#define atom_dec __rewarp_atom_dec
#define atom_cmpxchg __rewarp_atom_cmpxchg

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
