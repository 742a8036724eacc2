"""Replaces the results of LLDB's own commands where they are wrong. A script cannot take such a command's name."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

import lldb
from rewarp_monitor import Refused

from . import expressions, frames, hit_counts, libraries, managed, names, watchpoints
from .command_files import ON_WATCHPOINTS, UNTIL

if TYPE_CHECKING:
    from .session import Session


def run_until(session: Session, lines: str) -> str:
    """LLDB's needs a caller to set a breakpoint in, and looks for the lines in the wrong file."""
    if session.thread().GetSelectedFrame().GetFrameID() > frames.inlined_depth(session.thread()):
        raise Refused("on the GPU, `thread until` works in the innermost function; `finish` first")
    session.tell_selection()
    session.monitor.run(f"until {lines}", session.show)
    return session.settle()


def with_managed(session: Session, parts: re.Match[str]) -> str | None:
    """Runs a command on variables again, if it has taken a managed one for a pointer."""
    variables = managed.through_pointers(session.context().GetFrame(), parts["names"])
    if variables == parts["names"]:
        return None
    if parts["watch"]:
        target = session.targets["cpu"]
        target.DeleteWatchpoint(target.GetWatchpointAtIndex(target.GetNumWatchpoints() - 1).GetID())
    return session.native(parts["command"] + variables)


def watch_unreadable(session: Session, arguments: str) -> str | None:
    """LLDB watches no variable that it cannot read, as a device's is until a running program has loaded it."""
    options, _, name = arguments.rpartition(" ")
    target = session.targets["cpu"]
    variable = target.FindFirstGlobalVariable(name)
    if not variable.IsValid():
        return None
    for context in target.FindSymbols(name, lldb.eSymbolTypeData):
        address = context.GetSymbol().GetStartAddress().GetLoadAddress(target)
        if session.monitor.is_elsewhere(address):
            kind = variable.GetType()
            pointer = f"({kind.GetPointerType().GetName()}){address:#x}"
            return session.native(f"watchpoint set expression {options} -s {kind.GetByteSize()} -- {pointer}")
    return None


def better_output(session: Session, command: str, result: lldb.SBCommandReturnObject) -> str | None:
    if (again := libraries.run_again(session, command, result)) is not None:
        return again
    until = UNTIL.fullmatch(command)
    if until and session.side() == "gpu" and not result.Succeeded():
        return run_until(session, until[1])
    parts = managed.VARIABLE_COMMANDS.fullmatch(command)
    if parts and session.side() == "cpu":
        if result.Succeeded() and (text := with_managed(session, parts)):
            return text
        if not result.Succeeded() and parts["watch"]:
            return watch_unreadable(session, parts["names"])
    if ON_WATCHPOINTS.fullmatch(command):
        # A hit may have selected the target that does not hold the watchpoint.
        holders = [side for side, target in session.targets.items() if target.GetNumWatchpoints()]
        has_failed = not result.Succeeded() or watchpoints.DESCRIBES.fullmatch(command)
        if has_failed and holders and session.side() not in holders:
            return session.run_in(holders[0], command)
    if hit_counts.LISTS.fullmatch(command) and result.Succeeded():
        listing = result.GetOutput() or ""
        # `br list` has corrected each target's part already.
        if not listing.startswith("In the "):
            return session.hit_counts.corrected(session.side(), listing)
    if watchpoints.DESCRIBES.fullmatch(command) and result.Succeeded():
        return session.watchpoints.corrected(session.side(), result.GetOutput() or "")
    return None


def amend(session: Session, command: str, result: lldb.SBCommandReturnObject) -> bool:
    """Returns whether the result has been replaced."""
    is_corrected = correct(session, command, result)
    if not result.Succeeded() or names.WHOLE.match(command):
        return is_corrected
    whole = result.GetOutput() or ""
    if (short := names.shortened(whole)) == whole:
        return is_corrected
    expressions.replace_result(result, short)
    return True


def correct(session: Session, command: str, result: lldb.SBCommandReturnObject) -> bool:
    try:
        text = better_output(session, command, result)
    except Refused as error:
        result.Clear()
        result.SetError(str(error))
        return True
    if text is None:
        return expressions.print_again(session.monitor, session.context().GetFrame(), command, result)
    expressions.replace_result(result, text)
    return True
