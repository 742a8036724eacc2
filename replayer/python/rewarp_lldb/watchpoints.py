"""Judges and shows the hits of watchpoints.

LLDB compares and prints the value that it saw last, which after any jump in time is the wrong one. Nor can it stop
one target for a watchpoint of the other. So the server reports hits to this script, with the real values.
"""

from __future__ import annotations

import re
import sys
import textwrap
from collections import Counter
from typing import Any

import lldb
from rewarp_monitor import Monitor, Refused

from . import values

# The commands that describe watchpoints, and the stale values in their output, which are left out.
DESCRIBES = re.compile(r"\s*w\w*\s+[ls]\w*(\s.*)?")
LAST_VALUES = re.compile(
    r"\n*Watchpoint \d+ hit:\n.*?(?=\n +condition|\n +hit_count|\n *watchpoint commands|\nWatchpoint \d+:|\Z)",
    re.DOTALL,
)
HIT_COUNT = re.compile(r"(?P<before>Watchpoint (?P<id>\d+):.*?hit_count = )(?P<hits>\d+)", re.DOTALL)
COMMANDS = re.compile(r"watchpoint commands:\n(.*)", re.DOTALL)
CALLBACK_FUNCTION = re.compile(r"[\w.]+\(frame, \w+, internal_dict\)")
# A line that can only be Python. A bare `print` or `frame` may begin one of LLDB's commands too.
PYTHON_ONLY = re.compile(r"\w+[.(]")
UNSIGNED = {
    1: lldb.eBasicTypeUnsignedChar,
    2: lldb.eBasicTypeUnsignedShort,
    8: lldb.eBasicTypeUnsignedLong,
}


def description(watchpoint: lldb.SBWatchpoint) -> str:
    stream = lldb.SBStream()
    watchpoint.GetDescription(stream, lldb.eDescriptionLevelFull)
    return str(stream.GetData() or "")


def commands_of(watchpoint: lldb.SBWatchpoint) -> list[str]:
    listed = COMMANDS.search(description(watchpoint))
    return [line.strip() for line in listed[1].splitlines() if line.strip()] if listed else []


def has_callback(target: lldb.SBTarget, watchpoint: lldb.SBWatchpoint) -> bool:
    """LLDB lists a callback's Python as it lists commands."""
    interpreter = target.GetDebugger().GetCommandInterpreter()
    for command in commands_of(watchpoint):
        if PYTHON_ONLY.match(command):
            return True
        result = lldb.SBCommandReturnObject()
        interpreter.ResolveCommand(command, result)
        if not result.Succeeded():
            return True
    return False


def run_callback(target: lldb.SBTarget, watchpoint: lldb.SBWatchpoint, frame: lldb.SBFrame) -> bool:
    listed = COMMANDS.search(description(watchpoint))
    return run_python(target, listed[1] if listed else "pass", frame=frame, wp=watchpoint)


def run_python(target: lldb.SBTarget, body: str, **arguments: object) -> bool:
    """Runs a callback's body as LLDB would, in the `script` command's names. Returns whether to stop."""
    body = textwrap.dedent(body).strip()
    # For `-F`, LLDB lists only the call.
    if CALLBACK_FUNCTION.fullmatch(body):
        body = f"return {body}"
    main = vars(sys.modules["__main__"])
    names = main[f"{target.GetDebugger().GetInstanceName()}_dict"]
    defined: dict[str, Any] = {}
    for name, value in main.items():
        names.setdefault(name, value)
    parameters = ", ".join(arguments)
    exec(f"def callback({parameters}, internal_dict):\n{textwrap.indent(body, ' ')}", names, defined)
    return defined["callback"](*arguments.values(), names) is not False


