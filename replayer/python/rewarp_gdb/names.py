"""Leaves long lists of template arguments out of frames. `bt -no-filters` and `info frame` have them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import gdb
from gdb.FrameDecorator import FrameDecorator
from rewarp_monitor import LONG_NAME, short_name

from .inferiors import quiet


def shortened(frame: str) -> str:
    """For what `frame` prints. The arguments' values and the source line stay as they are."""
    name, space, rest = frame.partition(" (")
    return short_name(name) + space + rest


class QuietFrames:
    """GDB announces its own stops with no filter. So where names are long, it shows only the source line."""

    def __init__(self) -> None:
        # During such a motion: the user's setting, and the function in which the motion began.
        self.setting: str | None = None
        self.function: str | None = None

    def begin(self, longest_name: int) -> None:
        if self.setting is None and longest_name > LONG_NAME and gdb.selected_frame().find_sal().symtab:
            self.setting = gdb.parameter("print frame-info")
            self.function = gdb.selected_frame().name()
            quiet("set print frame-info source-line")

    def end(self) -> None:
        if self.setting is None:
            return
        quiet(f"set print frame-info {self.setting}")
        self.setting = None
        if gdb.selected_thread() and gdb.selected_frame().name() != self.function:
            gdb.write(shortened(gdb.execute("frame", to_string=True)).partition("\n")[0] + "\n")


class ShortFrame(FrameDecorator):  # type: ignore[misc]
    def function(self) -> Any:
        name = self.inferior_frame().name()
        return short_name(name) if name else super().function()


class ShortNames:
    name = "rewarp"
    priority = 100
    enabled = True

    def filter(self, frames: Iterator[FrameDecorator]) -> Iterator[ShortFrame]:
        return map(ShortFrame, frames)
