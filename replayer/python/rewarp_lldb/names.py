"""Leaves long lists of template arguments out of LLDB's output."""

from __future__ import annotations

import re

LONG_LINE = 200
# The lines that name a function: those of frames, threads and breakpoints.
PLACE = re.compile(r"frame #|thread #|where = |^Breakpoint |^  [cg]pu ")
# The lines that begin with a value's type, or with a base class.
VALUE = re.compile(r"\(|\s+[\w:]+<")
# The commands that give names whole.
WHOLE = re.compile(r"\s*(fr\w*\s+i|im|ty|ta\w*\s+m|when|scr)")
TEMPLATE_ARGUMENTS = re.compile(r"(?<=\w)(?<!operator)<[^<>]*>")


def without_arguments(text: str) -> str:
    text = re.sub(r"\[abi:\w+\]", "", text)
    # No bracket is left in what has been replaced, so the lists around it follow.
    count = 1
    while count:
        text, count = TEMPLATE_ARGUMENTS.subn("\0", text)
    return text.replace("\0", "<...>")


def shortened_line(line: str) -> str:
    if len(line) <= LONG_LINE or not (PLACE.search(line) or VALUE.match(line)):
        return line
    # A string in a value stays as it is.
    names, quotation, rest = line.partition('"')
    return without_arguments(names) + quotation + rest


def shortened(text: str) -> str:
    return "".join(map(shortened_line, text.splitlines(True)))