def type_of(target: lldb.SBTarget, watchpoint: lldb.SBWatchpoint) -> lldb.SBType:
    """LLDB gives a watchpoint on an expression the type of its address."""
    kind = watchpoint.GetType()
    size = watchpoint.GetWatchSize()
    if watchpoint.GetWatchValueKind() == lldb.eWatchPointValueKindExpression:
        kind = kind.GetPointeeType() if kind.IsPointerType() else kind.GetArrayElementType()
    if not kind.IsValid() or not kind.GetByteSize() or size % kind.GetByteSize():
        kind = target.GetBasicType(UNSIGNED.get(size, lldb.eBasicTypeUnsignedInt))
    if size % kind.GetByteSize():
        kind = target.GetBasicType(lldb.eBasicTypeUnsignedChar)
    return kind if kind.GetByteSize() == size else kind.GetArrayType(size // kind.GetByteSize())


def text_of(target: lldb.SBTarget, watchpoint: lldb.SBWatchpoint, digits: str | None) -> str:
    if digits is None:
        return "(unavailable)"
    data = lldb.SBData()
    data.SetDataWithOwnership(lldb.SBError(), bytes.fromhex(digits), lldb.eByteOrderLittle, 8)
    return values.text_of(target.CreateValueFromData("value", data, type_of(target, watchpoint)))


class Watchpoints:
    def __init__(self, targets: dict[str, lldb.SBTarget], monitor: Monitor) -> None:
        self.targets = targets
        self.monitor = monitor
        # By target and id.
        self.hits: Counter[tuple[str, int]] = Counter()
        self.published: list[dict[str, Any]] = []

    def publish(self) -> None:
        """After each command, since the next may be a motion that LLDB makes by itself."""
        if (described := self.describe()) != self.published:
            self.monitor.update_watchpoints(described)
            self.published = described

    def describe(self) -> list[dict[str, Any]]:
        """For the server."""
        described = []
        for side, target in self.targets.items():
            for watchpoint in target.watchpoint_iter():
                # LLDB's API does not tell the difference between `modify` and `write`.
                text = description(watchpoint)
                if watchpoint.IsEnabled():
                    entry = {
                        "id": watchpoint.GetID(),
                        "side": side,
                        "address": watchpoint.GetWatchAddress(),
                        "size": watchpoint.GetWatchSize(),
                        "changes_only": bool(re.search(r" type = m$", text, re.MULTILINE)),
                    }
                    described.append(entry)
        return described

    def corrected(self, side: str, text: str) -> str:
        """LLDB's description of a target's watchpoints, without the values that it saw last, and with all their hits."""

        def with_hits(parts: re.Match[str]) -> str:
            return f"{parts['before']}{int(parts['hits']) + self.hits[side, int(parts['id'])]}"

        return HIT_COUNT.sub(with_hits, LAST_VALUES.sub("", text))

    def judge(self, hit: dict[str, Any], frames: list[lldb.SBFrame]) -> str | None:
        """What to show, or `None` if the motion goes on. A condition is tried in the first frame where it can be."""
        target = self.targets[hit["side"]]
        watchpoint = target.FindWatchpointByID(hit["id"])
        if hit["is_passed"] or not watchpoint.IsValid():
            return None
        text = f"\nWatchpoint {hit['id']} hit:\n"
        try:
            if watchpoint.GetCondition() and not self.holds(watchpoint.GetCondition(), frames):
                return None
        except Refused as error:
            text += f"error: its condition cannot be evaluated here: {error}\n"
        self.hits[hit["side"], hit["id"]] += 1
        if self.hits[hit["side"], hit["id"]] <= watchpoint.GetIgnoreCount():
            return None
        if not watchpoint.IsWatchingWrites():
            return text + f"value: {text_of(target, watchpoint, hit['new'])}\n"
        text += f"old value: {text_of(target, watchpoint, hit['old'])}\n"
        return text + f"new value: {text_of(target, watchpoint, hit['new'])}\n"

    def holds(self, condition: str, frames: list[lldb.SBFrame]) -> bool:
        for frame in frames[:-1]:
            try:
                return values.is_true(self.monitor, frame, condition)
            except Refused:
                continue
        return values.is_true(self.monitor, frames[-1], condition)
