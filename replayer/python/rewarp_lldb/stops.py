"""Brings both targets to the end of a motion, and shows the stop."""

from __future__ import annotations

import contextlib
import re
from typing import TYPE_CHECKING, Any

import lldb
from rewarp_monitor import CONTINUE, SIDES, Refused

from . import connection, frames, names
from .watchpoints import commands_of, has_callback, run_callback

if TYPE_CHECKING:
    from .session import Session

# After these stops on the GPU, the innermost frame is the one to show, even if it is a toolkit's.
ASKED_FOR = ("step", "breakpoint", "reverse-step", "focus")


def settle_here(
    session: Session, announced: str | None, always: bool, came_from: str | None, inlined: int | None
) -> str:
    before = came_from or session.side()
    stop, resumed = catch_up(session)
    place = stop["place"]
    side = place["side"]
    session.stop_kind = stop["kind"]
    session.has_unlisted_libraries = stop["has_unlisted_libraries"]
    text = str(stop["text"])
    if not resumed and not always:
        return text
    session.debugger.SetSelectedTarget(session.targets[side])
    if session.has_exited():
        return f"{text}[{stop['reason']}]\n"
    for either in SIDES:
        forget_steps(session, either)
    select_threads(session, place)
    session.breakpoint_commands.note_python_stop(stop["python"])
    session.mirror.note_python_stop(stop["python"])
    session.is_at_python_breakpoint = stop["python"]["hit"] is not None

    if session.stop_kind == "last-write" or (side == "gpu" and session.stop_kind not in ASKED_FOR):
        session.sources.select_users_frame(session.thread())
    elif inlined is not None and session.stop_kind == "reverse-step":
        frames.select_inlined(session.thread(), inlined)
    if session.stop_kind == "watchpoint" and place["in_runtime_call"] and not place["in_launch"]:
        text += "[this runtime call writes it; `last EXPR` finds where the value came from]\n"
    if session.shows_stops and side != before:
        text += f"[switching to the {side} target]\n"
    session.notes = text
    if session.shows_stops and stop["python"]["frame"]:
        text += f"[python, thread {place['threads'][0]}: {stop['reason']}]\n{stop['python']['frame']}"
    elif session.shows_stops and side != announced:
        text += status(session)
    return text


def select_threads(session: Session, place: dict[str, Any]) -> None:
    for side, thread in zip(SIDES, place["threads"], strict=True):
        if session.thread(side).GetThreadID() != thread:
            session.targets[side].GetProcess().SetSelectedThreadByID(thread)
    if place["in_runtime_call"]:
        session.sources.select_users_frame(session.thread("cpu"))


def catch_up(session: Session) -> tuple[dict[str, Any], set[str]]:
    """Does what the server asks until the motion is over. Returns the stop, and the targets that were resumed."""
    resumed = set()
    hit = ""
    with session.quietly():
        while (answer := session.monitor.ask("settle"))["action"] != "show":
            if answer["action"] == "pick-up":
                forget_steps(session, answer["side"])
            elif answer["action"] == "go-on":
                connection.take_in_new_code(session)
            elif hit := judge_hit(session, answer["hit"], answer["place"]):
                continue
            resume(session, answer["side"])
            resumed.add(answer["side"])
    session.decided = []
    return {**answer, "text": answer["text"] + hit}, resumed


def resume(session: Session, side: str) -> None:
    with (
        session.mirror.without_conditions(session.decided if side == "gpu" else []),
        session.conditions.judging(),
    ):
        error = session.targets[side].GetProcess().ContinueInDirection(lldb.eRunForward)
    if error.Fail():
        raise Refused(f"the {side} target cannot follow the timeline: {error}")


def judge_hit(session: Session, hit: dict[str, Any], place: dict[str, Any]) -> str:
    """What to show of a watchpoint's hit. With nothing, the motion goes on."""
    select_threads(session, place)
    sides = [hit["side"], place["side"]]
    text = session.watchpoints.judge(hit, [session.thread(side).GetSelectedFrame() for side in sides])
    if not text:
        return ""
    target = session.targets[hit["side"]]
    watchpoint = target.FindWatchpointByID(hit["id"])
    if has_callback(target, watchpoint):
        frame = session.thread(place["side"]).GetSelectedFrame()
        with session.noting_crashes():
            if not run_callback(target, watchpoint, frame):
                return ""
        return text
    for command in commands_of(watchpoint):
        if CONTINUE.fullmatch(command):
            session.show(text)
            return ""
        try:
            text += run_in_either(session, command, place["side"], hit["side"])
        except Refused as error:
            session.has_failed = True
            return f"{text}error: {error}\n"
    return text


def run_in_either(session: Session, command: str, first: str, second: str) -> str:
    """A kernel's write may hit a watchpoint whose commands name the host's variables."""
    if first != second:
        with contextlib.suppress(Refused):
            return session.run_in(first, command)
    return session.run_in(second, command)


def status(session: Session) -> str:
    thread = session.thread()
    stream = lldb.SBStream()
    thread.GetStatus(stream)
    # A step's own breakpoint has a negative number.
    text = re.sub(r" -\d+\.\d+", "", stream.GetData() or "", count=1)
    text = names.shortened(text)
    frame = thread.GetSelectedFrame()
    head = "".join(it for it in text.splitlines(True) if re.match(r"\* |Return value|    frame #0", it))
    if frame.GetFrameID() > 0:
        return f"{head}    {session.native('frame select')}"
    if session.side() == "cpu" or frames.has_line(frame):
        return text
    # LLDB would show the stand-in instructions.
    return head if frames.is_placeholder(frame) else head + session.monitor.run("gpu disassemble")


def forget_steps(session: Session, side: str) -> None:
    """A step that was cut short would otherwise go on at the next resume, from another place in time."""
    thread = session.thread(side)
    if thread.IsValid():
        context = lldb.SBExecutionContext(thread)
        result = lldb.SBCommandReturnObject()
        session.debugger.GetCommandInterpreter().HandleCommand("thread plan discard 1", context, result)
