"""Keeps the two inferiors at the server's one position."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import gdb
from rewarp_monitor import CONTINUE, SIDES, Monitor, Refused

from .breakpoints import Breakpoints, commands_of, watchpoints
from .inferiors import (
    forget_state,
    gpu_threads,
    inlined_depth,
    name_of,
    quiet,
    quote,
    selection_kept,
    side_now,
    thread_id,
)
from .names import QuietFrames, shortened

# The server puts this package beside its sockets.
FOLDER = Path(__file__).parent.parent
SETTINGS = (
    # A trace comes from a stranger.
    "auto-load off",
    "debuginfod enabled off",
    "confirm off",
    "remotetimeout 3600",
    "breakpoint pending on",
    # A run in one inferior stops at the other's breakpoints too.
    "breakpoint always-inserted on",
    "print thread-events off",
    "print inferior-events off",
    # A call that fails in a recording would otherwise fail again at every motion.
    "unwindonsignal on",
    "displaced-stepping off",
    "code-cache off",
    "stack-cache off",
)
MOST_LIBRARY_FRAMES = 32
# A GPU thread's name during a run, until its lane is known.
UNKNOWN_LANE = "gpu"


def system_root(libraries: list[str]) -> Path:
    """GDB looks for the dynamic linker under the name in the executable, and must not find this machine's."""
    if not libraries or not libraries[-1].startswith(str(FOLDER)):
        return Path("/")
    root = FOLDER / "root"
    for name, target in ((str(FOLDER), FOLDER), ("/lib64/ld-linux-x86-64.so.2", Path(libraries[-1]))):
        link = root / name.lstrip("/")
        if not link.is_symlink():
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(target)
    return root


def silent_breakpoint(address: int) -> gdb.Breakpoint:
    """The server says that the resumed inferior has hit this when the stop is the other one's."""
    breakpoint = gdb.Breakpoint(f"*{address}", internal=True)
    breakpoint.silent = True
    return breakpoint


