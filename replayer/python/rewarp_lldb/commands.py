"""The commands that rewarp adds to LLDB, and those of LLDB's that must know of both targets."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import lldb
from rewarp_monitor import SIDES, Refused

from . import frames, values
from .session import Session

Action = Callable[[Session, str], str]


@dataclass
class Entry:
    names: str
    help: str
    action: Action


def expect_nothing(arguments: str) -> None:
    if arguments:
        raise Refused("this command takes no arguments")


def run_on(flags: str) -> Action:
    def action(session: Session, arguments: str) -> str:
        expect_nothing(arguments)
        session.tell_selection()
        session.monitor.run(f"continue {flags}", session.show)
        return session.settle()

    return action


def step_back(kind: str) -> Action:
    def action(session: Session, arguments: str) -> str:
        if not (arguments or "1").isdecimal():
            raise Refused("this command takes only a count")
        text = ""
        for _ in range(int(arguments or 1)):
            session.tell_selection()
            session.monitor.run(f"back {kind} {frames.describe(session.thread(), session.side() == 'gpu')}")
            text = session.settle()
            if session.thread().GetStopDescription(64) != "reverse step":
                break
        return text

    return action


def return_to_selected_frame(thread: lldb.SBThread) -> bool:
    """LLDB steps the innermost frame, whichever is shown. Returns whether nothing else stopped the thread."""
    if (selected := thread.GetSelectedFrame().GetFrameID()) == 0:
        return True
    thread.StepOutOfFrame(thread.GetFrameAtIndex(selected - 1))
    return bool(thread.GetStopReason() == lldb.eStopReasonPlanComplete)


def step(command: str, from_selected_frame: bool = False) -> Action:
    def action(session: Session, arguments: str) -> str:
        session.tell_selection(stepping=True)
        try:
            with session.quietly():
                if not from_selected_frame or return_to_selected_frame(session.thread()):
                    session.native(f"{command} {arguments}")
        except Refused:
            session.settle(always=False)
            raise
        return session.settle()

    return action


def ask_server(command: str) -> Action:
    def action(session: Session, arguments: str) -> str:
        session.tell_selection()
        return session.monitor.run(f"{command} {arguments}") + session.settle(always=False)

    return action


def restart(session: Session, arguments: str) -> str:
    expect_nothing(arguments)
    ask_server("goto")(session, "start")
    return run_on("")(session, "")


def gpu(session: Session, arguments: str) -> str:
    first, _, rest = arguments.partition(" ")
    if first == "print":
        return values.across_warp(session.thread("gpu"), rest.strip())
    return ask_server("gpu")(session, arguments)


def set_breakpoint(command: str) -> Action:
    def action(session: Session, arguments: str) -> str:
        session.mirror.update()
        target = session.targets[session.side()]
        count = target.GetNumBreakpoints()
        text = session.native(f"{command} {arguments}")
        if target.GetNumBreakpoints() == count:
            return text
        session.mirror.update()
        return (
            session.mirror.describe(SIDES.index(session.side()), target.GetBreakpointAtIndex(count).GetID())
            or text
        )

    return action


ENTRIES = [
    Entry("continue c", "Run forward, on both targets, to the next stop.", run_on("")),
    Entry("reverse-continue rc", "Run backward, on both targets, to the last stop.", run_on("--reverse")),
    Entry("reverse-step rs", "Go back one line, into calls. Takes a count.", step_back("into")),
    Entry("reverse-next rn", "Go back one line, over calls. Takes a count.", step_back("over")),
    Entry("reverse-stepi rsi", "Go back one instruction. Takes a count.", step_back("instruction")),
    Entry(
        "reverse-finish rf", "Go back to the call of this frame, or to a kernel's launch.", step_back("out")
    ),
    Entry("step s", "Step one line, into calls.", step("thread step-in", True)),
    Entry("next n", "Step one line, over calls.", step("thread step-over", True)),
    Entry("stepi si", "Step one instruction, into calls.", step("thread step-inst")),
    Entry("nexti ni", "Step one instruction, over calls.", step("thread step-inst-over")),
    Entry("finish", "Run until this frame returns.", step("thread step-out")),
    Entry("run r", "Go to the start of the recording, and run forward.", restart),
    Entry("b", "Set a breakpoint in both targets: FILE:LINE, FUNCTION, ...", set_breakpoint("_regexp-break")),
    Entry("tbreak", "Like `b`, for one stop.", set_breakpoint("_regexp-tbreak")),
    Entry("when", "Print the position, as text that means the same on every machine.", ask_server("when")),
    Entry("goto", "Go to POSITION, `start`, `end` or BOOKMARK, passing all breakpoints.", ask_server("goto")),
    Entry("bookmark", "Give the position a NAME for `goto`, or list the bookmarks.", ask_server("bookmark")),
    Entry("save-core", "Write a core of both targets to FILE.", ask_server("save-core")),
    Entry("gpu", "Look at launches, threads and memory on the device.", gpu),
]


class Command:
    """LLDB makes one of these for each name, from the class alone."""

    adding: tuple[Session, Entry]

    def __init__(self, debugger: lldb.SBDebugger, _: dict[str, Any]) -> None:
        self.session, self.entry = Command.adding

    def __call__(
        self,
        debugger: lldb.SBDebugger,
        line: str,
        _: lldb.SBExecutionContext,
        result: lldb.SBCommandReturnObject,
    ) -> None:
        try:
            if self.session.busy and self.entry is ENTRIES[0]:
                # A breakpoint's own commands ask to go on with the motion that reached it.
                debugger.GetCommandInterpreter().HandleCommand("process continue -F", result)
            elif text := self.act(line.strip()):
                result.AppendMessage(text.removesuffix("\n"))
        except Refused as error:
            result.SetError(str(error))

    def act(self, arguments: str) -> str:
        if not self.session.busy:
            return self.entry.action(self.session, arguments)
        if self.entry.names == "when":
            return self.session.monitor.run("when")
        if self.entry.names == "gpu" and arguments.startswith("print"):
            return self.entry.action(self.session, arguments)
        raise Refused("a breakpoint's commands can use only `continue`, `when` and `gpu print` of rewarp's")

    def get_short_help(self) -> str:
        return self.entry.help

    def get_long_help(self) -> str:
        return self.session.monitor.run("gpu --help") if self.entry.names == "gpu" else ""


class StopHook:
    """Brings the other target along after a motion that LLDB made by itself."""

    session: Session

    def __init__(self, target: lldb.SBTarget, *_: Any) -> None:
        self.side = target.GetLabel()

    def handle_stop(self, _: lldb.SBExecutionContext, output: lldb.SBStream) -> bool:
        if not self.session.busy:
            output.Print(self.session.settle(announced=self.side))
        return True


def install(session: Session) -> None:
    interpreter = session.debugger.GetCommandInterpreter()
    for entry in ENTRIES:
        Command.adding = (session, entry)
        for name in entry.names.split():
            if interpreter.AliasExists(name):
                session.native(f"command unalias {name}")
            session.native(f"command script add -o -s current -c rewarp_lldb.Command {name}")
    StopHook.session = session
    for target in session.targets.values():
        session.debugger.SetSelectedTarget(target)
        session.native("target stop-hook add -P rewarp_lldb.StopHook -I false")
    session.debugger.SetSelectedTarget(session.targets["cpu"])
