"""The commands that run and step."""

from __future__ import annotations

from collections.abc import Callable

import lldb
from rewarp_monitor import Refused

from . import frames
from .session import Session

Action = Callable[[Session, str], str]

# A step gives up after it has entered this many of a compiler's helper functions.
MOST_HELPERS = 16
# LLDB's steps by lines, and the server's names for them.
LINE_STEPS = {"step-in": "into", "step-over": "over"}


def run_on(flags: str) -> Action:
    def action(session: Session, arguments: str) -> str:
        if arguments:
            raise Refused("this command takes no arguments")
        session.tell_selection()
        session.monitor.run(f"continue {flags}", session.show)
        return session.settle()

    return action


def restart(session: Session, arguments: str) -> str:
    if arguments:
        raise Refused("the program's arguments cannot be changed here")
    if not session.is_live:
        session.monitor.run("goto start")
        session.settle()
    return run_on("")(session, "")


def step_back(kind: str) -> Action:
    def action(session: Session, arguments: str) -> str:
        if not (arguments or "1").isdecimal():
            raise Refused("this command takes only a count")
        text = ""
        for _ in range(int(arguments or 1)):
            session.tell_selection()
            frame = frames.describe(session.thread(), session.side() == "gpu")
            session.monitor.run(f"back {kind} {frame}")
            text = session.settle(inlined=int(frame.split()[0]) if kind == "over" else None)
            if session.stop_kind != "reverse-step":
                break
        return text

    return action


def is_done(thread: lldb.SBThread) -> bool:
    return bool(thread.GetStopReason() == lldb.eStopReasonPlanComplete)


def return_to_selected_frame(thread: lldb.SBThread) -> bool:
    """LLDB steps the innermost frame, whichever is shown. Returns whether the line has still to be stepped."""
    frame = thread.GetSelectedFrame()
    if frame.GetFrameID() == 0:
        return True
    line = frame.GetLineEntry().GetLine()
    thread.StepOutOfFrame(thread.GetFrameAtIndex(frame.GetFrameID() - 1))
    return is_done(thread) and bool(thread.GetFrameAtIndex(0).GetLineEntry().GetLine() == line)


def leaves_kernel(thread: lldb.SBThread, command: str) -> bool:
    frame = thread.GetSelectedFrame()
    is_outermost = not thread.GetFrameAtIndex(frame.GetFrameID() + 1).IsValid()
    return frames.is_placeholder(frame) or (command == "step-out" and is_outermost)


def step_in(session: Session, arguments: str) -> None:
    """Steps past the stubs and helpers that a compiler puts around a launch."""
    for _ in range(MOST_HELPERS):
        session.native(f"thread step-in {arguments}")
        thread = session.thread()
        if not is_done(thread) or session.side() == "gpu":
            return
        frame = thread.GetFrameAtIndex(0)
        if not (session.sources.is_stub(frame) or session.sources.is_helper(frame)):
            return
        thread.StepOut()
        if not is_done(thread):
            return


def step(command: str) -> Action:
    def action(session: Session, arguments: str) -> str:
        leaves = session.side() == "gpu" and leaves_kernel(session.thread(), command)
        if leaves:
            session.debugger.SetSelectedTarget(session.targets["cpu"])
        session.tell_selection(stepping=True)
        if command == "step-in":
            session.monitor.run("enter-launch")
        try:
            with session.quietly(), session.conditions.judging():
                thread = session.thread()
                if command in LINE_STEPS or leaves:
                    if not return_to_selected_frame(thread) or (leaves and command == "step-out"):
                        return session.settle(came_from="gpu" if leaves else None)
                if command in LINE_STEPS and session.side() == "gpu":
                    session.monitor.run(f"pass-line {LINE_STEPS[command]} {frames.inlined_depth(thread)}")
                if command == "step-in":
                    step_in(session, arguments)
                else:
                    session.native(f"thread {command} {arguments}")
        except Refused:
            session.settle(always=False)
            raise
        text = session.settle(came_from="gpu" if leaves else None)
        is_at_launch = command == "step-in" and session.stop_kind == "launch"
        if is_at_launch and frames.has_line(session.thread().GetFrameAtIndex(0)):
            # Arguments that the kernel copies have no value before its first line.
            return session.notes + step("step-over")(session, "")
        return text

    return action
