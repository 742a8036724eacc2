#!/usr/bin/env python3
"""Times a loop that rewrites its memory at every launch, on PoCL: recording it, and reaching its launches again.

usage: scripts/benchmarks/snapshots.py [ROUNDS [LAUNCHES [MEBIBYTES]]]
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from runtime import RECORD, REWARP, ROOT, best, show

LOOP = r"""
#include "common.h"
int main(int argc, char **argv) {
  cl_uint launches = atoi(argv[1]), zero = 0;
  size_t bytes = (size_t)atoi(argv[2]) << 20;
  start();
  cl_mem values = clCreateBuffer(context, 0, bytes, NULL, NULL);
  OK(clEnqueueFillBuffer(queue, values, &zero, sizeof zero, 0, bytes, 0, NULL, NULL));
  cl_kernel stir = kernel_on(built(from_source(SOURCE(
    kernel void stir(global uint *values, uint n) {
      uint x = values[get_global_id(0)] + get_global_id(0) + n;
      for (int round = 0; round < 4; round++) x = (x ^ x >> 15) * 2654435761u;
      values[get_global_id(0)] = x;
    })), ""), "stir", values);
  for (cl_uint n = 0; n < launches; n++) {
    OK(clSetKernelArg(stir, 1, sizeof n, &n));
    launch(stir, bytes / 4);
  }
  show("values", values, 4);
}
"""


def measure(rounds: int, launches: int, mebibytes: int) -> None:
    Path("loop.c").write_text(LOOP)
    headers = ROOT / "tests/opencl/programs"
    subprocess.run(["gcc", "-O2", "-g", "-I", headers, "loop.c", "-lOpenCL", "-o", "loop"], check=True)
    loop = ["./loop", str(launches), str(mebibytes)]
    native, recorded = best(rounds, loop, [*RECORD, "vendor", "--", *loop])
    show(f"record {launches} launches", recorded, native, "unrecorded")
    size = Path("t.rwt").stat().st_size
    print(f"{'its trace':34}{size / 1e6:10.0f} MB{size / (mebibytes << 20):7.1f}x the memory in use")
    for launch in [launches // 2, launches - 1]:
        (reached,) = best(rounds, [REWARP, "replay", "t.rwt", "--batch", "-e", f"gpu launch {launch}"])
        show(f"LLDB to launch {launch}", reached, native, "the unrecorded loop")


def main() -> None:
    given = [int(word) for word in sys.argv[1:]]
    rounds, launches, mebibytes = given + [3, 200, 32][len(given) :]
    subprocess.run(["cargo", "build", "--quiet", "--release"], cwd=ROOT, check=True)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        measure(rounds, launches, mebibytes)


if __name__ == "__main__":
    main()
