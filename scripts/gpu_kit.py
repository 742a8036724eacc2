#!/usr/bin/env python3
"""Runs the programs beside it on an NVIDIA GPU, natively and recorded, and packs what happened into one archive.

usage: check-gpu [ARCHIVE]

It goes on past failures, and ends within ten minutes. The archive, results.tar.xz by default, holds:

    verdicts.json     for each step: its status and seconds; for each program: the overhead of recording,
                      or the seconds of one launch
    instructions.txt  the GPU's own result for each form of each instruction, taken without rewarp
    launches/         each program's first launch, as a candidate for traces/
    logs/             what each step printed, and all attributes of the GPU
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
STEP_SECONDS = 45
# The GPU's own results for instructions take longer, and are of use even where nothing can be recorded.
INSTRUCTIONS_SECONDS = 120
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
    # By step.
    launch_seconds: dict[str, float] = field(default_factory=dict)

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

    def log(self, subject: str, step: str) -> Path:
        return self.results / "logs" / f"{subject}.{step}.txt"

    def step(self, subject: str, name: str, *command: str | Path) -> Step:
        started = time.monotonic()
        limit = INSTRUCTIONS_SECONDS if subject == "instructions" else STEP_SECONDS
        logs = [self.log(subject, name), self.log(subject, f"{name}.errors")]
        status = run(command, logs, min(limit, self.deadline - started))
        for log in logs:
            os.truncate(log, min(LOG_BYTES, log.stat().st_size))
        step = Step(status, round(time.monotonic() - started, 3))
        self.verdicts.setdefault(subject, Verdict()).steps[name] = step
        return step

    def check(self, subject: str, rule: str, *command: str | Path) -> None:
        """`rule` is a word of gpu_cases.txt."""
        self.step(subject, "native", *command)
        if rule != "native":
            self.check_recording(subject, rule, command)
        print(f"{subject}: {', '.join(self.verdicts[subject].failures()) or 'ok'}", flush=True)

    def check_recording(self, subject: str, rule: str, command: tuple[str | Path, ...]) -> None:
        trace = self.scratch / f"{subject}.rwt"
        verdict = self.verdicts[subject]
        self.step(subject, "record", REWARP, "record", "--device", "vendor", "-o", trace, "--", *command)
        if not verdict.failures():
            printed = {step: self.log(subject, step).read_bytes() for step in ["native", "record"]}
            if rule == "cost":
                verdict.launch_seconds = {step: float(text) for step, text in printed.items()}
            else:
                verdict.overhead = round(verdict.steps["record"].seconds / verdict.steps["native"].seconds, 2)
                verdict.steps["output"] = Step(0 if printed["native"] == printed["record"] else "differs", 0)
        if trace.exists() and rule != "cost":
            self.step(subject, "replay", REWARP, "replay", "--run", trace)
            if rule != "output":
                launch = self.results / "launches" / trace.name
                self.step(subject, "extract", REWARP, "extract", trace, "--launch", "0", "-o", launch)
                self.step(subject, "verify", REWARP, "verify", trace)
        trace.unlink(missing_ok=True)

    def write_archive(self, path: Path) -> None:
        verdicts = {subject: asdict(verdict) for subject, verdict in self.verdicts.items()}
        (self.results / "verdicts.json").write_text(json.dumps(verdicts, indent=1))
        with tarfile.open(path, "w:xz") as archive:
            archive.add(self.results, "results")


def run(command: tuple[str | Path, ...], logs: list[Path], seconds: float) -> int | str:
    with logs[0].open("wb") as output, logs[1].open("wb") as errors:
        if seconds <= 0:
            return "no time was left"
        try:
            process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=errors, start_new_session=True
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
    gpus = len(runner.log("machine", "gpu").read_bytes().splitlines()) - 1
    instructions = KIT / "instructions.ptx"
    if instructions.exists():
        results = runner.results / "instructions.txt"
        runner.step("instructions", "results", KIT / "each_kernel", instructions, results)
    for line in (KIT / "programs.txt").read_text().splitlines():
        name, rule, program, *arguments = line.split()
        if rule != "peers" or gpus > 1:
            runner.check(name, rule, KIT / "programs" / program, *arguments)
    runner.check("nvidia-smi", "output", "nvidia-smi", "--query-gpu=name,uuid", "--format=csv")
    if instructions.exists():
        print("The .approx and .full forms of instructions may differ in their last bits.")
        runner.check("instructions", "exact", KIT / "each_kernel", instructions)


def main() -> int:
    if len(sys.argv) > 2 or sys.argv[-1].startswith("-"):
        sys.exit(__doc__)
    # Some programs have kernels that wait, beside which a driver may be unable to load another.
    os.environ["CUDA_MODULE_LOADING"] = "EAGER"
    os.environ["REWARP_LOG"] = "rewarp_cuda_hip=debug,rewarp_device=info"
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
