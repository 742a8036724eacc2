"""Keeps the two targets at the server's one position."""

from __future__ import annotations

import contextlib
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import lldb
from rewarp_monitor import SIDES, Monitor, Refused

from . import amendments, frames, values
from .breakpoints import Mirror
from .command_files import CommandFiles
from .conditions import Conditions
from .watchpoints import Watchpoints, commands_of

SETTINGS = (
    # A trace comes from a stranger.
    "target.load-script-from-symbol-file false",
    # One motion can take as long as the recording did.
    "plugin.process.gdb-remote.packet-timeout 3600",
    "interpreter.prompt-on-quit false",
)

TARGET_SETTINGS = {
    # A cache line would reach past the end of a device buffer, and outlast a change made through the other target.
    "cpu": ("target.process.disable-memory-cache true",),
    # Stand-in instructions do not show where the real ones branch.
    "gpu": ("target.process.disable-memory-cache true", "target.use-fast-stepping false"),
}

# After these stops on the GPU, the innermost frame is the one to show, even if it is a toolkit's.
ASKED_FOR = ("step", "breakpoint", "reverse-step", "focus")
CONTINUE = re.compile(r"(process\s+)?(c|cont|continue)")


def quote(text: str) -> str:
    """One argument of an LLDB command. Within backquotes, LLDB would evaluate it."""
    return '"' + re.sub(r'([\\"`])', r"\\\1", text) + '"'


