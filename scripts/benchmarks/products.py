#!/usr/bin/env python3
"""Times cublasSgemm on the software device, beside numpy's OpenBLAS on the same cores.

usage: scripts/benchmarks/products.py [ROUNDS]
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
NUMPY = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "rewarp/numpy"
ORDERS = [256, 2048]

PROGRAM = """
import sys, timeit, numpy as np
from device import Device, call, create, random

n, rounds = map(int, sys.argv[2:])
a = random(np.float32, n, n)
if sys.argv[1] == "numpy":
    multiply = lambda: a @ a
else:
    handle, x, y = create("cublasCreate"), Device(a), Device(a)
    one, zero = np.ones((), np.float32), np.zeros((), np.float32)
    multiply = lambda: call("cublasSgemm", handle, 0, 0, n, n, n, one, x, n, x, n, zero, y, n)
print(min(timeit.repeat(multiply, number=1, repeat=rounds + 1)))
"""


def seconds(prefix: list[str | Path], *arguments: str) -> float:
    environment = {**os.environ, "PYTHONPATH": f"{NUMPY}:{ROOT / 'tests/frameworks/programs'}"}
    command = [*prefix, sys.executable, "-B", "-c", PROGRAM, *arguments]
    return float(subprocess.check_output(command, env=environment))


def main() -> None:
    rounds = sys.argv[1] if len(sys.argv) > 1 else "3"
    with tempfile.TemporaryDirectory() as folder:
        record: list[str | Path] = [
            ROOT / "target/release/rewarp",
            "record",
            "--force",
            "-o",
            f"{folder}/t.rwt",
        ]
        record += ["--device", "soft", "--snapshots", "none", "--"]
        for order in ORDERS:
            ours = seconds(record, "cublas", str(order), rounds)
            theirs = seconds([], "numpy", str(order), rounds)
            print(f"f32 product of order {order}: {ours * 1000:.1f} ms, {ours / theirs:.1f}x OpenBLAS")


if __name__ == "__main__":
    main()
