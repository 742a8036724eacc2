#!/usr/bin/env python3
"""Times Python's breakpoints and steps in LLDB, on a recording of 100 training steps in PyTorch.

usage: scripts/benchmarks/training.py

Times are CPU seconds of the server, the replayed program and LLDB together, from one round. $REWARP names a build to use.
"""

import os
import resource
import statistics
import subprocess
import tempfile
from collections import defaultdict
from pathlib import Path

from debugger import CLOCK, REWARP, ROOT, run

PYTHON = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "rewarp/pytorch/bin/python"
PROGRAM = """\
import torch

model = torch.nn.Sequential(torch.nn.Linear(16, 32), torch.nn.ReLU(), torch.nn.Linear(32, 4)).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
inputs = torch.randn(8, 16).cuda()
targets = torch.randn(8, 4).cuda()


def train():
    optimizer.zero_grad()
    outputs = model(inputs)
    loss = (outputs - targets).square().mean()
    loss.backward()
    optimizer.step()
    return loss


for step in range(100):
    loss = train()  # each
done = True  # done
"""
STEPS_BACK = 14


def place(mark: str) -> str:
    number = next(at for at, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith(f"# {mark}"))
    return f"train.py:{number}"


def cpu_seconds(folder: Path, *command: str | Path) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    run(folder, *command)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def debug(folder: Path, steps: list[tuple[str, str]]) -> dict[str, list[float]]:
    """Each step is a name for its time, which may be empty, and a command."""
    commands = ["script import clock"]
    for name, command in steps:
        commands += [
            "script began = clock.cpu()",
            command,
            f"script print('timed', clock.cpu() - began, {name!r})",
        ]
    options = [word for command in commands for word in ("-e", command)]
    times = defaultdict(list)
    for line in run(folder, REWARP, "replay", "train.rwt", "--batch", *options).splitlines():
        if line.startswith("timed "):
            _, seconds, name = line.split(" ", 2)
            times[name].append(float(seconds))
    return times


def measure(folder: Path) -> None:
    (folder / "train.py").write_text(PROGRAM)
    (folder / "clock.py").write_text(CLOCK)
    recording = cpu_seconds(
        folder, REWARP, "record", "--device", "soft", "-o", "train.rwt", PYTHON, "train.py"
    )
    replay = cpu_seconds(folder, REWARP, "replay", "--run", "train.rwt")
    print(f"record: {recording:.1f} s; plain replay: {replay:.1f} s")

    steps = [
        ("", f"b {place('done')}"),
        ("", f"b {place('each')} if step == 100"),
        ("to a breakpoint after the last step", "continue"),
        ("", "breakpoint delete -f"),
        *[("py reverse-step", "py reverse-step")] * STEPS_BACK,
        ("", "py reverse-finish"),
        *[("py reverse-next, over half a step on average", "py reverse-next")] * STEPS_BACK,
        *[("py step", "py step")] * STEPS_BACK,
        *[("py print of a tensor", "py print inputs")] * 3,
    ]
    for name, times in debug(folder, steps).items():
        if name and len(times) == 1:
            print(f"{name}: {times[0]:.1f} s, {times[0] / replay:.2f}x plain replay")
        elif name:
            print(f"{name}: median {1000 * statistics.median(times):.0f} ms, most {1000 * max(times):.0f} ms")


def main() -> None:
    if "REWARP" not in os.environ:
        subprocess.run(["cargo", "build", "--quiet", "--release"], cwd=ROOT, check=True)
    with tempfile.TemporaryDirectory() as name:
        measure(Path(name))


if __name__ == "__main__":
    main()
