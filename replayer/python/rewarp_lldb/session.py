"""Keeps the two targets at the server's one position."""

from __future__ import annotations

import contextlib
import sys
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import lldb
from rewarp_monitor import SIDES, Monitor, Refused

from . import amendments, connection, frames, libraries, stops, values
from .breakpoint_commands import BreakpointCommands
from .breakpoints import Mirror
from .command_files import CommandFiles, quote
from .conditions import Conditions
from .hit_counts import HitCounts
from .watchpoints import Watchpoints

SETTINGS = (
    # A trace comes from a stranger.
    "target.load-script-from-symbol-file false",
    # One motion can take as long as the recording did.
    "plugin.process.gdb-remote.packet-timeout 3600",
    # A framework's libraries have a million symbols, and most sessions look up few of them.
    "target.preload-symbols false",
    "interpreter.prompt-on-quit false",
)


class Session:
    def __init__(self, debugger: lldb.SBDebugger, socket: Path) -> None:
        self.debugger = debugger
        self.monitor = Monitor(socket)
        # The script is resuming a target itself, so its hooks and commands must not start another motion.
        self.busy = False
        self.shows_stops = True
        self.has_hooks = False
        self.command_files = CommandFiles(self.source)
        self.breakpoint_commands = BreakpointCommands(self)
        self.hit_counts = HitCounts()
        # Something has failed that no command's result tells of: a part of the script, or a watchpoint's command.
        self.has_failed = False
        # The server's kind for the last stop, and the notes that came with it.
        self.stop_kind = ""
        self.notes = ""
        self.is_at_python_breakpoint = False
        # The server has left libraries out of its list. See `libraries.py`.
        self.has_unlisted_libraries = False
        # The device addresses whose conditions the server decides in this motion.
        self.decided: list[int] = []
        # Takes the program's output.
        self.show: Callable[[str], None] = lambda text: print(text, end="", flush=True)
        self.targets: dict[str, lldb.SBTarget] = {}
        # Debian's LLDB has a debuginfod server by default. That would learn of a stranger's files, and may take minutes
        # to answer.
        with contextlib.suppress(Refused):
            self.native("settings clear plugin.symbol-locator.debuginfod.server-urls")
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
                connection.connect(
                    self, side, *(described[side][key] for key in ("triple", "file", "socket"))
                )
            if described["is_core"]:
                # At its first expression LLDB tries to call `mmap`, and that would lose the selected frame.
                self.thread("cpu").GetFrameAtIndex(0).EvaluateExpression("$rsp + 1")
        self.mirror = Mirror(self.targets["cpu"], self.targets["gpu"], self.monitor.is_stub)
        self.conditions = Conditions(self.targets, self.monitor, self.hit_counts)
        self.watchpoints = Watchpoints(self.targets, self.monitor)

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
            self.has_failed = True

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
        is_native = stepping or self.mirror.has_native_breakpoints()
        if is_native:
            libraries.list_all(self)
        threads = [self.thread(side).GetThreadID() for side in SIDES]
        conditions = self.mirror.device_conditions()
        self.decided = self.monitor.select(
            self.side(),
            threads,
            conditions,
            stepping,
            self.mirror.in_python(),
            self.watchpoints.describe(),
            not is_native,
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
            return stops.settle_here(self, announced, always, came_from, inlined)
        # After Ctrl-C, LLDB cuts short whatever this thread does and prints, until the command ends.
        with ThreadPoolExecutor(1) as pool:
            self.show(pool.submit(stops.settle_here, self, announced, always, came_from, inlined).result())
        return ""

    def run_in(self, side: str, command: str) -> str:
        selected = self.debugger.GetSelectedTarget()
        self.debugger.SetSelectedTarget(self.targets[side])
        try:
            return self.native(command)
        finally:
            self.debugger.SetSelectedTarget(selected)
