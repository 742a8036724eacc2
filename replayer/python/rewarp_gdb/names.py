"""Leaves long lists of template arguments out of frames. `bt -no-filters` and `info frame` have them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from gdb.FrameDecorator import FrameDecorator
from rewarp_monitor import short_name


def shortened(frame: str) -> str:
    """For what `frame` prints. The arguments' values and the source line stay as they are."""
    name, space, rest = frame.partition(" (")
    return short_name(name) + space + rest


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
