"""Makes a breakpoint count only where its code really is, and its condition mean the same in both inferiors."""

from __future__ import annotations

import re
import sys
from typing import Any

import gdb
from rewarp_monitor import Monitor, joined_conditions

from .inferiors import quiet, quote, selection_kept, side_now
from .values import with_managed

CODE_BREAKPOINTS = (gdb.BP_BREAKPOINT, gdb.BP_HARDWARE_BREAKPOINT)
WATCHPOINTS = (
    gdb.BP_WATCHPOINT,
    gdb.BP_HARDWARE_WATCHPOINT,
    gdb.BP_READ_WATCHPOINT,
    gdb.BP_ACCESS_WATCHPOINT,
)
PYTHON_PLACE = re.compile(r"""(?:-source )?["']?(?P<file>.+\.py)["']?(?::| -line )(?P<line>\d+)["']?""")


def declared_at(address: int) -> int:
    """The line that begins the host function at this address."""
    block = next(it for it in gdb.inferiors() if it.num == 1).progspace.block_for_pc(address)
    while block and not block.function:
        block = block.superblock
    return int(block.function.line) if block else 0


def watchpoints() -> list[gdb.Breakpoint]:
    """Those that are enabled."""
    return [it for it in gdb.breakpoints() if it.enabled and it.type in WATCHPOINTS]


def commands_of(number: int | None) -> list[str]:
    """Those of a breakpoint on a Python line, which GDB never hits itself."""
    texts = [it.commands or "" for it in gdb.breakpoints() if it.number == number]
    return [line for line in "".join(texts).splitlines() if line.strip() != "silent"]


class Breakpoints:
    def __init__(self, monitor: Monitor, is_live: bool, placeholder: str) -> None:
        self.monitor = monitor
        self.is_live = is_live
        self.placeholder = placeholder
        # A breakpoint has been set while inferior 1 was selected. See `place_again`.
        self.is_misplaced = False
        # The locations that `judge_locations` has seen, by breakpoint and address.
        self.judged: set[tuple[int, int]] = set()
        # Each host breakpoint's condition, once it has been looked through for `__managed__` variables.
        self.reworded: dict[int, str] = {}
        # GDB keeps a pending breakpoint's condition to itself, and would read it as C.
        self.python_conditions: dict[int, str] = {}
        gdb.events.breakpoint_created.connect(self.note_breakpoint)
        gdb.events.breakpoint_modified.connect(self.judge_locations)

    def reword_host_conditions(self) -> None:
        for breakpoint in (it for it in gdb.breakpoints() if it.condition and it.type in CODE_BREAKPOINTS):
            places = [it for it in breakpoint.locations if it.enabled]
            if not places or any(it.thread_groups != [1] for it in places):
                continue
            if self.reworded.get(breakpoint.number) == breakpoint.condition:
                continue
            with selection_kept():
                quiet("inferior 1")
                better = with_managed(self.monitor, places[0].address, breakpoint.condition)
                if better != breakpoint.condition:
                    breakpoint.condition = better
            self.reworded[breakpoint.number] = breakpoint.condition

    def refresh_watchpoints(self) -> None:
        """GDB compares with the value that it saw last. After a jump in time, it must look again."""
        if not watchpoints():
            return
        with selection_kept():
            # Each is read only while its own inferior is selected.
            for number in (1, 2):
                quiet(f"inferior {number}")
                for watchpoint in watchpoints():
                    watchpoint.enabled = False
                    watchpoint.enabled = True

    def device_conditions(self) -> dict[int, str]:
        self.place_again()
        conditions: dict[int, list[str | None]] = {}
        for breakpoint in (it for it in gdb.breakpoints() if it.visible):
            self.judge_locations(breakpoint)
            for location in breakpoint.locations:
                if breakpoint.enabled and location.enabled and 2 in (location.thread_groups or ()):
                    conditions.setdefault(location.address, []).append(breakpoint.condition)
        return joined_conditions(conditions)

    def in_python(self) -> list[dict[str, Any]]:
        """The breakpoints on Python lines, which only the server can stop at."""
        described = []
        for it in gdb.breakpoints():
            if it.enabled and (parts := PYTHON_PLACE.fullmatch(it.location or "")):
                place = {"id": it.number, "file": parts["file"], "line": int(parts["line"])}
                condition = it.condition or self.python_conditions.get(it.number)
                described.append({**place, "condition": condition, "ignore": it.ignore_count})
        return described

    def note_python_stop(self, stop: dict[str, Any]) -> None:
        counts = {it["id"]: it["ignore"] for it in stop["breakpoints"]}
        for breakpoint in (it for it in gdb.breakpoints() if it.number in counts):
            if breakpoint.ignore_count != counts[breakpoint.number]:
                breakpoint.ignore_count = counts[breakpoint.number]
            if breakpoint.number == stop["hit"] and breakpoint.temporary:
                breakpoint.delete()

    def place_again(self) -> None:
        """GDB 13 masks a device address with a host register if inferior 1 is selected when it is set."""
        if self.is_misplaced:
            with selection_kept():
                quiet("inferior 2")
                quiet(f"symbol-file {quote(self.placeholder)}")
        self.is_misplaced = False

    def note_breakpoint(self, breakpoint: gdb.Breakpoint) -> None:
        self.is_misplaced |= breakpoint.visible and side_now() == "cpu"
        self.judge_locations(breakpoint)

    def judge_locations(self, breakpoint: gdb.Breakpoint) -> None:
        """Disables locations in host stubs, and those that slid further from the line than the other's.

        GDB finds new ones whenever a library is loaded, in the middle of a run too.
        """
        locations = breakpoint.locations if breakpoint.type in CODE_BREAKPOINTS else []
        fresh = [it for it in locations if (breakpoint.number, it.address) not in self.judged]
        self.judged.update((breakpoint.number, it.address) for it in fresh)
        line = re.search(r"(?::|-line |^)(\d+)[\"']?$", breakpoint.location or "")

        def slide(location: gdb.BreakpointLocation) -> float:
            is_host = location.thread_groups == [1] and not (breakpoint.location or "").startswith(
                ("*", "-qualified *")
            )
            if is_host and self.monitor.is_stub(location.address):
                return float("inf")
            if not line or not location.source:
                return 0
            # The line is the interpreter's, and not a kernel's.
            if PYTHON_PLACE.fullmatch(breakpoint.location) and location.source[1] != int(line[1]):
                return float("inf")
            # A running program may have yet to load the device code of a line that lies before this function.
            if is_host and self.is_live and declared_at(location.address) > int(line[1]) + 1:
                return float("inf")
            return abs(int(location.source[1]) - int(line[1]))

        slides = [(location, slide(location)) for location in (locations if fresh else ())]
        for location, distance in slides:
            rivals = [it for other, it in slides if other.thread_groups != location.thread_groups]
            # With no rival, a stub's device code has yet to be loaded.
            if location in fresh and distance > min([*rivals, sys.maxsize]):
                location.enabled = False
