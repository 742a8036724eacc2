"""Finishes a file of commands that LLDB has left at an error which rewarp then put right."""

from __future__ import annotations

import os
import re
import shlex
import tempfile
from collections.abc import Callable
from pathlib import Path

import lldb

from .expressions import PRINTS
from .managed import VARIABLE_COMMANDS

SOURCES = re.compile(r"\s*com\w*\s+so\w*\s")
UNTIL = re.compile(r"\s*th\w*\s+u\w*((?:\s+\d+)+)\s*")
# The commands on watchpoints that exist already.
ON_WATCHPOINTS = re.compile(r"\s*w\w*\s+(?:de|di|en|ig|li|mo)\w*(?:\s.*)?")


def may_be_put_right(command: str) -> bool:
    return any(it.fullmatch(command) for it in (PRINTS, UNTIL, VARIABLE_COMMANDS, ON_WATCHPOINTS))


def quote(text: str) -> str:
    """One argument of an LLDB command. Within backquotes, LLDB would evaluate it."""
    return '"' + re.sub(r'([\\"`])', r"\\\1", text) + '"'


class CommandFiles:
    """LLDB does not say at which line it has left a file. The printing commands up to there tell."""

    def __init__(self, source: Callable[[list[str], str], None]) -> None:
        # Runs a file of commands, given the options of `command source` and the path.
        self.source = source
        # The commands so far that rewarp may put right. Their sequence shows how far LLDB has got in the file.
        self.prints: list[str] = []
        self.is_put_right = False
        # Whether the last command other than `command source` has failed for good.
        self.has_failed = False
        self.has_quit = False

    def note(self, command: str, had_failed: bool, result: lldb.SBCommandReturnObject) -> None:
        """Hears of each command that has ended, as LLDB judged it and as it stands."""
        self.has_quit |= result.GetStatus() == lldb.eReturnStatusQuit
        has_succeeded = result.Succeeded() or self.has_quit
        if SOURCES.match(command) and has_succeeded:
            if self.is_put_right:
                self.finish(*shlex.split(command)[2:])
            return
        if self.is_put_right or self.has_failed:
            self.prints.clear()
        self.is_put_right = had_failed and result.Succeeded()
        self.has_failed = not has_succeeded
        if may_be_put_right(command):
            self.prints.append(command.strip())

    def finish(self, *words: str) -> None:
        """Takes the arguments of a `command source` that has just ended."""
        *options, path = words
        lines = self.lines_of(path) if self.is_put_right else []
        while self.is_put_right and (lines := lines[self.lines_done(lines) :]):
            self.forget()
            with tempfile.NamedTemporaryFile(prefix="rest-") as rest:
                Path(rest.name).write_bytes(b"".join(lines))
                self.source(options, rest.name)
        self.forget()

    def forget(self) -> None:
        self.prints = []
        self.is_put_right = False

    @staticmethod
    def lines_of(path: str) -> list[bytes]:
        file = Path(os.path.expanduser(path))
        return file.read_bytes().splitlines(True) if file.is_file() else []

    def lines_done(self, lines: list[bytes]) -> int:
        texts = [line.decode(errors="replace").strip() for line in lines]
        places = [at for at, text in enumerate(texts) if may_be_put_right(text)]
        prints = [texts[at] for at in places]
        counts = (it for it in range(len(places), 0, -1) if prints[:it] == self.prints[-it:])
        return next((places[count - 1] + 1 for count in counts), len(lines))
