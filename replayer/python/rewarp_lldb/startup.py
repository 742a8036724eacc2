"""Runs the commands of `-e` and `-x`. LLDB would hide their output, and take most of our stops for crashes."""

from __future__ import annotations

import sys

import lldb

from . import results
from .amendments import amend
from .session import Session


def run_file(session: Session, path: str) -> bool:
    """Stops at the first error. Returns whether there was none."""
    options = ["-e", "true", "-c", "false", "-s", "false", "--"]
    session.command_files.has_failed = False
    session.source(options, path)
    session.command_files.finish(*options, path)
    return not session.command_files.has_failed


def run_command(session: Session, command: str) -> bool:
    print(f"(lldb) {command}", flush=True)
    result = lldb.SBCommandReturnObject()
    # Within an import, LLDB 23 would take the context from before the targets were made.
    session.debugger.GetCommandInterpreter().HandleCommand(command, session.context(), result)
    results.flush(session)
    amend(session, command, result)
    results.print_output(session, result)
    session.command_files.note(command, False, result)
    return not session.command_files.has_failed


def run(session: Session, startup: list[dict[str, str]]) -> bool:
    """Returns whether every command has succeeded."""
    was_async = session.debugger.GetAsync()
    outcomes = []
    session.debugger.SetAsync(False)
    for entry in startup:
        results.publish_selection(session)
        outcomes.append(
            run_file(session, entry["file"]) if "file" in entry else run_command(session, entry["command"])
        )
        results.flush(session)
        # LLDB calls a `script` command successful whatever it raises. Python's console keeps what it has printed.
        outcomes.append(getattr(sys, "last_value", None) is None)
        session.watchpoints.publish()
        session.breakpoint_commands.look()
        if session.command_files.has_quit:
            break
    session.debugger.SetAsync(was_async)
    return all(outcomes)
