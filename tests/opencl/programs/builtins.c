// The built-in functions that rewarp supplies in libclc's place.
#include "common.h"

int main(void) {
  start();
  const char *source = SOURCE(
    kernel void estimate(global int *out) {
      float x = out[1] * 1.25f, exp = native_exp(x);
      float8 all = (float8)(native_sin(x), native_cos(x), native_tan(x), native_exp2(x), native_exp10(x), exp,
                            native_powr(x, x), native_log(x));
      vstore8(convert_int8(100 * all), 0, out);
      vstore4(convert_int4(100 * (float4)(native_log2(all.hi.lo), native_log10(all.hi.lo))), 2, out);
    }
    kernel void tally(global long *out) {
      local ulong most;
      long t = get_local_id(0), wide = t << 31;
      if (t == 0) most = 0, atom_xchg(out + 6, -5), atom_cmpxchg(out + 6, -5, 1l << 40);
      barrier(CLK_LOCAL_MEM_FENCE);
      atom_max(&most, -wide), atom_add(out, wide), atom_sub(out + 1, wide), atom_min(out + 2, -wide);
      atom_or(out + 3, wide), atom_xor(out + 4, wide * t), atom_and(out + 5, ~t), atom_inc(out + 8), atom_dec(out + 9);
      global uint *mismatched = out + 10;
      atom_inc(mismatched);
      barrier(CLK_LOCAL_MEM_FENCE);
      if (t == 0) out[7] = most;
    });
  cl_program program = built(from_source(source), "");
  cl_mem estimates = counting(12), tallies = counting(22);
  launch(kernel_on(program, "estimate", estimates), 1);
  OK(clEnqueueNDRangeKernel(queue, kernel_on(program, "tally", tallies), 1, NULL, &(size_t){40}, &(size_t){40}, 0, NULL, NULL));
  show("estimates", estimates, 12);
  show("tallies", tallies, 22);
}
