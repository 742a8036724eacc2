"""Leaves long lists of template arguments out of LLDB's output."""

from __future__ import annotations

import re

from rewarp_monitor import without_arguments

LONG_LINE = 200
# The lines that name a function: those of frames, threads and breakpoints.
PLACE = re.compile(r"frame #|thread #|where = |^Breakpoint |^  [cg]pu ")
# The lines that begin with a value's type, or with a base class.
VALUE = re.compile(r"\(|\s+[\w:]+<")
# The commands that give names whole.
WHOLE = re.compile(r"\s*(fr\w*\s+i|im|ty|ta\w*\s+m|when|scr)")


def shortened_line(line: str) -> str:
    if len(line) <= LONG_LINE or not (PLACE.search(line) or VALUE.match(line)):
        return line
    # A string in a value stays as it is.
    names, quotation, rest = line.partition('"')
    return without_arguments(names) + quotation + rest


def shortened(text: str) -> str:
    return "".join(map(shortened_line, text.splitlines(True)))
