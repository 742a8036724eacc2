"""Keeps the two targets at the server's one position."""

from __future__ import annotations

import contextlib
import shlex
from collections.abc import Callable, Iterator
from pathlib import Path

import lldb
from rewarp_monitor import SIDES, Monitor, Refused

from . import frames
from .breakpoints import Mirror

MOST_LIBRARY_FRAMES = 32

SETTINGS = (
    # A trace comes from a stranger.
    "target.load-script-from-symbol-file false",
    # One motion can take as long as the recording did.
    "plugin.process.gdb-remote.packet-timeout 3600",
    "interpreter.prompt-on-quit false",
)

GPU_SETTINGS = (
    # Stand-in instructions do not show where the real ones branch.
    "target.use-fast-stepping false",
    # A cache line would reach past the end of a buffer.
    "target.process.disable-memory-cache true",
)


class Session:
    def __init__(self, debugger: lldb.SBDebugger, socket: Path) -> None:
        self.debugger = debugger
        self.monitor = Monitor(socket)
        self.busy = False
        self.shows_stops = True
        # Takes the program's output.
        self.show: Callable[[str], None] = lambda text: print(text, end="", flush=True)
        self.targets: dict[str, lldb.SBTarget] = {}
        for setting in SETTINGS:
            self.native(f"settings set {setting}")
        described = self.monitor.ask("targets")
        with self.quietly():
            for side in SIDES:
                self.connect(side, *(described[side][key] for key in ("triple", "file", "socket")))
        self.mirror = Mirror(self.targets["cpu"], self.targets["gpu"], lambda: self.monitor.ask("kernels"))

    def connect(self, side: str, triple: str, file: str | None, socket: str) -> None:
        error = lldb.SBError()
        # LLDB takes any triple for the platform that is selected. The host's would look at a process of
        # this machine that has the recorded id.
        self.debugger.SetSelectedPlatform(lldb.SBPlatform.GetHostPlatform())
        platform = "remote-linux" if side == "cpu" else "host"
        target = self.debugger.CreateTarget(file or "", triple, platform, False, error)
        if not target.IsValid():
            raise Refused(f"LLDB cannot make the {side} target: {error}")
        target.SetLabel(side)
        self.targets[side] = target
        self.debugger.SetSelectedTarget(target)
        # SBTarget.ConnectRemote leaves its first stop to the event thread, which races with the next resume.
        self.native(f"process connect -p gdb-remote {shlex.quote('unix-connect://' + socket)}")
        for setting in GPU_SETTINGS if side == "gpu" else ():
            self.native(f"settings set {setting}")

    def native(self, command: str) -> str:
        """Runs one of LLDB's commands in the selected target."""
        result = lldb.SBCommandReturnObject()
        context = lldb.SBExecutionContext(self.debugger.GetSelectedTarget())
        if self.targets and (thread := self.thread()).IsValid():
            context = lldb.SBExecutionContext(thread.GetSelectedFrame())
        self.debugger.GetCommandInterpreter().HandleCommand(command, context, result)
        if not result.Succeeded():
            raise Refused((result.GetError() or "").strip().removeprefix("error: "))
        return str(result.GetOutput() or "")

    def side(self) -> str:
        return "gpu" if self.debugger.GetSelectedTarget() == self.targets.get("gpu") else "cpu"

    def thread(self, side: str | None = None) -> lldb.SBThread:
        return self.targets[side or self.side()].GetProcess().GetSelectedThread()

    @contextlib.contextmanager
    def quietly(self) -> Iterator[None]:
        """Within this, a resume returns at the next stop, and nothing is announced."""
        was_async, was_busy = self.debugger.GetAsync(), self.busy
        self.debugger.SetAsync(False)
        self.busy = True
        try:
            yield
        finally:
            self.busy = was_busy
            self.debugger.SetAsync(was_async)

    def has_exited(self) -> bool:
        return bool(self.targets["cpu"].GetProcess().GetState() == lldb.eStateExited)

    def tell_selection(self, stepping: bool = False) -> None:
        if self.has_exited():
            raise Refused("the program has ended; to run it again, start `rewarp live` again")
        self.mirror.update()
        threads = [self.thread(side).GetThreadID() for side in SIDES]
        self.monitor.select(self.side(), threads, self.mirror.device_conditions(), stepping)

    def settle(self, announced: str | None = None, always: bool = True) -> str:
        """Lets each target pick up its stop, selects the one that matters, and returns what to show.

        LLDB has already shown the stop of the target `announced`. Without `always`, nothing is shown if
        nothing has moved.
        """
        before = self.side()
        resumed = set()
        with self.quietly():
            while side := (answer := self.monitor.ask("settle"))["resume"]:
                if answer["goes_on"]:
                    self.mirror.update()
                    self.monitor.select(None, [0, 0], self.mirror.device_conditions(), False)
                else:
                    self.forget_steps(side)
                error = self.targets[side].GetProcess().ContinueInDirection(lldb.eRunForward)
                if error.Fail():
                    raise Refused(f"the {side} target cannot follow the timeline: {error}")
                resumed.add(side)
            if not resumed and not always:
                return str(answer["text"])
            for side, thread in zip(SIDES, answer["threads"], strict=True):
                self.forget_steps(side)
                if self.thread(side).GetThreadID() != thread:
                    self.targets[side].GetProcess().SetSelectedThreadByID(thread)
            if frames.is_in_runtime_call(self.thread("cpu")):
                self.select_users_frame("cpu")
        side = answer["side"]
        self.debugger.SetSelectedTarget(self.targets[side])
        if self.has_exited():
            return f"{answer['text']}[{answer['reason']}]\n"
        if not self.shows_stops:
            return str(answer["text"])
        switch = f"[switching to the {side} target]\n" if side != before else ""
        return f"{answer['text']}{switch}{self.status() if side != announced or side in resumed else ''}"

    def select_users_frame(self, side: str) -> None:
        thread, kernels = self.thread(side), self.monitor.ask("kernels")
        callers = (thread.GetFrameAtIndex(i) for i in range(MOST_LIBRARY_FRAMES))
        if frame := next((it for it in callers if it.IsValid() and frames.is_users(it, kernels)), None):
            thread.SetSelectedFrame(frame.GetFrameID())

    def status(self) -> str:
        thread, text = self.thread(), lldb.SBStream()
        thread.GetStatus(text)
        if thread.GetSelectedFrame().GetFrameID() == 0:
            return str(text.GetData())
        lines = [line for line in text.GetData().splitlines() if line.startswith(("* ", "    frame #0"))]
        return "\n".join([*lines, f"    {self.native('frame select')}"])

    def forget_steps(self, side: str) -> None:
        """A step that was cut short would otherwise go on at the next resume, from another place in time."""
        thread = self.thread(side)
        if thread.IsValid():
            context = lldb.SBExecutionContext(thread)
            result = lldb.SBCommandReturnObject()
            self.debugger.GetCommandInterpreter().HandleCommand("thread plan discard 1", context, result)