class Session:
    def __init__(self) -> None:
        self.monitor = Monitor(FOLDER / "cpu")
        self.busy = False
        # GDB has stopped, and the other inferior has yet to be brought along.
        self.is_unsettled = False
        self.threads = [0, 0]
        # The server's kind for the last stop.
        self.stop_kind = ""
        # The last stop was at a silent breakpoint, so GDB has a false pc. See `read_real_pc`.
        self.is_pc_made_up = False
        # The numbers of the displays that have been reworded for `__managed__` variables.
        self.displays: set[str] = set()
        for setting in SETTINGS:
            quiet(f"set {setting}")
        targets = self.monitor.ask("targets")
        self.is_live: bool = targets["is_live"]
        self.quiet_frames = QuietFrames()
        quiet(f"set sysroot {system_root(targets['cpu']['libraries'])}")
        if root := targets["attached"]:
            quiet(f"set directories {root}:$cdir:$cwd")
            quiet(f"set debug-file-directory {root}/usr/lib/debug:/usr/lib/debug")
        if targets["cpu"]["file"]:
            quiet(f"file {quote(targets['cpu']['file'])}")
        quiet(f"target remote {targets['cpu']['socket']}")
        self.silent = [silent_breakpoint(targets["cpu"]["silent_address"])]
        quiet("add-inferior -no-connection")
        quiet("inferior 2")
        placeholder = targets["gpu"]["libraries"][0]
        self.modules = {placeholder}
        quiet(f"file {quote(placeholder)}")
        quiet(f"target remote {targets['gpu']['socket']}")
        self.silent.append(silent_breakpoint(targets["gpu"]["silent_address"]))
        self.load_modules()
        self.breakpoints = Breakpoints(self.monitor, self.is_live, placeholder)
        self.settle()

    def load_modules(self) -> None:
        """GDB has no library list for a target without an operating system. Inferior 2 must be selected."""
        for path in self.monitor.ask("targets")["gpu"]["libraries"]:
            if path not in self.modules:
                self.modules.add(path)
                quiet(f"add-symbol-file {quote(path)} -o 0")
                # This makes GDB ask again for the list of registers, to which new code adds.
                quiet("unset tdesc filename")

    def prepare(self, stepping: bool) -> None:
        if self.busy:
            return
        if not gdb.selected_thread():
            raise Refused("the program has ended; to run it again, start `rewarp live` again")
        self.threads[SIDES.index(side_now())] = thread_id(gdb.selected_thread())
        self.breakpoints.reword_host_conditions()
        conditions = self.breakpoints.device_conditions()
        self.monitor.select(side_now(), self.threads, conditions, stepping, self.breakpoints.in_python())

    def before_motion(self, kind: str) -> None:
        self.prepare(stepping=kind != "run")
        if not self.busy and side_now() == "gpu":
            self.quiet_frames.begin(self.monitor.ask("targets")["longest_kernel_name"])
        if kind in ("into", "over") and not self.busy and side_now() == "gpu":
            self.monitor.run(f"pass-line {kind} {inlined_depth()}")
        # GDB would announce the stop with the name of the lane that the thread stood for before.
        for thread in gpu_threads() if kind == "run" and not self.busy else ():
            thread.name = UNKNOWN_LANE

    def is_users(self, frame: gdb.Frame) -> bool:
        source = frame.find_sal().symtab
        if not source or self.monitor.is_toolkit_file(source.fullname()):
            return False
        return side_now() == "gpu" or not self.monitor.is_stub(frame.pc() - (frame.level() > 0))

    def users_frame(self) -> gdb.Frame | None:
        frame = gdb.newest_frame()
        while frame and frame.level() < MOST_LIBRARY_FRAMES:
            if self.is_users(frame):
                return frame
            frame = frame.older()
        return None

    def select_users_frame(self) -> None:
        if frame := self.users_frame():
            frame.select()

    def is_in_kernels_own_frame(self) -> bool:
        return not self.busy and side_now() == "gpu" and not gdb.selected_frame().older()

    def select_host_thread(self) -> None:
        quiet("inferior 1")
        next(it for it in gdb.selected_inferior().threads() if thread_id(it) == self.threads[0]).switch()

    def leave_kernel(self) -> None:
        """A kernel returns to the host's line that launched it, so `finish` must begin in that line's callee."""
        if not self.is_in_kernels_own_frame():
            return
        self.select_host_thread()
        frame = self.users_frame()
        callee = frame.newer() if frame else None
        (callee or gdb.newest_frame()).select()

    def reverse_finish(self, arguments: str) -> None:
        """From a kernel, this goes to the user's line that launched it. In Python, or with no such line, it goes to
        the runtime's call. GDB's own command leaves one frame at a time, and takes minutes in optimized libraries."""
        if self.is_live or not self.is_in_kernels_own_frame():
            gdb.execute(f"with exec-direction reverse -- finish {arguments}")
            return
        call = ""
        if not self.monitor.ask("python-frames"):
            with selection_kept():
                self.select_host_thread()
                if (frame := self.users_frame()) and frame.level() > 0:
                    call = f"--made-by {frame.pc()} {int(frame.read_register('sp'))}"
        if call:
            self.select_host_thread()
        self.ask_server("back", f"out 0 {call}")

    def take_in_new_code(self) -> None:
        file = self.monitor.ask("targets")["cpu"]["file"]
        if file != gdb.current_progspace().filename:
            quiet(f"file {quote(file)}")
        # A device variable can be read from now on.
        self.breakpoints.refresh_watchpoints()
        self.monitor.update_conditions(self.breakpoints.device_conditions())

    def resume(self, side: str, may_hit_watchpoint: bool) -> None:
        """Lets the selected inferior pick up its stop."""
        if self.monitor.ask(f"take {side}"):
            forget_state()
            return
        command = "continue" if self.is_live else "with exec-direction forward -- continue"
        if may_hit_watchpoint:
            # Only GDB's own announcement has the values.
            gdb.execute(command)
        else:
            quiet(command)
        self.read_real_pc()

    def catch_up(self) -> tuple[dict[str, Any], set[str]]:
        """Does what the server asks until the motion is over. Returns the stop, and the sides that were resumed."""
        resumed = set()
        self.read_real_pc()
        while (answer := self.monitor.ask("settle"))["action"] != "show":
            side = answer["side"]
            goes_on = answer["action"] == "go-on"
            if side == "gpu" or goes_on:
                quiet("inferior 2")
                self.load_modules()
            quiet(f"inferior {SIDES.index(side) + 1}")
            if goes_on:
                self.take_in_new_code()
            may_hit_watchpoint = bool(watchpoints()) if goes_on else answer["kind"] == "watchpoint"
            self.resume(side, may_hit_watchpoint)
            resumed.add(side)
        return answer, resumed

    def settle(self, announced: str | None = None) -> None:
        """Lets each inferior pick up its stop, selects the one that matters, and runs a Python line's commands."""
        while not self.busy:
            self.quiet_frames.end()
            self.busy = True
            try:
                stop, resumed = self.catch_up()
            finally:
                self.busy = False
            commands = commands_of(stop["python"]["hit"])
            self.show(stop, resumed, announced)
            goes_on = bool(commands and CONTINUE.fullmatch(commands[-1].strip()))
            if others := commands[:-1] if goes_on else commands:
                gdb.execute("\n".join(others))
            if not goes_on:
                return
            self.prepare(stepping=False)
            gdb.write(self.monitor.run(f"continue {'--reverse' if stop['python']['is_backward'] else ''}"))
            announced = None

    def show(self, stop: dict[str, Any], resumed: set[str], announced: str | None) -> None:
        gdb.write(stop["text"])
        self.stop_kind = stop["kind"]
        self.threads = stop["place"]["threads"]
        side = stop["place"]["side"]
        is_hit = stop["kind"] == "watchpoint"
        is_unnamed = any(it.name == UNKNOWN_LANE for it in gpu_threads())
        for thread in gpu_threads() if is_unnamed or side == "gpu" else ():
            thread.name = name_of(thread)
        self.breakpoints.note_python_stop(stop["python"])
        if python_frame := stop["python"]["frame"]:
            gdb.write(f"[python, thread {self.threads[0]}: {stop['reason']}]\n{python_frame}")
        if announced and not resumed and not (is_unnamed and side == "gpu"):
            return
        number = SIDES.index(side) + 1
        quiet(f"inferior {number}")
        for thread in gdb.selected_inferior().threads():
            if thread_id(thread) == self.threads[number - 1]:
                thread.switch()
        if python_frame:
            return
        if not gdb.selected_thread():
            gdb.write(f"[{stop['reason']}]\n")
        elif side != announced or side in resumed or (side == "gpu" and "cpu" in resumed and is_hit):
            gdb.write(f"[{side}, {name_of(gdb.selected_thread())}: {stop['reason']}]\n")
            if stop["kind"] == "last-write":
                self.select_users_frame()
            gdb.write(shortened(gdb.execute("frame", to_string=True)))
        elif is_unnamed and side == "gpu":
            gdb.write(f"[gpu, {name_of(gdb.selected_thread())}: {stop['reason']}]\n")
        elif stop["kind"] not in ("step", "breakpoint"):
            gdb.write(f"[{stop['reason']}]\n")

    def after_motion(self) -> None:
        """At the prompt, GDB runs a command's hooks without waiting for the stop."""
        if not self.busy:
            self.is_unsettled = bool(gdb.selected_thread() and gdb.selected_thread().is_running())
            if not self.is_unsettled:
                self.settle(announced=side_now())

    def read_real_pc(self) -> None:
        if self.is_pc_made_up:
            self.is_pc_made_up = False
            # GDB would warn of a hit that it still holds, once new symbols have replaced that location.
            side = SIDES.index(side_now())
            address = self.silent[side].location.removeprefix("*")
            self.silent[side].delete()
            self.silent[side] = silent_breakpoint(int(address))
            forget_state()

    def note_stop(self, event: gdb.StopEvent) -> None:
        """A breakpoint's own `continue` has no hook after it."""
        self.is_unsettled |= not self.busy
        self.is_pc_made_up = any(it in self.silent for it in getattr(event, "breakpoints", ()))

    def before_prompt(self) -> None:
        try:
            # A motion that has failed has no hook after it.
            self.quiet_frames.end()
            if self.is_unsettled:
                # Within a command, a breakpoint's own `continue` waits for its stop too.
                gdb.execute("rewarp-settle")
        except (Refused, gdb.error) as error:
            gdb.write(f"error: {error}\n", gdb.STDERR)

    def ask_server(self, command: str, arguments: str) -> None:
        self.prepare(stepping=False)
        gdb.write(self.monitor.run(f"{command} {arguments}"))
        self.settle(announced=side_now())
        self.breakpoints.refresh_watchpoints()
