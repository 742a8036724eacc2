#!/usr/bin/env python3
"""Times the habits of cliffs.c, recorded and replayed, each beside its baseline.

usage: scripts/benchmarks/cliffs.py [ROUNDS]
"""

import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
REWARP = os.environ.get("REWARP", str(ROOT / "target/release/rewarp"))
RECORD = [REWARP, "record", "--force", "-o", "t.rwt", "--"]
ONE_CORE = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))]
READINGS = "3000000"


@dataclass
class Row:
    habit: list[str]
    baseline_name: str
    baseline: list[str]


ROWS = [
    Row(["clock", READINGS], "plain syscalls", ["./cliffs", "syscalls", READINGS]),
    Row(["rdtsc", READINGS], "plain syscalls", ["./cliffs", "syscalls", READINGS]),
    Row(["openmp", "10000"], "one core's time", [*ONE_CORE, "./cliffs", "openmp", "10000"]),
    Row(["poller", "1000"], "one core's time", [*ONE_CORE, "./cliffs", "poller", "1000"]),
    Row(["hole", "65536"], "a hole of 16 MiB", [*RECORD, "./cliffs", "hole", "16"]),
]
STEPS_BACK = 4


def seconds(command: list[str]) -> float:
    started = time.perf_counter()
    subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - started


def measure(row: Row, rounds: int) -> None:
    ways = [row.baseline, [*RECORD, "./cliffs", *row.habit], [REWARP, "replay", "--run", "t.rwt"]]
    times = [[seconds(way) for way in ways] for _ in range(rounds)]
    baseline, record, replay = (min(column) for column in zip(*times, strict=True))
    ratios = f"record {record / baseline:5.1f}x, replay {replay / baseline:5.1f}x"
    print(f"{row.habit[0]:8}{ratios} {row.baseline_name} ({baseline:.3f} s)", flush=True)


def step_back(mebibytes: int) -> list[float]:
    """The seconds of each of a few steps back in LLDB, after a long run forward."""
    subprocess.run([*RECORD, "./cliffs", "churn", str(mebibytes)], check=True)
    timed = ["script began = time.time()", "reverse-stepi", "script print('timed', time.time() - began)"]
    commands = ["script import time", "b arrived", "continue", *timed * STEPS_BACK]
    options = [word for command in commands for word in ("-e", command)]
    replay = [REWARP, "replay", "t.rwt", "--batch", *options]
    lines = subprocess.check_output(replay, stdin=subprocess.DEVNULL, text=True).splitlines()
    return [float(line.split()[1]) for line in lines if line.startswith("timed ")]


def main() -> None:
    if "REWARP" not in os.environ:
        subprocess.run(["cargo", "build", "--quiet", "--release"], cwd=ROOT, check=True)
    rounds = int(sys.argv[1]) if sys.argv[1:] else 3
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        source = ROOT / "scripts/benchmarks/cliffs.c"
        subprocess.run(["gcc", "-std=gnu2x", "-g", "-O1", "-fopenmp", source, "-o", "cliffs"], check=True)
        for row in ROWS:
            measure(row, rounds)
        for mebibytes in (1, 500):
            times = ", ".join(f"{1000 * it:.0f}" for it in step_back(mebibytes))
            print(f"steps back with {mebibytes} MiB that keep changing: {times} ms")


if __name__ == "__main__":
    main()
