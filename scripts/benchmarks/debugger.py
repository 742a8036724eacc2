#!/usr/bin/env python3
"""Times commands in LLDB beside their baselines, and prints the best of several rounds.

usage: scripts/benchmarks/debugger.py [ROUNDS]

Times are CPU seconds of the server, the replayed program and LLDB together, so other load counts for little.
$REWARP names a build to use, and $SCALE the rounds of the host's loops.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
REWARP = os.environ.get("REWARP", str(ROOT / "target/release/rewarp"))
CUDA = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "rewarp/cu13/nvidia/cu13"

GRID = """\
__global__ void saxpy(float a, const float *x, float *y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n)
    y[i] = a * x[i] + y[i] + 1;
}
int main() {
  float *x, *y;
  cudaMalloc(&x, 4 << 20), cudaMalloc(&y, 4 << 20);
  saxpy<<<4096, 256>>>(2, x, y, 1 << 20);
  return cudaDeviceSynchronize();
}
"""
HOST = """\
volatile unsigned long mark, sum;
static void work(long count) {
  for (long i = 0; i < count; i++)
    sum = sum * 31 + i % 7;
}
static void middle(void) { sum++; }
int main(void) {
  work(SCALE);
  middle();
  work(SCALE - SCALE / 10);
  mark = 1;
  work(SCALE / 10);
  return 0;
}
"""
# Each is a program, and commands. One with a name is timed.
SESSIONS: list[tuple[str, list[str | tuple[str, str]]]] = [
    ("grid", ["gpu launch 0", ("plain run", "goto {last_step}")]),
    ("grid", ["gpu launch 0", "b grid.cu:4 if i == 999999", ("i == 999999", "continue")]),
    (
        "grid",
        [
            "gpu launch 0",
            "b grid.cu:4 if blockIdx.x == 3906 && threadIdx.x == 63",
            ("by coordinates", "continue"),
        ],
    ),
    ("grid", ["goto {last_step}", ("device reverse-next", "reverse-next"), ("and again", "reverse-next")]),
    (
        "grid",
        ["goto {last_step}", "watch set var y[0]", ("device reverse to a watchpoint", "reverse-continue")],
    ),
    (
        "host",
        [
            "b middle",
            "b host.c:11",
            "b host.c:13",
            "continue",
            ("host reverse-next", "reverse-next"),
            "continue",
            "continue",
            ("host replay of the distance", "continue"),
            "br delete -f",
            "watch set var mark",
            ("host reverse to a watchpoint", "reverse-continue"),
            ("host reverse-step out of a loop", "reverse-step"),
            ("and within it", "reverse-step"),
            ("host reverse-stepi", "reverse-stepi"),
        ],
    ),
]
RATIOS = {
    "i == 999999": "plain run",
    "by coordinates": "plain run",
    "device reverse to a watchpoint": "plain run",
    "host reverse to a watchpoint": "host replay of the distance",
}

# Runs in LLDB. A process that has ended is in its parent's times, to the nearest clock tick.
CLOCK = """\
import glob, os
def cpu(pid=os.getppid()):
    ended = sum(map(int, open(f"/proc/{pid}/stat").read().rpartition(")")[2].split()[13:15])) / os.sysconf("SC_CLK_TCK")
    tasks = glob.glob(f"/proc/{pid}/task/*")
    own = sum(int(open(f"{task}/schedstat").read().split()[0]) for task in tasks) / 1e9
    return ended + own + sum(cpu(child) for task in tasks for child in open(f"{task}/children").read().split())
"""


def run(folder: Path, *command: str | Path) -> str:
    environment = os.environ | {"PYTHONPATH": str(folder)}
    return subprocess.check_output(command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, text=True)


def prepare(folder: Path) -> str:
    """Records both programs. Returns a position just before the kernel's end."""
    for name, text in {"grid.cu": GRID, "host.c": HOST, "clock.py": CLOCK}.items():
        (folder / name).write_text(text)
    run(folder, CUDA / "bin/nvcc", "-L", CUDA / "lib", "-g", "-G", "grid.cu", "-o", "grid")
    run(folder, "gcc", "-g", f"-DSCALE={os.environ.get('SCALE', 200_000_000)}L", "host.c", "-o", "host")
    for name in ("grid", "host"):
        started = time.perf_counter()
        run(folder, REWARP, "record", "--device", "soft", "-o", f"{name}.rwt", "--", f"./{name}")
        print(f"{name}: recorded in {time.perf_counter() - started:.1f} s")
    return f"L0:{json.loads(run(folder, REWARP, 'info', '--json', 'grid.rwt'))['launches'][0]['steps'] - 2}"


def measure(folder: Path, last_step: str) -> dict[str, float]:
    times = {}
    for program, steps in SESSIONS:
        commands = ["script import clock"]
        for step in steps:
            if isinstance(step, str):
                commands.append(step)
            else:
                commands += ["script began = clock.cpu()", step[1]]
                commands.append(f"script print('timed', clock.cpu() - began, {step[0]!r})")
        options = [word for command in commands for word in ("-e", command.replace("{last_step}", last_step))]
        for line in run(folder, REWARP, "replay", f"{program}.rwt", "--batch", *options).splitlines():
            if line.startswith("timed "):
                _, seconds, name = line.split(" ", 2)
                times[name] = float(seconds)
    return times


def main() -> None:
    if "REWARP" not in os.environ:
        subprocess.run(["cargo", "build", "--quiet", "--release"], cwd=ROOT, check=True)
    with tempfile.TemporaryDirectory() as name:
        last_step = prepare(Path(name))
        rounds = [measure(Path(name), last_step) for _ in range(int(sys.argv[1]) if sys.argv[1:] else 3)]
    best = {name: min(times[name] for times in rounds) for name in rounds[0]}
    for name, seconds in best.items():
        ratio = f"{seconds / best[RATIOS[name]]:6.1f}x {RATIOS[name]}" if name in RATIOS else ""
        print(f"{name:34}{1000 * seconds:8.0f} ms  {ratio}")


if __name__ == "__main__":
    main()
