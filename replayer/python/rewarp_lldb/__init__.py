"""Connects LLDB to a rewarp server, as the targets `cpu` and `gpu`, and adds rewarp's commands."""

from __future__ import annotations

import json
import os
import sys
from pathlib import Path
from typing import Any

import lldb
from rewarp_monitor import Refused

from . import commands
from .commands import Command, StopHook
from .session import Session, quote

__all__ = ["Command", "StopHook"]

ERROR_STATUS = 2


def __lldb_init_module(debugger: lldb.SBDebugger, _: dict[str, Any]) -> None:
    # The server puts this package beside its sockets, with a file for each other way to start.
    folder = Path(__file__).parent.parent
    if (folder / "dap.json").exists():
        from .dap import serve

        serve(debugger, **json.loads((folder / "dap.json").read_text()))
    try:
        session = Session(debugger, folder / "cpu")
        commands.install(session)
        session.show(session.settle())
    except (Refused, OSError) as error:
        print(f"rewarp: LLDB cannot connect: {error}", file=sys.stderr, flush=True)
        os._exit(ERROR_STATUS)
    if (folder / "batch.json").exists():
        run_batch(session, json.loads((folder / "batch.json").read_text()))


def run_batch(session: Session, startup: list[dict[str, str]]) -> None:
    """Runs every command and quits. LLDB's own batch mode takes most of our stops for crashes."""
    session.debugger.SetAsync(False)
    status = 0
    for entry in startup:
        result = lldb.SBCommandReturnObject()
        result.SetImmediateOutputFile(session.debugger.GetOutputFile())
        interpreter = session.debugger.GetCommandInterpreter()
        if "file" in entry:
            interpreter.HandleCommand(
                f"command source -e true -c false -s false -- {quote(entry['file'])}",
                session.context(),
                result,
            )
        else:
            print(f"(lldb) {entry['command']}", flush=True)
            # Within an import, LLDB 23 would take the context from before the targets were made.
            interpreter.HandleCommand(entry["command"], session.context(), result)
        session.debugger.GetOutputFile().Flush()
        sys.stdout.flush()
        print(result.GetError() or "", end="", file=sys.stderr, flush=True)
        if not result.Succeeded():
            status = ERROR_STATUS
    os._exit(status)
