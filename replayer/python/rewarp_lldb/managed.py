"""Makes host expressions mean a `__managed__` variable's value.

The host has only a pointer to it. nvcc describes that pointer, and clang the initial value. The server shows the
real value in the place of clang's, but code that LLDB runs on the host does not ask the server.
"""

from __future__ import annotations

import re
from collections.abc import Callable

import lldb
from rewarp_monitor import NAME

# The section in which nvcc keeps the pointers.
POINTERS = "__nv_managed_data__"
# The commands that take variables' names: `frame variable`, `target variable` and `watchpoint set variable`.
VARIABLE_COMMANDS = re.compile(
    r"\s*(?P<command>(?:v|var|vo|(?:fr|ta)\w*\s+v\w*|(?P<watch>w\w*\s+s\w*\s+v\w*))\s+)(?P<names>.+)"
)


def reworded(target: lldb.SBTarget, find: Callable[[str], lldb.SBValue], expression: str) -> str:
    def meaning(name: re.Match[str]) -> str:
        address = find(name[0]).GetAddress()
        if address.GetSection().GetName() == POINTERS:
            return f"(*{name[0]})"
        symbol = address.GetSymbol().GetMangledName() or address.GetSymbol().GetName() or ""
        if not symbol.endswith(".managed"):
            return name[0]
        pointer = address.GetModule().FindSymbol(symbol.removesuffix(".managed")).GetStartAddress()
        return f"(**(__typeof__({name[0]}) **){pointer.GetLoadAddress(target)})"

    return NAME.sub(meaning, expression)


def find_variable(frame: lldb.SBFrame, name: str) -> lldb.SBValue:
    variable = frame.GetValueForVariablePath(name)
    if variable.GetError().Fail():
        return frame.GetThread().GetProcess().GetTarget().FindFirstGlobalVariable(name)
    return variable


def in_frame(frame: lldb.SBFrame, expression: str) -> str:
    target = frame.GetThread().GetProcess().GetTarget()
    return reworded(target, lambda name: find_variable(frame, name), expression)


def through_pointers(frame: lldb.SBFrame, names: str) -> str:
    """Puts a `*` before each of a command's words that names one of nvcc's pointers."""

    def meaning(word: re.Match[str]) -> str:
        is_pointer = find_variable(frame, word[0]).GetAddress().GetSection().GetName() == POINTERS
        return f"*{word[0]}" if is_pointer else word[0]

    return re.sub(r"(?<!\S)[A-Za-z_][\w:]*(?!\S)", meaning, names)


def at_address(target: lldb.SBTarget, address: lldb.SBAddress, expression: str) -> str:
    hidden = set()
    block = address.GetBlock()
    while block.IsValid():
        hidden |= {it.GetName() for it in block.GetVariables(target, True, True, True)}
        block = block.GetParent()
    return reworded(
        target, lambda it: lldb.SBValue() if it in hidden else target.FindFirstGlobalVariable(it), expression
    )


class Conditions:
    """Gives a host location a reworded condition of its own, so that the breakpoint's stays as it was typed."""

    def __init__(self, target: lldb.SBTarget) -> None:
        self.target = target
        # By breakpoint and location: the breakpoint's condition, and whether it has been reworded.
        self.known: dict[tuple[int, int], tuple[str, bool]] = {}

    def update(self) -> None:
        for breakpoint in self.target.breakpoint_iter():
            condition = breakpoint.GetCondition() or ""
            for location in breakpoint if condition or self.known else ():
                key = (breakpoint.GetID(), location.GetID())
                known, is_reworded = self.known.get(key, ("", False))
                if condition != known and location.IsResolved():
                    better = at_address(self.target, location.GetAddress(), condition)
                    if is_reworded or better != condition:
                        location.SetCondition(better)
                    self.known[key] = (condition, is_reworded or better != condition)
