"""Describes the selected frame to the server, which has no unwinder."""

from __future__ import annotations

from collections.abc import Iterator

import lldb
from rewarp_monitor import Monitor

MOST_LIBRARY_FRAMES = 32
# The functions in which the server shows a GPU thread that has no code.
EXITED = "thread_exited"
PLACEHOLDERS = ("no_kernel_running", EXITED, "thread_not_started")


def real_frames(thread: lldb.SBThread) -> Iterator[lldb.SBFrame]:
    """Unwinds only as far as it is asked to."""
    index = 0
    while (frame := thread.GetFrameAtIndex(index)).IsValid():
        if not frame.IsInlined() and not frame.IsArtificial():
            yield frame
        index += 1


def describe(thread: lldb.SBThread, on_device: bool) -> str:
    """The arguments of the server's `back` command, after the kind of step."""
    selected = thread.GetSelectedFrame().GetFrameID()
    inner: list[lldb.SBFrame] = []
    frames = real_frames(thread)
    for frame in frames:
        if frame.GetFrameID() >= selected:
            break
        inner.append(frame)
    else:
        return "0"

    def call(caller: lldb.SBFrame, callee: lldb.SBFrame, depth: int) -> str:
        # GetPC gives the start of an inlined call, where the register gives the real address.
        address = caller.FindRegister("pc" if on_device else "rip").GetValueAsUnsigned()
        return f"{address} {depth if on_device else callee.GetCFA()}"

    words = [str(frame.GetFrameID() - selected)]
    if inner:
        words.append(f"--waits-in {call(frame, inner[-1], len(inner))}")
    if (caller := next(frames, None)) is not None:
        words.append(f"--made-by {call(caller, frame, len(inner) + 1)}")
    return " ".join(words)


def has_line(frame: lldb.SBFrame) -> bool:
    return bool(frame.GetLineEntry().GetFileSpec().IsValid() and frame.GetLineEntry().GetLine())


class Sources:
    """Tells the user's own frames from those of a toolkit's headers and generated stubs."""

    def __init__(self, monitor: Monitor) -> None:
        self.monitor = monitor

    def is_stub(self, frame: lldb.SBFrame) -> bool:
        is_host = frame.GetThread().GetProcess().GetTarget().GetLabel() == "cpu"
        # The frame that a stub is inlined in has the same pc.
        callee = frame.GetThread().GetFrameAtIndex(max(frame.GetFrameID() - 1, 0))
        if not is_host or (not frame.IsInlined() and callee.IsInlined()):
            return False
        return self.monitor.is_stub(frame.FindRegister("rip").GetValueAsUnsigned() - (frame.GetFrameID() > 0))

    def is_library(self, frame: lldb.SBFrame) -> bool:
        path = frame.GetLineEntry().GetFileSpec().fullpath or ""
        return not has_line(frame) or self.monitor.is_toolkit_file(path)

    def is_helper(self, frame: lldb.SBFrame) -> bool:
        return self.is_library(frame) and self.monitor.is_helper_name(frame.GetFunctionName() or "")

    def select_users_frame(self, thread: lldb.SBThread) -> None:
        for frame in map(thread.GetFrameAtIndex, range(MOST_LIBRARY_FRAMES)):
            if frame.IsValid() and not self.is_library(frame) and not self.is_stub(frame):
                thread.SetSelectedFrame(frame.GetFrameID())
                return


def inlined_depth(thread: lldb.SBThread) -> int:
    """How many inlined functions deep the innermost frame that LLDB shows is."""
    return int(next(real_frames(thread)).GetFrameID())


def select_inlined(thread: lldb.SBThread, depth: int) -> None:
    """LLDB shows the innermost inlined function, though the step was over it."""
    thread.SetSelectedFrame(max(inlined_depth(thread) - depth, 0))


def is_placeholder(frame: lldb.SBFrame) -> bool:
    return frame.GetFunctionName() in PLACEHOLDERS
