"""Makes host expressions mean a `__managed__` variable's value.

The host has only a pointer to it. nvcc describes that pointer, and clang the initial value.
"""

from __future__ import annotations

import re
from collections.abc import Callable

import lldb
from rewarp_monitor import NAME


def reworded(target: lldb.SBTarget, find: Callable[[str], lldb.SBValue], expression: str) -> str:
    def meaning(name: re.Match[str]) -> str:
        address = find(name[0]).GetAddress()
        if address.GetSection().GetName() == "__nv_managed_data__":
            return f"(*{name[0]})"
        symbol = address.GetSymbol().GetMangledName() or address.GetSymbol().GetName() or ""
        if not symbol.endswith(".managed"):
            return name[0]
        pointer = address.GetModule().FindSymbol(symbol.removesuffix(".managed")).GetStartAddress()
        return f"(**(__typeof__({name[0]}) **){pointer.GetLoadAddress(target)})"

    return NAME.sub(meaning, expression)


def in_frame(frame: lldb.SBFrame, expression: str) -> str:
    target = frame.GetThread().GetProcess().GetTarget()

    def find(name: str) -> lldb.SBValue:
        variable = frame.GetValueForVariablePath(name)
        return target.FindFirstGlobalVariable(name) if variable.GetError().Fail() else variable

    return reworded(target, find, expression)


def at_address(target: lldb.SBTarget, address: lldb.SBAddress, expression: str) -> str:
    hidden, block = set(), address.GetBlock()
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
