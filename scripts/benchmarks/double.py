#!/usr/bin/env python3
"""Times rewarp's own cost for a launch, on a test double whose kernels take no time, beside a plain syscall.

usage: scripts/benchmarks/double.py [ROUNDS]
"""

import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "target/release"
CUDA = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "rewarp/cu13/nvidia/cu13"
SIZES = {"1 MiB": 1, "1 GiB": 1 << 10, "20 GiB": 20 << 10}
KINDS = ["plain", "pinned", "managed"]


@dataclass(order=True)
class Cost:
    seconds: float
    # Of the largest process: the recorder, the driver's or the program.
    megabytes: float


def cost(*command: str | Path) -> Cost:
    environment = {**os.environ, "LD_LIBRARY_PATH": os.getcwd(), "FAKE_CUDA": "instant"}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as process:
        _, status, usage = os.wait4(process.pid, 0)
        assert process.stdout is not None
        if status != 0:
            sys.exit(f"{command} failed")
        return Cost(float(process.stdout.read()), usage.ru_maxrss * 1024 / 1e6)


def measure(rounds: int) -> None:
    Path("libcuda.so.1").symlink_to(BUILD / "librewarp_fake_cuda.so")
    source = ROOT / "scripts/benchmarks/launches.cu"
    subprocess.run([CUDA / "bin/nvcc", "-O2", "-L", CUDA / "lib", source, "-o", "launches"], check=True)
    syscall = min(cost("./launches", "syscalls") for _ in range(rounds)).seconds
    record: list[str | Path] = [BUILD / "rewarp", "record", "--force", "-o", "t.rwt", "--device", "vendor"]
    for kind in KINDS:
        for name, mebibytes in SIZES.items():
            best = min(cost(*record, "--", "./launches", kind, str(mebibytes)) for _ in range(rounds))
            print(
                f"{f'a launch, {name} {kind}':34}{best.seconds:10.3g} s {best.seconds / syscall:7.1f}x a plain syscall;"
                f" {best.megabytes:.0f} MB",
                flush=True,
            )


def main() -> None:
    subprocess.run(["cargo", "build", "--quiet", "--release", "--workspace"], cwd=ROOT, check=True)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        measure(int(sys.argv[1]) if sys.argv[1:] else 3)


if __name__ == "__main__":
    main()
