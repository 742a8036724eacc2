"""A numba-cuda kernel with shared memory and an atomic, against numpy."""

import _numba_cuda_redirector  # noqa: F401  (pip --target does not run the wheel's .pth file)
import numpy as np
from numba import cuda, int32


@cuda.jit(lineinfo=True)
def total(values, out):
    part = cuda.shared.array(64, int32)
    part[cuda.threadIdx.x] = values[cuda.grid(1)]
    cuda.syncthreads()
    if cuda.threadIdx.x == 0:
        for value in part:
            cuda.atomic.add(out, 0, value)


host = np.arange(1024, dtype=np.int32)
result = cuda.to_device(np.zeros(1, np.int32))
total[16, 64](cuda.to_device(host), result)
assert result.copy_to_host()[0] == host.sum()
print("ok")
