"""Makes a breakpoint that is set in one target count in both, and only where its code really is."""

from __future__ import annotations

import contextlib
import json
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import lldb
from rewarp_monitor import SIDES, is_python_file, joined_conditions

from . import managed

PROPERTIES = (
    ("IsEnabled", "SetEnabled"),
    ("GetCondition", "SetCondition"),
    ("GetIgnoreCount", "SetIgnoreCount"),
    ("IsOneShot", "SetOneShot"),
    ("GetAutoContinue", "SetAutoContinue"),
)

# How many of a new breakpoint's locations are listed.
MOST_PLACES = 7

# The kinds of breakpoint that are copied to the other target. One on an address would mean something else there.
MIRRORED_RESOLVERS = ("FileAndLine", "SymbolName", "SourceRegex")


@dataclass
class Commands:
    lines: list[str]
    # The lines are the body of a Python callback, and not LLDB's commands.
    is_python: bool


def serialized(breakpoint: lldb.SBBreakpoint, part: str) -> dict[str, Any]:
    text = lldb.SBStream()
    breakpoint.SerializeToStructuredData().GetAsJSON(text)
    return dict(json.loads(text.GetData() or "{}").get("Breakpoint", {}).get(part, {}))


def commands_of(breakpoint: lldb.SBBreakpoint) -> Commands:
    lines = lldb.SBStringList()
    if not breakpoint.GetCommandLineCommands(lines):
        return Commands([], is_python=False)
    language = serialized(breakpoint, "BKPTOptions").get("BKPTCMDData", {}).get("ScriptSource")
    return Commands(list(lines), language == "Python")


def set_commands(breakpoint: lldb.SBBreakpoint, commands: Commands) -> None:
    if commands.is_python:
        breakpoint.SetScriptCallbackBody("\n".join(commands.lines))
        return
    if not commands.lines:
        # The API takes an empty list for no change.
        interpreter = breakpoint.GetTarget().GetDebugger().GetCommandInterpreter()
        context = lldb.SBExecutionContext(breakpoint.GetTarget())
        command = f"breakpoint command delete {breakpoint.GetID()}"
        interpreter.HandleCommand(command, context, lldb.SBCommandReturnObject())
        return
    lines = lldb.SBStringList()
    for line in commands.lines:
        lines.AppendString(line)
    breakpoint.SetCommandLineCommands(lines)


def properties(breakpoint: lldb.SBBreakpoint) -> list[Any]:
    return [getattr(breakpoint, getter)() for getter, _ in PROPERTIES] + [commands_of(breakpoint)]


def set_properties(breakpoint: lldb.SBBreakpoint, values: list[Any]) -> None:
    *plain, commands = values
    for (getter, setter), value in zip(PROPERTIES, plain, strict=True):
        if getattr(breakpoint, getter)() != value:
            getattr(breakpoint, setter)(value)
    if commands != commands_of(breakpoint):
        set_commands(breakpoint, commands)


@dataclass
class Pair:
    """A breakpoint's id in the CPU target and in the GPU target."""

    ids: tuple[int, int]
    file: str
    line: int | None
    # The properties that both halves had when they were last made equal.
    known: list[Any]
    # The locations already judged, which the user may since have enabled again.
    judged: set[tuple[int, int]] = field(default_factory=set)


