#!/usr/bin/env python3
"""Times single instructions on the software device beside a multiply-add, `mma` beside cublasSgemm, and the check of
repeated launches beside their `verify`. All are CPU times.

usage: scripts/benchmarks/instructions.py [ROUNDS [REWARP]]
"""

import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import products
from runtime import CUDA, ROOT

WARPS = 512
ITERATIONS = 8000
PRODUCTS = 500
MULTIPLY_ADDS_IN_MMA = 16 * 8 * 16
ORDER = 1024

# Each has a type, and the next value of `x`. `a` differs from lane to lane, and `i` counts the loop.
EXPRESSIONS = {
    "mad.s32": ("int", "a * x + i"),
    "dp4a": ("int", "__dp4a(a, x, i)"),
    "mul.hi": ("int", "__mulhi(a, x) + i"),
    "div.s32": ("int", "(x + i) / a"),
    "prmt": ("int", "__byte_perm(a, x, i)"),
    "popc": ("int", "__popc(x + a)"),
    "vadd4": ("int", "__vaddss4(a, x)"),
    "shfl": ("int", "__shfl_xor_sync(~0u, x, 1) + a"),
    "mad.s64": ("long", "a * x + i"),
    "div.s64": ("long", "(x + i) / a"),
    "fma.f32": ("float", "fmaf(x, -0.5f, a)"),
    "div.f32": ("float", "a / x"),
    "ex2": ("float", "__expf(-x)"),
    "sin": ("float", "__sinf(x + a)"),
    "fma.f16x2": ("__half2", "__hfma2(x, __float2half2_rn(-0.5f), a)"),
    "fma.f64": ("double", "fma(x, -0.5, a)"),
    "div.f64": ("double", "a / x"),
}

KERNEL = """
__global__ void kernel{index}(void *out, int n) {{
  {ty} a = number<{ty}>(threadIdx.x + 1), x = number<{ty}>(blockIdx.x + 2);
  for (int i = 0; i < n; i++) x = {expression};
  (({ty} *)out)[blockIdx.x * blockDim.x + threadIdx.x] = x;
}}"""

PROGRAM = """
#include <cuda_fp16.h>
#include <stdlib.h>
template <class T> __device__ T number(int value) { return value; }
template <> __device__ __half2 number(int value) { return __float2half2_rn(value); }
KERNELS
__global__ void product(void *out, int n) {
  unsigned a = 0x2c003400 + threadIdx.x, b = 0xb0002800 + blockIdx.x;
  float w = 0, x = 0, y = 0, z = 0;
  for (int i = 0; i < n; i++)
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%4,%5}, {%5,%4}, {%0,%1,%2,%3};"
        : "+f"(w), "+f"(x), "+f"(y), "+f"(z) : "r"(a), "r"(b));
  ((float *)out)[blockIdx.x * blockDim.x + threadIdx.x] = w + x + y + z;
}
__global__ void exchange(void *out, int n) {
  __shared__ int cell[256];
  int value = threadIdx.x;
  for (int i = 0; i < n; i++) {
    cell[threadIdx.x] = value;
    __syncthreads();
    value += cell[255 - threadIdx.x];
    __syncthreads();
  }
  ((int *)out)[blockIdx.x * 256 + threadIdx.x] = value;
}
int main(int, char **argv) {
  void (*kernels[])(void *, int) = {NAMES, product, exchange};
  void *out;
  cudaMalloc(&out, 64 * 256 * 8);
  for (int i = 0; i < atoi(argv[3]); i++) kernels[atoi(argv[1])]<<<64, 256>>>(out, atoi(argv[2]));
  return cudaDeviceSynchronize();
}
"""


def build() -> None:
    rows = enumerate(EXPRESSIONS.values())
    kernels = "".join(KERNEL.format(index=index, ty=ty, expression=text) for index, (ty, text) in rows)
    names = ", ".join(f"kernel{index}" for index in range(len(EXPRESSIONS)))
    Path("work.cu").write_text(PROGRAM.replace("KERNELS", kernels).replace("NAMES", names))
    flags = ["-arch=compute_80", "-code=compute_80", "-lineinfo"]
    subprocess.run([CUDA / "bin/nvcc", "-L", CUDA / "lib", *flags, "work.cu", "-o", "work"], check=True)


def cpu_seconds(rounds: int, command: list[str]) -> float:
    """The least of some rounds."""

    def used() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    times = []
    for _ in range(rounds):
        before = used()
        subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=True)
        times.append(used() - before)
    return min(times)


def measure(rounds: int, rewarp: str) -> None:
    record = [rewarp, "record", "--force", "-o", "t.rwt", "--device", "soft", "--"]

    def work(kernel: int, count: int, launches: int = 1) -> float:
        return cpu_seconds(rounds, [*record, "./work", str(kernel), str(count), str(launches)])

    empty = work(0, 0)
    times = [(work(index, ITERATIONS) - empty) / (WARPS * ITERATIONS) for index in range(len(EXPRESSIONS))]
    for name, seconds in zip(EXPRESSIONS, times, strict=True):
        print(f"{name:12}{seconds * 1e9:8.1f} ns a warp {seconds / times[0]:7.1f}x a multiply-add")

    def library(count: int) -> float:
        program = [sys.executable, "-B", "-c", products.PROGRAM, "cublas", str(ORDER), str(count)]
        return cpu_seconds(rounds, [*record, *program])

    mma = (work(len(EXPRESSIONS), PRODUCTS) - empty) / (WARPS * PRODUCTS)
    term = (library(20) - library(0)) / (20 * ORDER**3)
    print(f"{'mma':12}{mma * 1e9:8.1f} ns a warp {mma / MULTIPLY_ADDS_IN_MMA / term:7.1f}x cublasSgemm")

    work(len(EXPRESSIONS) + 1, 200, launches=100)
    checked, verified = (cpu_seconds(rounds, [rewarp, verb, "t.rwt"]) for verb in ["check", "verify"])
    print(f"check of 100 equal launches: {checked:.2f} s, {checked / verified:.1f}x verify")


def main() -> None:
    rounds = int(sys.argv[1]) if sys.argv[1:] else 3
    rewarp = Path(sys.argv[2]).resolve() if sys.argv[2:] else ROOT / "target/release/rewarp"
    os.environ["PYTHONPATH"] = f"{products.NUMPY}:{ROOT / 'tests/frameworks/programs'}"
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        build()
        measure(rounds, str(rewarp))


if __name__ == "__main__":
    main()
