#!/usr/bin/env python3
"""Times GPU runtime calls, recording on PoCL and live mode beside their baselines, and tenfold work beside single.

usage: scripts/benchmarks/runtime.py [ROUNDS]
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
REWARP = str(ROOT / "target/release/rewarp")
CUDA = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "rewarp/cu13/nvidia/cu13"
RECORD = [REWARP, "record", "--force", "-o", "t.rwt", "--device"]

WORK = """\
#include <string>
#include <sys/syscall.h>
#include <unistd.h>
__global__ void bump(int *values) { values[blockIdx.x * blockDim.x + threadIdx.x] += blockIdx.x; }
int main(int, char **argv) {
  std::string kind = argv[1];
  long count = atol(argv[2]);
  if (kind == "syscalls") { while (count--) syscall(SYS_getppid); return 0; }
  int *values;
  size_t bytes = kind == "threads" || kind == "words" ? 4 * count : 1024;
  cudaMalloc(&values, bytes);
  if (kind == "trivial") while (count--) cudaGetLastError();
  if (kind == "calls") while (count--) cudaMemsetAsync(values, count, 4);
  if (kind == "launches") while (count--) bump<<<1, 32>>>(values);
  if (kind == "threads") bump<<<count / 256, 256>>>(values);
  if (kind == "words") cudaMemset(values, 1, bytes);
  return cudaDeviceSynchronize();
}
"""
CALLS = 100_000
GROWTH = {"calls": 20_000, "launches": 10_000, "threads": 1 << 21, "words": 1 << 24}


def best(rounds: int, *commands: list[str]) -> list[float]:
    """The least seconds of each command, in interleaved rounds."""

    def seconds(command: list[str]) -> float:
        started = time.perf_counter()
        subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=True)
        return time.perf_counter() - started

    return [
        min(column) for column in zip(*([seconds(it) for it in commands] for _ in range(rounds)), strict=True)
    ]


def show(name: str, time: float, baseline: float, what: str) -> None:
    print(f"{name:34}{time:10.3g} s {time / baseline:7.1f}x {what}", flush=True)


def work(kind: str, count: int) -> list[str]:
    return [*RECORD, "soft", "--", "./work", kind, str(count)]


def measure(rounds: int) -> None:
    Path("work.cu").write_text(WORK)
    subprocess.run([CUDA / "bin/nvcc", "-L", CUDA / "lib", "work.cu", "-o", "work"], check=True)
    subprocess.run(
        ["gcc", "-O2", ROOT / "tests/opencl/programs/kernels.c", "-lOpenCL", "-o", "kernels"], check=True
    )

    counts = {"trivial": 100 * CALLS, "calls": CALLS}
    native = ["./work", "syscalls", str(10 * CALLS)]
    plain, empty, *times = best(rounds, native, work("calls", 0), *(work(*it) for it in counts.items()))
    for name, seconds, count in zip(
        ["cudaGetLastError", "cudaMemsetAsync"], times, counts.values(), strict=True
    ):
        show(name, (seconds - empty) / count, plain / (10 * CALLS), "a plain syscall")

    loop = [sys.executable, "-c", "sum(i * i % 7 for i in range(20_000_000))"]
    live, plain = best(rounds, [REWARP, "live", "--run", "--", *loop], loop)
    show("live, no GPU", live, plain, "native")
    recorded, plain = best(rounds, [*RECORD, "vendor", "--", "./kernels", "256"], ["./kernels", "256"])
    show("kernels.c 256 on PoCL", recorded, plain, "unrecorded")

    for kind, count in GROWTH.items():
        tenfold, single = best(rounds, work(kind, 10 * count), work(kind, count))
        show(f"record {10 * count:,} {kind}", tenfold, single, "a tenth of them")


def main() -> None:
    subprocess.run(["cargo", "build", "--quiet", "--release"], cwd=ROOT, check=True)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        measure(int(sys.argv[1]) if sys.argv[1:] else 3)


if __name__ == "__main__":
    main()
