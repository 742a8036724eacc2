"""Makes a NaN in one kernel, and passes it through another."""

import _numba_cuda_redirector  # noqa: F401  (pip --target does not run the wheel's .pth file)
import numpy as np
from numba import cuda


@cuda.jit("void(float32[::1], float32[::1])", lineinfo=True)
def divide(top, bottom):
    i = cuda.grid(1)
    top[i] = top[i] / bottom[i]  # divide


@cuda.jit("void(float32[::1])", lineinfo=True)
def double(values):
    i = cuda.grid(1)
    values[i] = values[i] * 2


def normalize(values, scales):
    divide[1, 4](values, scales)  # launch
    double[1, 4](values)


values = cuda.to_device(np.array([1, 2, 0, 4], np.float32))
scales = cuda.to_device(np.array([2, 2, 0, 2], np.float32))
normalize(values, scales)  # call
print("launched")  # after
print(values.copy_to_host())
