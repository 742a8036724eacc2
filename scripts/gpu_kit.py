#!/usr/bin/env python3
"""Runs the programs beside it on an NVIDIA GPU, natively and recorded, and packs what happened into one archive.

usage: check-gpu [ARCHIVE]

It goes on past failures, and ends within ten minutes. The archive, results.tar.xz by default, holds:

    verdicts.json     for each step: its status and seconds; for each program: the overhead of recording
    instructions.txt  the GPU's own result for each form of each instruction, taken without rewarp
    launches/         each program's first launch, as a candidate for traces/
    logs/             what each step printed
"""

import json
import os
import signal
import subprocess
import sys
import tarfile
import tempfile
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path

KIT = Path(__file__).resolve().parent
REWARP = KIT / "rewarp"
TOTAL_SECONDS = 540
STEP_SECONDS = 120
LOG_BYTES = 1 << 20


@dataclass
class Step:
    # The exit status, or why there is none.
    status: int | str
    seconds: float


@dataclass
class Verdict:
    steps: dict[str, Step] = field(default_factory=dict)
    # The time of recording, over that of the native run.
    overhead: float | None = None

    def failures(self) -> list[str]:
        return [f"{name} ({step.status})" for name, step in self.steps.items() if step.status != 0]


class Runner:
    def __init__(self, scratch: Path) -> None:
        self.scratch = scratch
        self.results = scratch / "results"
        self.deadline = time.monotonic() + TOTAL_SECONDS
        self.verdicts: dict[str, Verdict] = {}
        for folder in ["launches", "logs"]:
            (self.results / folder).mkdir(parents=True)

    def step(self, subject: str, name: str, *command: str | Path) -> Step:
        log = self.results / "logs" / f"{subject}.{name}.txt"
        started = time.monotonic()
        status = run(command, log, min(STEP_SECONDS, self.deadline - started))
        if log.stat().st_size > LOG_BYTES:
            os.truncate(log, LOG_BYTES)
        step = Step(status, round(time.monotonic() - started, 3))
        self.verdicts.setdefault(subject, Verdict()).steps[name] = step
        return step

    def check(self, subject: str, *command: str | Path) -> None:
        trace = self.scratch / f"{subject}.rwt"
        launch = self.results / "launches" / trace.name
        native = self.step(subject, "native", *command)
        recorded = self.step(
            subject, "record", REWARP, "record", "--device", "vendor", "-o", trace, "--", *command
        )
        verdict = self.verdicts[subject]
        if native.status == 0 and recorded.status == 0:
            verdict.overhead = round(recorded.seconds / native.seconds, 2)
        if trace.exists():
            self.step(subject, "extract", REWARP, "extract", trace, "--launch", "0", "-o", launch)
            self.step(subject, "verify", REWARP, "verify", trace)
            trace.unlink()
        print(f"{subject}: {', '.join(verdict.failures()) or 'ok'}", flush=True)

    def write_archive(self, path: Path) -> None:
        verdicts = {subject: asdict(verdict) for subject, verdict in self.verdicts.items()}
        (self.results / "verdicts.json").write_text(json.dumps(verdicts, indent=1))
        with tarfile.open(path, "w:xz") as archive:
            archive.add(self.results, "results")


def run(command: tuple[str | Path, ...], log: Path, seconds: float) -> int | str:
    with log.open("wb") as output:
        if seconds <= 0:
            return "no time was left"
        try:
            process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
            )
        except OSError as error:
            return str(error)
    try:
        return process.wait(seconds)
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        return "timed out"


def run_all(runner: Runner) -> None:
    runner.step("machine", "kernel", "uname", "-srm")
    runner.step("machine", "gpu", "nvidia-smi", "--query-gpu=name,driver_version,compute_cap", "--format=csv")
    # The GPU's own results come first, since they are of use even where nothing can be recorded.
    instructions = KIT / "instructions.ptx"
    if instructions.exists():
        results = runner.results / "instructions.txt"
        runner.step("instructions", "results", KIT / "each_kernel", instructions, results)
    for name in (KIT / "programs.txt").read_text().splitlines():
        runner.check(name, KIT / "programs" / name)
    if instructions.exists():
        print("The .approx and .full forms of instructions may differ in their last bits.")
        runner.check("instructions", KIT / "each_kernel", instructions)


def main() -> int:
    if len(sys.argv) > 2 or sys.argv[-1].startswith("-"):
        sys.exit(__doc__)
    archive = Path(sys.argv[1] if len(sys.argv) == 2 else "results.tar.xz")
    with tempfile.TemporaryDirectory() as scratch:
        runner = Runner(Path(scratch))
        try:
            run_all(runner)
        finally:
            runner.write_archive(archive)
    print(f"The verdicts, logs and launches are in {archive}.")
    return int(any(verdict.failures() for verdict in runner.verdicts.values()))


if __name__ == "__main__":
    sys.exit(main())
