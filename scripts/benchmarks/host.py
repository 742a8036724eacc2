#!/usr/bin/env python3
"""Times programs natively, recorded and replayed, in interleaved rounds, and prints the ratios.

usage: scripts/benchmarks/host.py [ROUNDS [WORKLOAD...]]
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
REWARP = str(ROOT / "target/release/rewarp")
NUMPY = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "rewarp/numpy"

SQL = """create table t(a, b);
insert into t select value, hex(value * 2654435761 % 1000003) from generate_series(1, 1000000);
create index i on t(b); select count(distinct b) from t;"""
LOOP = "def f():\n  s = 0\n  for i in range(20_000_000): s += i * i % 7\n  return s\nprint(f())"
CPP = """#include <regex>
int main(int, char **words) { return std::regex_match(words[1], std::regex(words[2])); }"""
JS = "let m = new Map; for (let i = 0; i < 2e7; i++) m.set(i % 999, [i].length + m.size); console.log(m.size)"

COMPUTE = {
    "gzip": ["gzip", "-6", "-k", "data"],
    "sqlite3": ["sqlite3", ":memory:", SQL],
    "python": [sys.executable, "-c", LOOP],
    "g++": ["g++", "-O2", "-c", "regex.cpp"],
}
WORKLOADS = COMPUTE | {
    "cp": ["cp", "-r", "/usr/include", "copy"],
    "numpy": [sys.executable, "-c", "import numpy"],
    "node": ["node", "-e", JS],
    "true": ["true"],
}


def seconds(command: list[str], folder: Path) -> float:
    shutil.rmtree(folder / "copy", ignore_errors=True)
    (folder / "data.gz").unlink(missing_ok=True)
    environment = os.environ | {"PYTHONPATH": str(NUMPY)}
    started = time.perf_counter()
    subprocess.run(command, cwd=folder, env=environment, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - started


def measure(command: list[str], rounds: int, folder: Path) -> list[float]:
    """The best native, record and replay times."""
    ways = [
        command,
        [REWARP, "record", "-f", "-o", "t.rwt", "--", *command],
        [REWARP, "replay", "--run", "t.rwt"],
    ]
    times = [[seconds(way, folder) for way in ways] for _ in range(rounds)]
    return [min(column) for column in zip(*times, strict=True)]


def main() -> None:
    rounds = int(sys.argv[1]) if len(sys.argv) > 1 else 3
    subprocess.run(["cargo", "build", "--quiet", "--release"], cwd=ROOT, check=True)
    ratios = {}
    print(f"{'':10}{'native s':>10}{'record':>9}{'replay':>9}")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        headers = b"".join(path.read_bytes() for path in sorted(Path("/usr/include").rglob("*.h")))
        (folder / "data").write_bytes((headers * (1 + 30_000_000 // len(headers)))[:30_000_000])
        (folder / "regex.cpp").write_text(CPP)
        for workload in sys.argv[2:] or WORKLOADS:
            native, record, replay = measure(WORKLOADS[workload], rounds, folder)
            ratios[workload] = (record / native, replay / native)
            print(f"{workload:10}{native:10.3f}{record / native:8.2f}x{replay / native:8.2f}x", flush=True)
    if COMPUTE.keys() <= ratios.keys():
        record, replay = (statistics.geometric_mean(ratios[name][i] for name in COMPUTE) for i in (0, 1))
        print(f"{'compute':20}{record:8.2f}x{replay:8.2f}x")


if __name__ == "__main__":
    main()
