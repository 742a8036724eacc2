"""Looks at each command's result before LLDB prints it."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

import lldb

from . import amendments

if TYPE_CHECKING:
    from .session import Session


def print_result(session: Session, result: lldb.SBCommandReturnObject) -> int:
    """LLDB offers a copy of each result before it prints it."""
    with session.noting_crashes():
        command = result.GetCommand() or ""
        had_failed = not result.Succeeded()
        flush(session)
        is_amended = amendments.amend(session, command, result)
        session.command_files.note(command, had_failed, result)
        publish_selection(session)
        session.watchpoints.publish()
        session.breakpoint_commands.look()
        if is_amended:
            print_output(session, result)
            return int(lldb.eCommandReturnObjectPrintCallbackHandled)
    return int(lldb.eCommandReturnObjectPrintCallbackSkipped)


def publish_selection(session: Session) -> None:
    """LLDB sets these for a `script` command, but not for one that runs within this script."""
    context = session.context()
    lldb.target = context.GetTarget()
    lldb.process = context.GetProcess()
    lldb.thread = context.GetThread()
    lldb.frame = context.GetFrame()


def flush(session: Session) -> None:
    """LLDB and Python each have a buffer for the same output."""
    session.debugger.GetOutputFile().Flush()
    sys.stdout.flush()


def print_output(session: Session, result: lldb.SBCommandReturnObject) -> None:
    flush(session)
    print(result.GetOutput() or "", end="", flush=True)
    print(result.GetError() or "", end="", file=sys.stderr, flush=True)
