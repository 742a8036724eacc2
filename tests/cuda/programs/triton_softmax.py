"""A Triton kernel's cubin, launched through the driver API, against numpy."""

import ctypes

import numpy as np
import triton
import triton.language as tl
from cuda.bindings import driver
from triton.backends.compiler import GPUTarget

ROWS, COLUMNS = 4, 200


@triton.jit
def softmax(values, columns):
    index = tl.arange(0, 256)
    row = values + tl.program_id(0) * columns + index
    x = tl.load(row, mask=index < columns, other=-float("inf"))
    powers = tl.exp(x - tl.max(x))
    tl.store(row, powers / tl.sum(powers), mask=index < columns)


def check(result):
    assert result[0] == driver.CUresult.CUDA_SUCCESS, result
    return result[-1]


source = triton.compiler.ASTSource(softmax, {"values": "*fp32", "columns": "i32"})
compiled = triton.compile(source, target=GPUTarget("cuda", 80, 32))
check(driver.cuInit(0))
check(driver.cuCtxSetCurrent(check(driver.cuDevicePrimaryCtxRetain(0))))
function = check(
    driver.cuModuleGetFunction(check(driver.cuModuleLoadData(compiled.asm["cubin"])), b"softmax")
)

host = np.random.default_rng(0).normal(size=(ROWS, COLUMNS)).astype(np.float32)
expected = np.exp(host) / np.exp(host).sum(axis=1, keepdims=True)
device = check(driver.cuMemAlloc(host.nbytes))
check(driver.cuMemcpyHtoD(device, host, host.nbytes))
# Triton adds two scratch pointers, which this kernel does not use.
arguments = (int(device), COLUMNS, 0, 0), (ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)
threads = 32 * compiled.metadata.num_warps
check(driver.cuLaunchKernel(function, ROWS, 1, 1, threads, 1, 1, compiled.metadata.shared, 0, arguments, 0))
check(driver.cuMemcpyDtoH(host, device, host.nbytes))
assert np.allclose(host, expected, rtol=1e-4)
print("ok")
