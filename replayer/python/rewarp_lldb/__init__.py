"""Connects LLDB to a rewarp server, as the targets `cpu` and `gpu`, and adds rewarp's commands."""

from __future__ import annotations

import json
import os
import sys
import tempfile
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


def run_file(session: Session, path: str, result: lldb.SBCommandReturnObject) -> None:
    """Stops at the first error. LLDB also stops at one that has been put right, so the rest is then run anew."""
    done: list[tuple[str, bool, bool]] = []
    session.on_result = lambda *outcome: done.append(outcome)
    result.SetImmediateOutputFile(session.debugger.GetOutputFile())
    with tempfile.NamedTemporaryFile(prefix="rest-") as rest:
        while True:
            source = f"command source -e true -c false -s false -- {quote(path)}"
            session.debugger.GetCommandInterpreter().HandleCommand(source, session.context(), result)
            last, had_failed, is_put_right = done[-1] if done else ("", False, True)
            if not had_failed:
                return
            lines = Path(path).read_bytes().splitlines(True)
            places = [at for at, line in enumerate(lines) if line.strip() == last.strip().encode()]
            times = sum(command.strip() == last.strip() for command, *_ in done)
            if not is_put_right or times > len(places):
                result.SetStatus(lldb.eReturnStatusFailed)
                return
            if places[times - 1] + 1 == len(lines):
                return
            path = rest.name
            Path(path).write_bytes(b"".join(lines[places[times - 1] + 1 :]))
            done.clear()


def run_batch(session: Session, startup: list[dict[str, str]]) -> None:
    """Runs every command and quits. LLDB's own batch mode takes most of our stops for crashes."""
    session.debugger.SetAsync(False)
    status = 0
    for entry in startup:
        result = lldb.SBCommandReturnObject()
        if "file" in entry:
            run_file(session, entry["file"], result)
        else:
            print(f"(lldb) {entry['command']}", flush=True)
            # Within an import, LLDB 23 would take the context from before the targets were made.
            session.debugger.GetCommandInterpreter().HandleCommand(
                entry["command"], session.context(), result
            )
            session.debugger.GetOutputFile().Flush()
            session.amend(entry["command"], result)
            print(result.GetOutput() or "", end="")
        session.debugger.GetOutputFile().Flush()
        sys.stdout.flush()
        print(result.GetError() or "", end="", file=sys.stderr, flush=True)
        if not result.Succeeded():
            status = ERROR_STATUS
    os._exit(status)
