"""Runs the commands of breakpoints on Python lines, and learns whether those of other breakpoints have failed.

LLDB never hits a breakpoint on a Python line, since the server stops there by itself. The commands of the others
LLDB runs, but it tells nobody of their results.
"""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import lldb
from rewarp_monitor import CONTINUE, Refused

from .breakpoints import Commands, commands_of

if TYPE_CHECKING:
    from .session import Session


@dataclass
class Hit:
    commands: Commands
    auto_continues: bool
    is_backward: bool


class BreakpointCommands:
    def __init__(self, session: Session) -> None:
        self.session = session
        # The hit of a Python line whose commands have yet to run.
        self.due: Hit | None = None
        # Every command line that any breakpoint has had, by which `has_any_failed` finds them in LLDB's transcript.
        self.seen: set[str] = set()

    def note_python_stop(self, stop: dict[str, Any]) -> None:
        self.due = None
        if stop["hit"] is not None:
            breakpoint = self.session.targets["cpu"].FindBreakpointByID(stop["hit"])
            self.session.hit_counts.add(breakpoint, 1)
            self.due = Hit(commands_of(breakpoint), breakpoint.GetAutoContinue(), stop["is_backward"])

    def run_due(self, text: str) -> str:
        """Takes the text of a stop, and returns what is still to be shown when the commands have run."""
        while (hit := self.due) and (hit.commands.lines or hit.auto_continues):
            self.due = None
            self.session.show(text)
            if not self.run(hit.commands) and not hit.auto_continues:
                return ""
            self.session.tell_selection()
            self.session.monitor.run(f"continue {'--reverse' if hit.is_backward else ''}", self.session.show)
            text = self.session.settle()
        return text

    def run(self, commands: Commands) -> bool:
        """Returns whether they ask to go on."""
        if commands.is_python:
            raise Refused("a script callback is unsupported on a Python line; give the breakpoint commands")
        for line in commands.lines:
            if CONTINUE.fullmatch(line.strip()):
                return True
            self.session.show(self.session.native(line))
        return False

    def keep_results(self) -> None:
        self.session.native("settings set interpreter.save-transcript true")

    def look(self) -> None:
        for target in self.session.targets.values():
            for breakpoint in target.breakpoint_iter():
                self.seen.update(commands_of(breakpoint).lines)

    def has_any_failed(self) -> bool:
        """It knows only of those that ran after `keep_results`."""
        if not self.seen:
            return False
        text = lldb.SBStream()
        self.session.debugger.GetCommandInterpreter().GetTranscript().GetAsJSON(text)
        entries = json.loads(text.GetData() or "[]")
        return any(it["command"] in self.seen and "error: " in it.get("error", "") for it in entries)