class Mirror:
    def __init__(self, cpu: lldb.SBTarget, gpu: lldb.SBTarget, is_stub: Callable[[int], bool]) -> None:
        self.targets = (cpu, gpu)
        self.is_stub = is_stub
        self.pairs: list[Pair] = []
        self.seen: set[tuple[int, int]] = set()
        self.host_conditions = managed.Conditions(cpu)

    def update(self) -> None:
        for side, target in enumerate(self.targets):
            for breakpoint in list(target.breakpoint_iter()):
                if (side, breakpoint.GetID()) not in self.seen:
                    self.copy(side, breakpoint)
        self.pairs = [pair for pair in self.pairs if self.reconcile(pair)]
        self.host_conditions.update()

    def copy(self, side: int, breakpoint: lldb.SBBreakpoint) -> None:
        self.seen.add((side, breakpoint.GetID()))
        source = self.targets[side]
        other = self.targets[1 - side]
        kind = serialized(breakpoint, "BKPTResolver")
        if kind.get("Type") not in MIRRORED_RESOLVERS:
            # Using up an id keeps the two targets' numbers equal.
            other.BreakpointDelete(other.BreakpointCreateByName("rewarp placeholder").GetID())
            return
        written = lldb.SBBreakpointList(source)
        made = lldb.SBBreakpointList(other)
        written.Append(breakpoint)
        with tempfile.NamedTemporaryFile(suffix=".json") as file:
            source.BreakpointsWriteToFile(lldb.SBFileSpec(file.name), written)
            other.BreakpointsCreateFromFile(lldb.SBFileSpec(file.name), made)
        if made.GetSize() == 1:
            own = breakpoint.GetID()
            twin = made.GetBreakpointAtIndex(0).GetID()
            self.seen.add((1 - side, twin))
            options = kind.get("Options", {})
            ids = (twin, own) if side else (own, twin)
            self.pairs.append(
                Pair(ids, options.get("FileName", ""), options.get("LineNumber"), properties(breakpoint))
            )

    def halves(self, pair: Pair) -> list[lldb.SBBreakpoint]:
        return [target.FindBreakpointByID(id) for target, id in zip(self.targets, pair.ids, strict=True)]

    def reconcile(self, pair: Pair) -> bool:
        """Carries a change over to the other half. Returns whether the pair still exists."""
        halves = self.halves(pair)
        if not all(half.IsValid() for half in halves):
            for target, id in zip(self.targets, pair.ids, strict=True):
                target.BreakpointDelete(id)
            return False
        for half in halves:
            if (now := properties(half)) != pair.known:
                pair.known = now
                for either in halves:
                    set_properties(either, now)
        self.judge_locations(pair, halves)
        return True

    def judge_locations(self, pair: Pair, halves: list[lldb.SBBreakpoint]) -> None:
        """Disables locations in host stubs, and those that slid further from the line than the other's."""
        located = [(side, location) for side, half in enumerate(halves) for location in half]
        if all((side, location.GetID()) in pair.judged for side, location in located):
            return

        def slide(side: int, location: lldb.SBBreakpointLocation) -> float:
            if side == 0 and self.is_stub(location.GetLoadAddress()):
                return float("inf")
            return abs(location.GetAddress().GetLineEntry().GetLine() - pair.line) if pair.line else 0

        slides = [slide(side, location) for side, location in located]
        for (side, location), distance in zip(located, slides, strict=True):
            rivals = [it for (other, _), it in zip(located, slides, strict=True) if other != side]
            if is_python_file(pair.file) and distance > 0:
                # The line is the interpreter's, and not a kernel's.
                location.SetEnabled(False)
            elif rivals and (side, location.GetID()) not in pair.judged:
                pair.judged.add((side, location.GetID()))
                location.SetEnabled(distance <= min(rivals))
            elif distance == float("inf") and not rivals:
                # Its device code has yet to be loaded.
                location.SetEnabled(False)

    def in_python(self) -> list[dict[str, Any]]:
        """The breakpoints on Python lines, which only the server can stop at."""
        described = []
        for pair in self.pairs:
            breakpoint, _ = self.halves(pair)
            if is_python_file(pair.file) and pair.line and breakpoint.IsEnabled():
                place = {"id": pair.ids[0], "file": pair.file, "line": pair.line}
                condition = breakpoint.GetCondition() or None
                described.append({**place, "condition": condition, "ignore": breakpoint.GetIgnoreCount()})
        return described

    def has_native_breakpoints(self) -> bool:
        """Whether any may stop in the host's machine code, now or when more is loaded."""
        for breakpoint in (it for it in self.targets[0].breakpoint_iter() if it.IsEnabled()):
            file = serialized(breakpoint, "BKPTResolver").get("Options", {}).get("FileName", "")
            if breakpoint.GetNumLocations() or not is_python_file(file):
                return True
        return False

    def note_python_stop(self, stop: dict[str, Any]) -> None:
        for described in stop["breakpoints"]:
            breakpoint = self.targets[0].FindBreakpointByID(described["id"])
            breakpoint.SetIgnoreCount(described["ignore"])
            if described["id"] == stop["hit"] and breakpoint.IsOneShot():
                self.targets[0].BreakpointDelete(described["id"])

    def python_place(self, side: int, id: int) -> Pair | None:
        return next((it for it in self.pairs if it.ids[side] == id and is_python_file(it.file)), None)

    def device_conditions(self) -> dict[int, str]:
        found: dict[int, list[str | None]] = {}
        for breakpoint in self.targets[1].breakpoint_iter():
            for location in breakpoint:
                if breakpoint.IsEnabled() and location.IsEnabled():
                    condition = location.GetCondition() or breakpoint.GetCondition()
                    found.setdefault(location.GetLoadAddress(), []).append(condition)
        return joined_conditions(found)

    @contextlib.contextmanager
    def without_conditions(self, decided: list[int]) -> Iterator[None]:
        """Keeps LLDB from judging again what the server has decided, which it is slow at or cannot do."""
        places = [
            (breakpoint, [it for it in breakpoint if it.IsEnabled()])
            for breakpoint in (self.targets[1].breakpoint_iter() if decided else ())
            if breakpoint.IsEnabled()
        ]
        addresses = [it.GetLoadAddress() for _, locations in places for it in locations]
        alone = {address for address in decided if addresses.count(address) == 1}
        lifted = [
            (breakpoint, breakpoint.GetCondition())
            for breakpoint, locations in places
            if breakpoint.GetCondition() and all(it.GetLoadAddress() in alone for it in locations)
        ]
        for breakpoint, _ in lifted:
            breakpoint.SetCondition("")
        try:
            yield
        finally:
            for breakpoint, condition in lifted:
                breakpoint.SetCondition(condition)

    def locations(self, side: int, id: int) -> list[tuple[str, lldb.SBBreakpointLocation]] | None:
        """Where a mirrored breakpoint will stop, and in which target."""
        pair = next((pair for pair in self.pairs if pair.ids[side] == id), None)
        if pair is None:
            return None
        halves = zip(SIDES, self.halves(pair), strict=True)
        return [(name, location) for name, half in halves for location in half if location.IsEnabled()]

    def describe(self, side: int, id: int) -> str | None:
        if (locations := self.locations(side, id)) is None:
            return None
        places = [f"{name} {location.GetAddress()}" for name, location in locations]
        if not places and (pair := self.python_place(side, id)):
            places = [f"python {pair.file}:{pair.line}"]
        note = self.missing_code(side, id, [location for _, location in locations])
        if len(places) > MOST_PLACES + 1:
            places[MOST_PLACES:] = [f"and {len(places) - MOST_PLACES} more"]
        if len(places) > 1:
            return "\n  ".join([f"Breakpoint {id}:", *places]) + "\n" + note
        return f"Breakpoint {id}: {places[0] if places else 'no locations yet (pending)'}\n{note}"

    def missing_code(self, side: int, id: int, locations: list[lldb.SBBreakpointLocation]) -> str:
        """What to say if the breakpoint is not on the line that it names."""
        pair = next(pair for pair in self.pairs if pair.ids[side] == id)
        lines = {location.GetAddress().GetLineEntry().GetLine() for location in locations}
        if not pair.line or pair.line in lines or is_python_file(pair.file):
            return ""
        if lines:
            return f"[line {pair.line} has no code of its own, so the breakpoint is at line {min(lines)}]\n"
        if any(
            target.FindCompileUnits(lldb.SBFileSpec(pair.file, False)).GetSize() for target in self.targets
        ):
            return f"[what is loaded of {pair.file} has no code at or after line {pair.line}]\n"
        return ""
