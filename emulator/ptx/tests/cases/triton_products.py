"""Writes a folder for each of Triton's products on tensor cores: its PTX, its operands and numpy's answer."""

import sys
from pathlib import Path

import numpy as np
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget

SIZE = 64
TYPES = {"fp16": np.float16, "fp32": np.float32, "i8": np.int8, "i32": np.int32}


@triton.jit
def product(a, b, c, turn_a: tl.constexpr, turn_b: tl.constexpr, depth: tl.constexpr, twice: tl.constexpr):
    m, k = tl.arange(0, 64), tl.arange(0, depth)
    x = tl.load(a + (m[:, None] + k[None, :] * 64 if turn_a else m[:, None] * 64 + k[None, :]))
    y = tl.load(b + (k[:, None] + m[None, :] * 64 if turn_b else k[:, None] * 64 + m[None, :]))
    z = tl.dot(x, y)
    if twice:
        z = tl.dot(z.to(tl.float16), y)
    tl.store(c + m[:, None] * 64 + m[None, :], z)


def write_case(architecture: int, kind: str, turn_a: bool, turn_b: bool, depth: int, twice: bool) -> None:
    wide = "i32" if kind == "i8" else "fp32"
    signature = dict(
        zip(product.arg_names, [f"*{kind}", f"*{kind}", f"*{wide}", *["constexpr"] * 4], strict=True)
    )
    constants = {"turn_a": turn_a, "turn_b": turn_b, "depth": depth, "twice": twice}
    aligned = {(index,): [["tt.divisibility", 16]] for index in range(3)}
    source = triton.compiler.ASTSource(product, signature, constants, aligned)
    compiled = triton.compile(source, target=GPUTarget("cuda", architecture, 32))
    assert ("wgmma.mma_async" if architecture == 90 else "mma.sync") in compiled.asm["ptx"]

    a, b = np.random.default_rng(0).integers(-3, 4, (2, SIZE, SIZE)).astype(TYPES[kind])
    x, y = (a.T if turn_a else a)[:, :depth].astype(int), (b.T if turn_b else b)[:depth].astype(int)
    folder = Path(sys.argv[1], f"sm_{architecture}-{kind}-{depth}")
    folder.mkdir()
    (folder / "ptx").write_text(compiled.asm["ptx"])
    for name, array in {"a": a, "b": b, "c": (x @ y @ y if twice else x @ y).astype(TYPES[wide])}.items():
        array.tofile(folder / name)


write_case(80, "fp32", True, False, 16, False)
write_case(80, "i8", False, True, 64, False)
write_case(90, "fp16", False, False, 64, True)
write_case(90, "fp16", True, True, 16, False)
write_case(90, "i8", False, True, 64, False)
