"""Answers the requests that start a session, set breakpoints and move."""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import subprocess
import threading
from collections.abc import Callable
from pathlib import Path
from typing import IO

import lldb
from rewarp_monitor import Refused

from .. import commands
from ..session import Session
from .inspection import Inspection, thread_number
from .python import PythonFrame
from .wire import Message, Wire

# The protocol's reason for each of the server's kinds of stop that has one.
REASONS = {
    "breakpoint": "breakpoint",
    "watchpoint": "data breakpoint",
    "fault": "exception",
    "boundary": "pause",
    "interrupted": "pause",
}
# In a Python frame, these are `py` commands.
STEPS = ("step", "next", "finish", "reverse-next")
PR_SET_PDEATHSIG = 1


def end_with_parent() -> None:
    """Runs in the server's process before it starts, so that it does not outlive an adapter that is killed."""
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGTERM))


class Adapter(Inspection):
    def __init__(self, debugger: lldb.SBDebugger, wire: Wire, rewarp: str) -> None:
        super().__init__()
        self.debugger = debugger
        self.wire = wire
        self.rewarp = rewarp
        self.server: subprocess.Popen[str] | None = None
        self.stops_on_entry = False
        # What to do once the response has been sent.
        self.deferred: list[Callable[[], object]] = []
        # The CPU target's breakpoints for each source file, or under "" for functions.
        self.breakpoints: dict[str, list[int]] = {}
        # Those that the client knows to have no code yet.
        self.pending: set[int] = set()

    def run_deferred(self) -> None:
        while self.deferred:
            self.deferred.pop(0)()

    def interrupt(self) -> None:
        if hasattr(self, "session"):
            self.session.monitor.interrupt()

    def close(self) -> None:
        if self.server:
            self.server.terminate()
            self.server.wait()

    def on_initialize(self, _: Message) -> Message:
        features = (
            "ConfigurationDoneRequest StepBack ConditionalBreakpoints FunctionBreakpoints EvaluateForHovers"
        )
        features += " SteppingGranularity ReadMemoryRequest SetVariable"
        return {f"supports{feature}": True for feature in features.split()}

    def on_launch(self, arguments: Message) -> None:
        if self.server:
            raise Refused("a session has been launched already")
        if "program" in arguments:
            command = ["live", "--serve", "--", arguments["program"], *arguments.get("args", [])]
        else:
            command = ["replay", "--serve", *(["--", arguments["trace"]] if "trace" in arguments else [])]
        try:
            server = subprocess.Popen(
                [self.rewarp, *command],
                preexec_fn=end_with_parent,
                cwd=arguments.get("cwd"),
                env={**os.environ, **arguments.get("env", {})},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
                errors="replace",
            )
        except OSError as error:
            raise Refused(f"cannot start rewarp: {error}") from None
        assert server.stdout and server.stderr
        cpu, *_ = (server.stdout.readline() for _ in range(3))
        if not cpu:
            raise Refused(server.communicate()[1].strip())
        self.server = server
        for stream, category in ((server.stdout, "stdout"), (server.stderr, "stderr")):
            threading.Thread(target=self.forward, args=(stream, category), daemon=True).start()

        self.debugger.SetAsync(False)
        self.session = Session(self.debugger, Path(cpu.strip().partition("://")[2]))
        self.session.show = lambda text: self.wire.show(text, "stdout")
        self.session.shows_stops = False
        commands.install(self.session)
        self.wire.show(self.session.settle())
        for line in arguments.get("initCommands", []):
            self.wire.show(self.session.native(line))
        self.stops_on_entry = bool(arguments.get("stopOnEntry"))
        self.deferred.append(lambda: self.wire.event("initialized"))

    def forward(self, stream: IO[str], category: str) -> None:
        for line in stream:
            self.wire.show(line, category)

    def on_configurationDone(self, _: Message) -> None:
        if self.stops_on_entry:
            self.deferred.append(lambda: self.announce("entry"))
        else:
            self.move("continue", {})

    def replace_breakpoints(
        self, key: str, wanted: list[Message], create: Callable[[Message], lldb.SBBreakpoint]
    ) -> Message:
        mirror = self.session.mirror
        for id in self.breakpoints.pop(key, []):
            self.session.targets["cpu"].BreakpointDelete(id)
            self.pending.discard(id)
        described = []
        for entry in wanted:
            breakpoint = create(entry)
            if entry.get("condition"):
                breakpoint.SetCondition(entry["condition"])
            mirror.update()
            self.breakpoints.setdefault(key, []).append(breakpoint.GetID())
            described.append(self.describe(breakpoint.GetID()))
        return {"breakpoints": described}

    def describe(self, id: int) -> Message:
        locations = self.session.mirror.locations(0, id) or []
        lines = [it.GetAddress().GetLineEntry().GetLine() for _, it in locations]
        if not lines and (place := self.session.mirror.python_place(0, id)):
            lines = [place.line]
        self.pending = self.pending - {id} if lines else self.pending | {id}
        return {"id": id, "verified": bool(lines), **({"line": lines[0]} if lines else {})}

    def on_setBreakpoints(self, arguments: Message) -> Message:
        path = arguments["source"]["path"]
        target = self.session.targets["cpu"]
        # Source that a program compiles as it runs has no folder of its own.
        name = os.path.basename(path) if path.endswith(".cl") else path
        return self.replace_breakpoints(
            path,
            arguments.get("breakpoints", []),
            lambda it: target.BreakpointCreateByLocation(name, it["line"]),
        )

    def on_setFunctionBreakpoints(self, arguments: Message) -> Message:
        target = self.session.targets["cpu"]
        return self.replace_breakpoints(
            "", arguments["breakpoints"], lambda it: target.BreakpointCreateByName(it["name"])
        )

    def on_setExceptionBreakpoints(self, _: Message) -> None:
        """Faults and signals always stop."""

    def select(self, side: str, thread: lldb.SBThread, frame: int = 0) -> None:
        self.debugger.SetSelectedTarget(self.session.targets[side])
        thread.GetProcess().SetSelectedThread(thread)
        thread.SetSelectedFrame(frame)

    def move(self, command: str, arguments: Message, by_instruction: str | None = None) -> None:
        if "threadId" in arguments:
            self.select(*self.find_thread(arguments["threadId"]))
        if arguments.get("granularity") == "instruction":
            command = by_instruction or command
        side = self.session.side()
        if command in STEPS and self.is_in_python(side, self.session.thread()):
            # The editor selects a frame only to look at it.
            with contextlib.suppress(Refused):
                self.session.monitor.run("py frame 0")
            command = f"py {command}"

        def run() -> None:
            try:
                self.wire.show(self.session.native(command))
            except Refused as error:
                self.wire.show(f"{error}\n", "important")
            self.announce("step")

        self.deferred.append(run)

    def announce(self, otherwise: str) -> None:
        self.handles.clear()
        process = self.session.targets["cpu"].GetProcess()
        if process.GetState() == lldb.eStateExited:
            self.wire.event("exited", exitCode=process.GetExitStatus())
            self.wire.event("terminated")
            return
        for breakpoint in map(self.describe, sorted(self.pending)):
            if breakpoint["verified"]:
                self.wire.event("breakpoint", reason="changed", breakpoint=breakpoint)
        thread = self.session.thread()
        text = thread.GetStopDescription(1024)
        reason = REASONS.get(self.session.stop_kind, otherwise)
        if self.session.is_at_python_breakpoint:
            reason = "breakpoint"
        if otherwise == "entry":
            reason = otherwise
        elif thread.GetStopReason() == lldb.eStopReasonPlanComplete:
            # A step may end at a breakpoint of its own.
            reason = "step"
        self.wire.event(
            "stopped",
            reason=reason,
            description=text,
            text=text,
            threadId=thread_number(self.session.side(), thread),
            allThreadsStopped=True,
        )

    def on_continue(self, arguments: Message) -> Message:
        self.move("continue", arguments)
        return {"allThreadsContinued": True}

    def on_reverseContinue(self, arguments: Message) -> None:
        self.move("reverse-continue", arguments)

    def on_next(self, arguments: Message) -> None:
        self.move("next", arguments, "nexti")

    def on_stepIn(self, arguments: Message) -> None:
        self.move("step", arguments, "stepi")

    def on_stepOut(self, arguments: Message) -> None:
        self.move("finish", arguments)

    def on_stepBack(self, arguments: Message) -> None:
        self.move("reverse-next", arguments, "reverse-stepi")

    def on_pause(self, _: Message) -> None:
        """The motion has already been interrupted, and has announced its stop."""

    def on_disconnect(self, _: Message) -> None:
        """The server ends after the response."""

    def on_evaluate(self, arguments: Message) -> Message:
        """In the console, a line is a command if it begins with a backquote, or with no variable's name."""
        frame = (
            self.handles[arguments["frameId"] - 1]
            if "frameId" in arguments
            else self.session.thread().GetSelectedFrame()
        )
        line = arguments["expression"].strip()
        word = line.partition(" ")[0]
        interpreter = self.debugger.GetCommandInterpreter()
        is_command = (
            interpreter.CommandExists(word)
            or interpreter.AliasExists(word)
            or interpreter.UserCommandExists(word)
            # That test leaves out containers.
            or any(word == family.names for family in commands.FAMILIES)
        )
        is_typed = arguments.get("context") == "repl"
        if isinstance(frame, PythonFrame):
            # Short names of commands are likelier to be variables.
            if not is_typed or not (line.startswith("`") or word in ("py", "gpu", "goto", "when")):
                return frame.evaluate(line)
            frame.select()
        elif not is_typed or not (line.startswith("`") or is_command and not frame.FindVariable(word)):
            return self.evaluate(frame, line)
        else:
            thread = frame.GetThread()
            self.select(thread.GetProcess().GetTarget().GetLabel(), thread, frame.GetFrameID())
        stops = [target.GetProcess().GetStopID() for target in self.session.targets.values()]
        text = self.session.native(line.removeprefix("`"))
        if stops != [target.GetProcess().GetStopID() for target in self.session.targets.values()]:
            self.deferred.append(lambda: self.announce("goto"))
        return {"result": text.rstrip(), "variablesReference": 0}
