"""Attention in Triton for Hopper, with tensor descriptors that the kernel makes, against numpy."""

import ctypes

import numpy as np
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget

TOKENS = 200
WIDTH = 64
MAX_DYNAMIC_SHARED_BYTES = 8


@triton.jit
def attend(q, k, v, out, tokens, WIDTH: tl.constexpr):
    queries = tl.make_tensor_descriptor(q, [tokens, WIDTH], [WIDTH, 1], [64, WIDTH])
    keys = tl.make_tensor_descriptor(k, [tokens, WIDTH], [WIDTH, 1], [64, WIDTH])
    values = tl.make_tensor_descriptor(v, [tokens, WIDTH], [WIDTH, 1], [64, WIDTH])
    results = tl.make_tensor_descriptor(out, [tokens, WIDTH], [WIDTH, 1], [64, WIDTH])
    row = tl.program_id(0) * 64
    own = queries.load([row, 0])
    most = tl.full([64], float("-inf"), tl.float32)
    total = tl.zeros([64], tl.float32)
    mix = tl.zeros([64, WIDTH], tl.float32)
    for start in range(0, tokens, 64):
        scores = tl.dot(own, keys.load([start, 0]).T) * 0.125
        scores = tl.where(start + tl.arange(0, 64)[None, :] < tokens, scores, float("-inf"))
        new_most = tl.maximum(most, tl.max(scores, 1))
        weights = tl.exp(scores - new_most[:, None])
        fading = tl.exp(most - new_most)
        total = total * fading + tl.sum(weights, 1)
        mix = tl.dot(weights.to(tl.float16), values.load([start, 0]), mix * fading[:, None])
        most = new_most
    results.store([row, 0], (mix / total[:, None]).to(tl.float16))


signature = dict.fromkeys(["q", "k", "v", "out"], "*fp16") | {"tokens": "i32", "WIDTH": "constexpr"}
aligned = {(index,): [["tt.divisibility", 16]] for index in range(4)}
source = triton.compiler.ASTSource(attend, signature, {"WIDTH": WIDTH}, aligned)
compiled = triton.compile(source, target=GPUTarget("cuda", 90, 32))
ptx = compiled.asm["ptx"]
assert all(name in ptx for name in ["wgmma.mma_async", "cp.async.bulk.tensor", "tensormap.replace"])

cuda = ctypes.CDLL("libcuda.so.1")
context, module, function, memory, scratch, nothing = (ctypes.c_void_p() for _ in range(6))
blocks = triton.cdiv(TOKENS, 64)
shared = compiled.metadata.shared
assert cuda.cuInit(0) == 0
assert cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
assert cuda.cuCtxSetCurrent(context) == 0
assert cuda.cuModuleLoadData(ctypes.byref(module), ptx.encode()) == 0
assert cuda.cuModuleGetFunction(ctypes.byref(function), module, b"attend") == 0
assert cuda.cuFuncSetAttribute(function, MAX_DYNAMIC_SHARED_BYTES, shared) == 0
assert cuda.cuMemAllocManaged(ctypes.byref(memory), 8 * TOKENS * WIDTH, 1) == 0
assert cuda.cuMemAlloc_v2(ctypes.byref(scratch), blocks * compiled.metadata.global_scratch_size) == 0

words = np.ctypeslib.as_array(ctypes.cast(memory, ctypes.POINTER(ctypes.c_uint16)), (4, TOKENS, WIDTH))
matrices = words.view(np.float16)
matrices[:] = np.random.default_rng(0).normal(size=matrices.shape)
given = [*(ctypes.c_void_p(it.ctypes.data) for it in matrices), ctypes.c_int(TOKENS), scratch, nothing]
arguments = (ctypes.c_void_p * len(given))(*map(ctypes.addressof, given))
assert cuda.cuLaunchKernel(function, blocks, 1, 1, 128, 1, 1, shared, None, arguments, None) == 0
assert cuda.cuCtxSynchronize() == 0

q, k, v, out = matrices.astype(np.float64)
weights = np.exp(q @ k.T / 8)
assert np.allclose(out, weights @ v / weights.sum(1, keepdims=True), atol=2e-3)
print("ok")