class Session:
    def __init__(self, debugger: lldb.SBDebugger, socket: Path) -> None:
        self.debugger = debugger
        self.monitor = Monitor(socket)
        self.busy = False
        self.shows_stops = True
        self.has_hooks = False
        self.command_files = CommandFiles(self.source)
        # Part of the script has raised an exception that LLDB would only have printed.
        self.has_crashed = False
        # The server's kind for the last stop, and the notes that came with it.
        self.stop_kind = ""
        self.notes = ""
        self.is_at_python_breakpoint = False
        # The device addresses whose conditions the server decides in this motion.
        self.decided: list[int] = []
        # Takes the program's output.
        self.show: Callable[[str], None] = lambda text: print(text, end="", flush=True)
        self.targets: dict[str, lldb.SBTarget] = {}
        for setting in SETTINGS:
            self.native(f"settings set {setting}")
        values.add_summaries(debugger)
        described = self.monitor.ask("targets")
        self.is_live: bool = described["is_live"]
        self.registers: int = described["gpu"]["registers"]
        self.sources = frames.Sources(self.monitor)
        if root := described["attached"]:
            folders = {str(it.parent) for it in Path(root).rglob("*.debug")} | {f"{root}/usr/lib/debug"}
            self.native(f"settings set target.debug-file-search-paths {' '.join(map(quote, folders))}")
            self.native(f"settings set target.source-map / {quote(root)} . {quote(root)}")
        with self.quietly():
            for side in SIDES:
                self.connect(side, *(described[side][key] for key in ("triple", "file", "socket")))
        self.mirror = Mirror(self.targets["cpu"], self.targets["gpu"], self.monitor.is_stub)
        self.conditions = Conditions(self.targets, self.monitor)
        self.watchpoints = Watchpoints(self.targets, self.monitor)

    def connect(self, side: str, triple: str, file: str | None, socket: str) -> None:
        error = lldb.SBError()
        # LLDB takes any triple for the platform that is selected. The host's would look at a process of
        # this machine that has the recorded id.
        self.debugger.SetSelectedPlatform(lldb.SBPlatform.GetHostPlatform())
        platform = "remote-linux" if side == "cpu" and not self.is_live else "host"
        target = self.debugger.CreateTarget(file or "", triple, platform, False, error)
        if not target.IsValid():
            raise Refused(f"LLDB cannot make the {side} target: {error}")
        target.SetLabel(side)
        self.targets[side] = target
        self.attach(target, socket)
        # LLDB adds the dynamic linker once as the interpreter and once as a library.
        modules = list(target.module_iter())
        for module in (it for at, it in enumerate(modules) if it in modules[:at]):
            header = module.GetObjectFileHeaderAddress()
            bias = header.GetLoadAddress(target) - header.GetFileAddress()
            target.RemoveModule(module)
            target.SetModuleLoadAddress(module, bias)

    def attach(self, target: lldb.SBTarget, socket: str) -> None:
        self.debugger.SetSelectedTarget(target)
        # SBTarget.ConnectRemote leaves its first stop to the event thread, which races with the next resume.
        self.native(f"process connect -p gdb-remote {quote('unix-connect://' + socket)}")
        for setting in TARGET_SETTINGS[self.side()]:
            self.native(f"settings set {setting}")

    def context(self) -> lldb.SBExecutionContext:
        if self.targets and (thread := self.thread()).IsValid():
            return lldb.SBExecutionContext(thread.GetSelectedFrame())
        return lldb.SBExecutionContext(self.debugger.GetSelectedTarget())

    def native(self, command: str) -> str:
        """Runs one of LLDB's commands in the selected target."""
        result = lldb.SBCommandReturnObject()
        self.debugger.GetCommandInterpreter().HandleCommand(command, self.context(), result)
        amendments.amend(self, command, result)
        if not result.Succeeded():
            raise Refused((result.GetError() or "").strip().removeprefix("error: "))
        return str(result.GetOutput() or "")

    def source(self, options: list[str], path: str) -> None:
        result = lldb.SBCommandReturnObject()
        command = f"command source {' '.join(options)} {quote(path)}"
        self.debugger.GetCommandInterpreter().HandleCommand(command, self.context(), result)
        if not result.Succeeded():
            self.command_files.has_failed = True
            print(result.GetError() or "", end="", file=sys.stderr, flush=True)

    @contextlib.contextmanager
    def noting_crashes(self) -> Iterator[None]:
        """For code that LLDB calls. It would print an exception, and go on as if all were well."""
        try:
            yield
        except Exception:
            traceback.print_exc()
            self.has_crashed = True

    def print_result(self, result: lldb.SBCommandReturnObject) -> int:
        """LLDB offers a copy of each result before it prints it."""
        with self.noting_crashes():
            command = result.GetCommand() or ""
            had_failed = not result.Succeeded()
            self.flush()
            is_amended = amendments.amend(self, command, result)
            self.command_files.note(command, had_failed, result)
            self.publish_selection()
            self.watchpoints.publish()
            if is_amended:
                self.print_output(result)
                return int(lldb.eCommandReturnObjectPrintCallbackHandled)
        return int(lldb.eCommandReturnObjectPrintCallbackSkipped)

    def publish_selection(self) -> None:
        """LLDB sets these for a `script` command, but not for one that runs within this script."""
        context = self.context()
        lldb.target = context.GetTarget()
        lldb.process = context.GetProcess()
        lldb.thread = context.GetThread()
        lldb.frame = context.GetFrame()

    def flush(self) -> None:
        """LLDB and Python each have a buffer for the same output."""
        self.debugger.GetOutputFile().Flush()
        sys.stdout.flush()

    def print_output(self, result: lldb.SBCommandReturnObject) -> None:
        self.flush()
        print(result.GetOutput() or "", end="", flush=True)
        print(result.GetError() or "", end="", file=sys.stderr, flush=True)

    def side(self) -> str:
        return "gpu" if self.debugger.GetSelectedTarget() == self.targets.get("gpu") else "cpu"

    def thread(self, side: str | None = None) -> lldb.SBThread:
        return self.targets[side or self.side()].GetProcess().GetSelectedThread()

    @contextlib.contextmanager
    def quietly(self) -> Iterator[None]:
        """Within this, a resume returns at the next stop, and nothing is announced."""
        was_async = self.debugger.GetAsync()
        was_busy = self.busy
        self.debugger.SetAsync(False)
        self.busy = True
        if not was_busy:
            self.switch_hooks("disable")
        try:
            yield
        finally:
            if not was_busy:
                self.switch_hooks("enable")
            self.busy = was_busy
            self.debugger.SetAsync(was_async)

    def switch_hooks(self, verb: str) -> None:
        """A stop hook makes LLDB print a heading for each thread, even if the hook itself says nothing."""
        for target in self.targets.values() if self.has_hooks else ():
            context = lldb.SBExecutionContext(target)
            result = lldb.SBCommandReturnObject()
            self.debugger.GetCommandInterpreter().HandleCommand(f"target stop-hook {verb} 1", context, result)

    def has_exited(self) -> bool:
        return bool(self.targets["cpu"].GetProcess().GetState() == lldb.eStateExited)

    def tell_selection(self, stepping: bool = False) -> None:
        if self.has_exited():
            raise Refused("the program has ended; to run it again, start `rewarp live` again")
        self.mirror.update()
        threads = [self.thread(side).GetThreadID() for side in SIDES]
        conditions = self.mirror.device_conditions()
        self.decided = self.monitor.select(
            self.side(), threads, conditions, stepping, self.mirror.in_python(), self.watchpoints.describe()
        )

    def settle(
        self,
        announced: str | None = None,
        always: bool = True,
        came_from: str | None = None,
        inlined: int | None = None,
    ) -> str:
        """Lets each target pick up its stop, selects the one that matters, and returns what to show.

        LLDB has already shown the stop of the target `announced`. Without `always`, nothing is shown if
        nothing has moved. `inlined` is how deep in inlined functions the selected frame should be.
        """
        if not self.debugger.InterruptRequested():
            return self.settle_here(announced, always, came_from, inlined)
        # After Ctrl-C, LLDB cuts short whatever this thread does and prints, until the command ends.
        with ThreadPoolExecutor(1) as pool:
            self.show(pool.submit(self.settle_here, announced, always, came_from, inlined).result())
        return ""

    def settle_here(
        self, announced: str | None, always: bool, came_from: str | None, inlined: int | None
    ) -> str:
        before = came_from or self.side()
        stop, resumed = self.catch_up()
        place = stop["place"]
        side = place["side"]
        self.stop_kind = stop["kind"]
        text = str(stop["text"])
        if not resumed and not always:
            return text
        self.debugger.SetSelectedTarget(self.targets[side])
        if self.has_exited():
            return f"{text}[{stop['reason']}]\n"
        for either in SIDES:
            self.forget_steps(either)
        self.select_threads(place)
        self.mirror.note_python_stop(stop["python"])
        self.is_at_python_breakpoint = stop["python"]["hit"] is not None

        if self.stop_kind == "last-write" or (side == "gpu" and self.stop_kind not in ASKED_FOR):
            self.sources.select_users_frame(self.thread())
        elif inlined is not None and self.stop_kind == "reverse-step":
            frames.select_inlined(self.thread(), inlined)
        if self.stop_kind == "watchpoint" and place["in_runtime_call"] and not place["in_launch"]:
            text += "[this runtime call writes it; `last EXPR` finds where the value came from]\n"
        if self.shows_stops and side != before:
            text += f"[switching to the {side} target]\n"
        self.notes = text
        if self.shows_stops and stop["python"]["frame"]:
            text += f"[python, thread {place['threads'][0]}: {stop['reason']}]\n{stop['python']['frame']}"
        elif self.shows_stops and (side != announced or side in resumed):
            text += self.status()
        return text

    def select_threads(self, place: dict[str, Any]) -> None:
        for side, thread in zip(SIDES, place["threads"], strict=True):
            if self.thread(side).GetThreadID() != thread:
                self.targets[side].GetProcess().SetSelectedThreadByID(thread)
        if place["in_runtime_call"]:
            self.sources.select_users_frame(self.thread("cpu"))

    def catch_up(self) -> tuple[dict[str, Any], set[str]]:
        """Does what the server asks until the motion is over. Returns the stop, and the targets that were resumed."""
        resumed = set()
        hit = ""
        with self.quietly():
            while (answer := self.monitor.ask("settle"))["action"] != "show":
                if answer["action"] == "pick-up":
                    self.forget_steps(answer["side"])
                elif answer["action"] == "go-on":
                    self.take_in_new_code()
                elif hit := self.judge_hit(answer["hit"], answer["place"]):
                    continue
                self.resume(answer["side"])
                resumed.add(answer["side"])
        self.decided = []
        return {**answer, "text": answer["text"] + hit}, resumed

    def resume(self, side: str) -> None:
        with self.mirror.without_conditions(self.decided if side == "gpu" else []), self.conditions.judging():
            error = self.targets[side].GetProcess().ContinueInDirection(lldb.eRunForward)
        if error.Fail():
            raise Refused(f"the {side} target cannot follow the timeline: {error}")

    def judge_hit(self, hit: dict[str, Any], place: dict[str, Any]) -> str:
        """What to show of a watchpoint's hit. With nothing, the motion goes on."""
        self.select_threads(place)
        sides = [hit["side"], place["side"]]
        text = self.watchpoints.judge(hit, [self.thread(side).GetSelectedFrame() for side in sides])
        if not text:
            return ""
        for command in commands_of(self.targets[hit["side"]].FindWatchpointByID(hit["id"])):
            if CONTINUE.fullmatch(command):
                self.show(text)
                return ""
            try:
                text += self.run_in_either(command, place["side"], hit["side"])
            except Refused as error:
                return f"{text}error: {error}\n"
        return text

    def run_in(self, side: str, command: str) -> str:
        selected = self.debugger.GetSelectedTarget()
        self.debugger.SetSelectedTarget(self.targets[side])
        try:
            return self.native(command)
        finally:
            self.debugger.SetSelectedTarget(selected)

    def run_in_either(self, command: str, first: str, second: str) -> str:
        """A kernel's write may hit a watchpoint whose commands name the host's variables."""
        if first != second:
            with contextlib.suppress(Refused):
                return self.run_in(first, command)
        return self.run_in(second, command)

    def take_in_new_code(self) -> None:
        self.load_executable()
        self.learn_registers()
        self.mirror.update()
        self.decided = self.monitor.update_conditions(self.mirror.device_conditions())

    def load_executable(self) -> None:
        """After an `exec`, LLDB finds the new program's libraries but not the program."""
        target = self.targets["cpu"]
        described = self.monitor.ask("targets")["cpu"]
        if not target.FindModule(lldb.SBFileSpec(described["file"], False)).IsValid():
            target.SetModuleLoadAddress(target.AddModule(described["file"], None, None), described["bias"])

    def learn_registers(self) -> None:
        """LLDB asks for the list of registers only when it connects, and new device code has new ones."""
        target = self.targets["gpu"]
        described = self.monitor.ask("targets")["gpu"]
        # Its watchpoints would not survive.
        if self.registers < described["registers"] and not target.GetNumWatchpoints():
            self.registers = described["registers"]
            selected = self.debugger.GetSelectedTarget()
            target.GetProcess().GetBroadcaster().RemoveListener(self.debugger.GetListener())
            target.GetProcess().Detach()
            self.attach(target, described["socket"])
            self.debugger.SetSelectedTarget(selected)

    def status(self) -> str:
        thread = self.thread()
        stream = lldb.SBStream()
        thread.GetStatus(stream)
        # A step's own breakpoint has a negative number.
        text = re.sub(r" -\d+\.\d+", "", stream.GetData() or "", count=1)
        text = "".join(map(frames.shortened, text.splitlines(True)))
        frame = thread.GetSelectedFrame()
        head = "".join(it for it in text.splitlines(True) if re.match(r"\* |Return value|    frame #0", it))
        if frame.GetFrameID() > 0:
            return f"{head}    {self.native('frame select')}"
        if self.side() == "cpu" or frames.has_line(frame):
            return text
        # LLDB would show the stand-in instructions.
        return head if frames.is_placeholder(frame) else head + self.monitor.run("gpu disassemble")

    def forget_steps(self, side: str) -> None:
        """A step that was cut short would otherwise go on at the next resume, from another place in time."""
        thread = self.thread(side)
        if thread.IsValid():
            context = lldb.SBExecutionContext(thread)
            result = lldb.SBCommandReturnObject()
            self.debugger.GetCommandInterpreter().HandleCommand("thread plan discard 1", context, result)
