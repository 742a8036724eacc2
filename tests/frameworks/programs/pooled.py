"""A kernel that runs past the end of one of CuPy's arrays, and stays inside its pool."""

import cupy

SOURCE = """
extern "C" __global__ void fill(float *target) {
    target[threadIdx.x] = 1;
}
"""

cupy.RawKernel(SOURCE, "fill")((1,), (128,), (cupy.empty(100, cupy.float32),))
cupy.cuda.runtime.deviceSynchronize()
