"""Corrects the hit counts that LLDB lists.

LLDB does not see the hits of a Python line, and it counts those that `conditions.py` has passed.
"""

from __future__ import annotations

import re
from collections import Counter

import lldb

LISTS = re.compile(r"\s*br\w*\s+l\w*(\s.*)?")
# A breakpoint's line or a location's. A breakpoint with no location has no count.
ENTRY = re.compile(r"^(?P<head> *(?P<id>[\d.]+): .*?)(?:, hit count = (?P<hits>\d+)|$)", re.MULTILINE)


class HitCounts:
    def __init__(self) -> None:
        # By target, and by the id of a breakpoint or a location as LLDB prints it.
        self.corrections: Counter[tuple[str, str]] = Counter()

    def add(self, breakpoint: lldb.SBBreakpoint, count: int) -> None:
        self.corrections[breakpoint.GetTarget().GetLabel(), str(breakpoint.GetID())] += count

    def take_back(self, location: lldb.SBBreakpointLocation) -> None:
        breakpoint = location.GetBreakpoint()
        self.add(breakpoint, -1)
        self.corrections[breakpoint.GetTarget().GetLabel(), f"{breakpoint.GetID()}.{location.GetID()}"] -= 1

    def corrected(self, side: str, listing: str) -> str:
        def with_hits(entry: re.Match[str]) -> str:
            if not (correction := self.corrections[side, entry["id"]]):
                return entry[0]
            return f"{entry['head']}, hit count = {int(entry['hits'] or 0) + correction}"

        return ENTRY.sub(with_hits, listing)
