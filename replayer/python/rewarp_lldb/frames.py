"""Describes the selected frame to the server, which has no unwinder."""

from __future__ import annotations

import os
from collections.abc import Iterator

import lldb
from rewarp_monitor import is_host_stub, is_library_source

TRAP = b"\x0f\xb9\x80"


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


def is_users(frame: lldb.SBFrame, kernels: list[str]) -> bool:
    """Whether the frame is in the user's own source, and not in a header of a toolkit or a generated stub."""
    path = frame.GetLineEntry().GetFileSpec().fullpath or ""
    name = frame.GetSymbol().GetMangledName() or frame.GetFunctionName() or ""
    is_stub = frame.GetThread().GetProcess().GetTarget().GetLabel() == "cpu" and is_host_stub(
        name, (), kernels
    )
    return os.path.isabs(path) and not is_library_source(path) and not is_stub


def is_in_runtime_call(thread: lldb.SBThread) -> bool:
    """A runtime's function is one trap instruction, which is nothing to look at."""
    code = thread.GetProcess().ReadMemory(thread.GetFrameAtIndex(0).GetPC(), len(TRAP), lldb.SBError())
    return bool(code == TRAP)
