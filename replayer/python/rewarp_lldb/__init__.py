"""Connects LLDB to a rewarp server, as the targets `cpu` and `gpu`, and adds rewarp's commands."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

import lldb
from rewarp_monitor import ERROR_STATUS, give_up

from . import commands, startup
from .commands import Command, StopHook
from .conditions import judge_condition
from .session import Session

# LLDB finds these by name.
__all__ = ["Command", "StopHook", "judge_condition"]


def start(debugger: lldb.SBDebugger) -> None:
    # The server puts this package beside its sockets, with a file for each other way to start.
    folder = Path(__file__).parent.parent
    if (folder / "dap.json").exists():
        from .dap import serve

        serve(debugger, **json.loads((folder / "dap.json").read_bytes()))
    settings = json.loads((folder / "startup.json").read_bytes())
    session = Session(debugger, folder / "cpu")
    commands.install(session)
    session.show(session.settle())
    if settings["batch"]:
        session.breakpoint_commands.keep_results()
    has_succeeded = startup.run(session, settings["commands"])
    if session.has_failed or session.breakpoint_commands.has_any_failed():
        has_succeeded = False
    if settings["batch"] or session.command_files.has_quit:
        os._exit(debugger.GetCommandInterpreter().GetQuitStatus() if has_succeeded else ERROR_STATUS)


def __lldb_init_module(debugger: lldb.SBDebugger, _: dict[str, Any]) -> None:
    try:
        start(debugger)
    except Exception as error:
        give_up(error)
