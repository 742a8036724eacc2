"""Connects LLDB to a rewarp server, as the targets `cpu` and `gpu`, and adds rewarp's commands."""

from __future__ import annotations

import json
import os
import sys
from pathlib import Path
from typing import Any

import lldb
from rewarp_monitor import Refused

from . import commands, startup
from .commands import Command, StopHook
from .session import Session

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
    settings = json.loads((folder / "startup.json").read_text())
    has_succeeded = startup.run(session, settings["commands"])
    if settings["batch"] or session.command_files.has_quit:
        os._exit(debugger.GetCommandInterpreter().GetQuitStatus() if has_succeeded else ERROR_STATUS)
