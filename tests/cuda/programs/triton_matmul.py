"""Triton's matrix products for AMD's GPUs, launched through HIP, against numpy.

The compiler lays out the operands of the matrix instructions, so it is a witness of where each element belongs.
"""

import ctypes

import numpy as np
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget

SIZE = 32
# The processor, the factors' type, the sum's type, and the instruction that the compiler must choose.
CASES = [
    ("gfx90a", tl.bfloat16, tl.float32, "v_mfma_f32_32x32x8bf16_1k"),
    ("gfx90a", tl.int8, tl.int32, "v_mfma_i32_16x16x16i8"),
    ("gfx942", tl.float16, tl.float32, "v_mfma_f32_32x32x8_f16"),
    ("gfx942", tl.int8, tl.int32, "v_mfma_i32_32x32x16_i8"),
    ("gfx942", tl.float8e4b8, tl.float32, "v_mfma_f32_16x16x32_fp8_fp8"),
    ("gfx942", tl.float8e5b16, tl.float32, "v_mfma_f32_32x32x16_bf8_bf8"),
]


@triton.jit
def multiply(matrices, SIZE: tl.constexpr, FACTOR: tl.constexpr, SUM: tl.constexpr):
    first = matrices + tl.arange(0, SIZE)[:, None] * SIZE + tl.arange(0, SIZE)[None, :]
    a, b = tl.load(first).to(FACTOR), tl.load(first + SIZE * SIZE).to(FACTOR)
    tl.store(first + 2 * SIZE * SIZE, tl.dot(a, b, out_dtype=SUM).to(tl.float32))


hip = ctypes.CDLL("libamdhip64.so")
memory, module, function, nothing = (ctypes.c_void_p() for _ in range(4))
assert hip.hipMallocManaged(ctypes.byref(memory), 12 * SIZE * SIZE, 1) == 0
matrices = np.ctypeslib.as_array(ctypes.cast(memory, ctypes.POINTER(ctypes.c_float)), (3, SIZE, SIZE))
# Triton adds two scratch pointers, which this kernel does not use.
arguments = (ctypes.c_void_p * 3)(*map(ctypes.addressof, [memory, nothing, nothing]))
for processor, factor, total, instruction in CASES:
    constants = {"SIZE": SIZE, "FACTOR": factor, "SUM": total}
    signature = {"matrices": "*fp32"} | dict.fromkeys(constants, "constexpr")
    options = {"num_warps": 1, "matrix_instr_nonkdim": 32 if "32x32" in instruction else 16}
    source = triton.compiler.ASTSource(multiply, signature, constants)
    compiled = triton.compile(source, target=GPUTarget("hip", processor, 64), options=options)
    assert instruction in compiled.asm["amdgcn"], instruction
    assert hip.hipModuleLoadData(ctypes.byref(module), compiled.asm["hsaco"]) == 0
    assert hip.hipModuleGetFunction(ctypes.byref(function), module, b"multiply") == 0
    matrices[:] = np.random.default_rng(0).integers(-7, 8, matrices.shape)
    shared = compiled.metadata.shared
    assert hip.hipModuleLaunchKernel(function, 1, 1, 1, 64, 1, 1, shared, None, arguments, None) == 0
    assert hip.hipDeviceSynchronize() == 0
    assert (matrices[2] == matrices[0] @ matrices[1]).all(), instruction
print("ok")
