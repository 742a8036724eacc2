#!/usr/bin/env python3
"""Times what long runs need: busy processes side by side, keyframes, and opening very many launches.

usage: scripts/benchmarks/long_runs.py [ROUNDS [SECONDS [LAUNCHES]]]
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from runtime import CUDA, RECORD, REWARP, ROOT, best, show

WORKERS = r"""
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>
int main(int argc, char **argv) {
  for (int worker = 0; worker < atoi(argv[1]); worker++) {
    if (fork()) continue;
    volatile unsigned state = 1;
    for (long round = 0; round < 1000000000; round++) state = state * 69069 + 1;
    return 0;
  }
  while (wait(0) > 0) {}
}
"""

# It rewrites a dictionary of some 100 MB for so many seconds.
CHURN = """
import sys, time
table, count, end = {}, 0, time.time() + int(sys.argv[1])
while time.time() < end:
    for count in range(count, count + 100_000):
        table[count % 700_000] = str(count)
print(count)
"""

LAUNCHES = r"""
__global__ void note(int *values, int number) { values[number % 1024] = number; }
int main(int, char **argv) {
  int *values;
  cudaMalloc(&values, 4096);
  for (int number = 0; number < atoi(argv[1]); number++) note<<<1, 1>>>(values, number);
  return cudaDeviceSynchronize();
}
"""


def peak(name: str, arguments: list[str]) -> None:
    """Prints the time of one run of rewarp, and the memory of its largest process."""
    started = time.perf_counter()
    process = subprocess.Popen([REWARP, *arguments], stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{name} has failed")
    print(f"{name:34}{time.perf_counter() - started:10.3g} s {usage.ru_maxrss / 1e3:7.0f} MB", flush=True)


def workers(rounds: int) -> None:
    Path("workers.c").write_text(WORKERS)
    subprocess.run(["gcc", "-O2", "workers.c", "-o", "workers"], check=True)
    one, two = best(rounds, *([*RECORD, "soft", "--", "./workers", count] for count in "12"))
    show("record two busy children", two, one, "one")


def keyframes(seconds: int) -> None:
    peak(
        f"record {seconds} s of Python",
        [*RECORD[1:], "soft", "--", sys.executable, "-c", CHURN, str(seconds)],
    )
    print(f"{'its trace':34}{Path('t.rwt').stat().st_size / 1e6:20.0f} MB")
    peak("goto end", ["replay", "t.rwt", "--batch", "-e", "goto end"])


def launches(count: int) -> None:
    Path("launches.cu").write_text(LAUNCHES)
    subprocess.run([CUDA / "bin/nvcc", "-L", CUDA / "lib", "launches.cu", "-o", "launches"], check=True)
    peak(f"record {count} launches", [*RECORD[1:], "soft", "--", "./launches", str(count)])
    peak("info", ["info", "t.rwt"])
    peak("info --json", ["info", "t.rwt", "--json"])
    peak("LLDB to the last launch", ["replay", "t.rwt", "--batch", "-e", f"gpu launch {count - 1}"])
    peak("timeline", ["timeline", "t.rwt", "-o", "t.html"])
    peak("check", ["check", "t.rwt"])


def main() -> None:
    given = [int(word) for word in sys.argv[1:]]
    rounds, seconds, count = given + [3, 600, 1_000_000][len(given) :]
    subprocess.run(["cargo", "build", "--quiet", "--release"], cwd=ROOT, check=True)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        workers(rounds)
        launches(count)
        keyframes(seconds)


if __name__ == "__main__":
    main()
