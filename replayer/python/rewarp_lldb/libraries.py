"""Has the server list all of the host's libraries, when a command needs them.

LLDB reads the symbols of each library that it hears of, which for PyTorch takes half as long as a replay. So at a
Python line it hears only of those on the thread's stack.
"""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

import lldb

from . import stops
from .expressions import PRINTS

if TYPE_CHECKING:
    from .session import Session

# These commands only look, so they can be run again: at threads' frames, and at all libraries.
SHOWS_FRAMES = re.compile(r"\s*(bt\b|t\s|th\w*\s+(b|l|se))")
SEARCHES = re.compile(r"\s*(im\w*\s+(l|d)|ta\w*\s+(mo\w*\s+(l|d)|v)|disa)")
# A frame or a thread whose address is in no known library.
UNKNOWN_CODE = re.compile(r"(frame #\d+:|tid = \w+,) 0x\w+(,|\s*$)", re.MULTILINE)


def list_all(session: Session) -> None:
    """The selection stays as it is."""
    if not session.has_unlisted_libraries or session.busy:
        return
    session.has_unlisted_libraries = False
    target = session.debugger.GetSelectedTarget()
    thread = session.thread("cpu").GetThreadID()
    frame = session.thread("cpu").GetSelectedFrame().GetFrameID()
    session.monitor.run("list-libraries")
    stops.catch_up(session)
    session.targets["cpu"].GetProcess().SetSelectedThreadByID(thread)
    session.thread("cpu").SetSelectedFrame(frame)
    session.debugger.SetSelectedTarget(target)


def run_again(session: Session, command: str, result: lldb.SBCommandReturnObject) -> str | None:
    """Call this after each of LLDB's own commands. Returns its output anew, if it may have lacked a library."""
    if not session.has_unlisted_libraries or session.busy:
        return None
    lacks_code = SHOWS_FRAMES.match(command) and UNKNOWN_CODE.search(result.GetOutput() or "")
    lacks_name = not result.Succeeded() and PRINTS.fullmatch(command)
    is_incomplete = lacks_code or lacks_name or SEARCHES.match(command)
    if is_incomplete or session.mirror.has_native_breakpoints():
        list_all(session)
    return session.native(command) if is_incomplete else None
