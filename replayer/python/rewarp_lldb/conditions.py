"""Judges the breakpoint conditions that LLDB would get wrong.

LLDB 22 goes on using a condition that it has compiled once, even after it is changed. And where it runs a condition
as code on the host, that reads a device variable's shadow. While the script resumes a target, it takes such conditions
off their breakpoints, and a callback evaluates them.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from typing import ClassVar

import lldb
from rewarp_monitor import CONTINUE, NAME, Monitor, Refused

from . import values
from .breakpoints import commands_of
from .hit_counts import HitCounts
from .watchpoints import run_python

# A breakpoint: its target's label, and its id.
Key = tuple[str, int]


def key_of(breakpoint: lldb.SBBreakpoint) -> Key:
    return breakpoint.GetTarget().GetLabel(), breakpoint.GetID()


class Conditions:
    # LLDB calls the callback by name, with nothing of ours.
    current: ClassVar[Conditions]

    def __init__(self, targets: dict[str, lldb.SBTarget], monitor: Monitor, hit_counts: HitCounts) -> None:
        self.hit_counts = hit_counts
        self.targets = targets
        self.monitor = monitor
        # The condition that each breakpoint had at its first run, which LLDB may have compiled.
        self.first: dict[Key, str] = {}
        # The conditions that are off their breakpoints now, for the callback to evaluate.
        self.lifted: dict[Key, str] = {}
        # What is left of those breakpoints' ignore counts. LLDB would spend them on hits whose condition is false too.
        self.ignored: dict[Key, int] = {}
        Conditions.current = self

    def is_misjudged(self, breakpoint: lldb.SBBreakpoint, condition: str) -> bool:
        if self.first.setdefault(key_of(breakpoint), condition) != condition:
            return True
        target = breakpoint.GetTarget()
        if target.GetLabel() == "gpu":
            return False
        variables = [target.FindFirstGlobalVariable(name) for name in NAME.findall(condition)]
        return any(it.IsValid() and self.monitor.is_elsewhere(it.GetLoadAddress()) for it in variables)

    @contextlib.contextmanager
    def judging(self) -> Iterator[None]:
        # Each breakpoint or location, with the condition to give back.
        taken: list[tuple[lldb.SBBreakpoint | lldb.SBBreakpointLocation, str]] = []
        for target in self.targets.values():
            for breakpoint in target.breakpoint_iter():
                condition = breakpoint.GetCondition()
                # Looking up a name indexes all debug info, which a Python line's condition must not cost.
                if not condition or not breakpoint.GetNumLocations():
                    continue
                if not self.is_misjudged(breakpoint, condition):
                    continue
                self.lifted[key_of(breakpoint)] = condition
                self.ignored[key_of(breakpoint)] = breakpoint.GetIgnoreCount()
                breakpoint.SetCondition("")
                breakpoint.SetIgnoreCount(0)
                taken.append((breakpoint, condition))
                for location in breakpoint:
                    location.SetScriptCallbackBody("return rewarp_lldb.judge_condition(frame, bp_loc)")
                    if own := location.GetCondition():
                        location.SetCondition("")
                        taken.append((location, own))
        try:
            yield
        finally:
            for (side, id), count in self.ignored.items():
                self.targets[side].FindBreakpointByID(id).SetIgnoreCount(count)
            self.ignored.clear()
            self.lifted.clear()
            for owner, condition in taken:
                owner.SetCondition(condition)


def judge_condition(frame: lldb.SBFrame, location: lldb.SBBreakpointLocation) -> bool:
    """Returns whether to stop. It stands in for the breakpoint's own callback, so it runs the commands too."""
    breakpoint = location.GetBreakpoint()
    conditions = Conditions.current
    key = key_of(breakpoint)
    condition = conditions.lifted.get(key)
    try:
        if condition and not values.is_true(conditions.monitor, frame, condition):
            conditions.hit_counts.take_back(location)
            return False
    except Refused as error:
        print(f"error: the condition `{condition}` cannot be evaluated: {error}", file=sys.stderr, flush=True)
    if conditions.ignored.get(key):
        conditions.ignored[key] -= 1
        return False
    commands = commands_of(breakpoint)
    if commands.is_python:
        return run_python(breakpoint.GetTarget(), "\n".join(commands.lines), frame=frame, bp_loc=location)
    interpreter = breakpoint.GetTarget().GetDebugger().GetCommandInterpreter()
    for line in commands.lines:
        if CONTINUE.fullmatch(line.strip()):
            return False
        result = lldb.SBCommandReturnObject()
        interpreter.HandleCommand(line, lldb.SBExecutionContext(frame), result)
        print(f"(lldb) {line}\n{result.GetOutput() or ''}{result.GetError() or ''}", end="", flush=True)
    return True
