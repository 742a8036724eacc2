"""Connects GDB to a rewarp server, as inferior 1 for the CPU and 2 for the GPU, and adds rewarp's commands."""

from __future__ import annotations

import contextlib
import functools
import json
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import gdb

# The server puts this file beside its sockets.
FOLDER = Path(__file__).parent
sys.path.insert(0, str(FOLDER))

from rewarp_monitor import (  # noqa: E402
    NAME,
    ORIGIN_HELP,
    SHORT_FLOATS,
    SIDES,
    Monitor,
    Refused,
    joined_conditions,
    merge_lanes,
    not_in_memory,
    reading,
    short_float,
)

SETTINGS = (
    # A trace comes from a stranger.
    "auto-load off",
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
CLANG_MANAGED = re.compile(r"(\.managed|\[managed\]|\.managed\]) ")
MOST_LIBRARY_FRAMES = 32
CODE_BREAKPOINTS = (gdb.BP_BREAKPOINT, gdb.BP_HARDWARE_BREAKPOINT)
RUNS = ("continue", "reverse-continue")
STEPS = ("step", "next", "stepi", "nexti", "finish", "until", "advance")
REVERSE_STEPS = ("reverse-step", "reverse-next", "reverse-stepi", "reverse-nexti", "reverse-finish")


def quiet(command: str) -> str:
    """GDB announces stops and switches even in a command whose output is captured."""
    return str(gdb.execute(f"with suppress-cli-notifications on -- {command}", to_string=True))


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


def quote(path: str) -> str:
    return '"' + path.replace("\\", "\\\\").replace('"', '\\"') + '"'


def side_now() -> str:
    return SIDES[int(gdb.selected_inferior().num) - 1]


def thread_id(thread: gdb.InferiorThread) -> int:
    return int(thread.ptid[1] or thread.ptid[2])


def declared_at(address: int) -> int:
    """The line that begins the host function at this address."""
    block = next(it for it in gdb.inferiors() if it.num == 1).progspace.block_for_pc(address)
    while block and not block.function:
        block = block.superblock
    return int(block.function.line) if block else 0


def forget_state() -> None:
    quiet("maintenance flush register-cache")
    quiet("thread find ^$")
    if not (gdb.selected_thread() and gdb.selected_thread().is_valid()):
        gdb.selected_inferior().threads()[0].switch()
    quiet("sharedlibrary")


def silent_breakpoint(address: int) -> gdb.Breakpoint:
    """The server says that the resumed inferior has hit this when the stop is the other one's."""
    breakpoint = gdb.Breakpoint(f"*{address}", internal=True)
    breakpoint.silent = True
    return breakpoint


def name_of(thread: gdb.InferiorThread) -> str:
    """GDB keeps a thread's first name, and a GPU thread stands for another lane at each stop."""
    reply = thread.inferior.connection.send_packet(f"qThreadExtraInfo,{thread_id(thread):x}")
    return bytes.fromhex(reply.decode()).decode()


@contextlib.contextmanager
def selection_kept() -> Iterator[None]:
    thread, frame = gdb.selected_thread(), gdb.selected_frame()
    try:
        yield
    finally:
        thread.switch()
        frame.select()


class Session:
    def __init__(self) -> None:
        self.monitor = Monitor(FOLDER / "cpu")
        self.busy = False
        self.is_unsettled = False
        self.threads = [0, 0]
        self.is_misplaced = False
        self.is_pc_made_up = False
        self.judged: set[tuple[int, int]] = set()
        # Each host breakpoint's condition, once it has been looked through for `__managed__` variables.
        self.reworded: dict[int, str] = {}
        for setting in SETTINGS:
            quiet(f"set {setting}")
        targets = self.monitor.ask("targets")
        self.library = re.compile(targets["library_sources"])
        self.is_live: bool = targets["is_live"]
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
        self.placeholder: str = targets["gpu"]["libraries"][0]
        self.modules = {self.placeholder}
        quiet(f"file {quote(self.placeholder)}")
        quiet(f"target remote {targets['gpu']['socket']}")
        self.silent.append(silent_breakpoint(targets["gpu"]["silent_address"]))
        self.load_modules()
        self.settle()
        gdb.events.breakpoint_created.connect(self.note_breakpoint)
        gdb.events.breakpoint_modified.connect(self.judge_locations)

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
        self.reword_host_conditions()
        self.monitor.select(side_now(), self.threads, self.device_conditions(), stepping)

    def is_users(self, frame: gdb.Frame) -> bool:
        source = frame.find_sal().symtab
        if not source or self.library.search(source.fullname()):
            return False
        return side_now() == "gpu" or not self.monitor.is_stub(frame.pc() - (frame.level() > 0))

    def select_users_frame(self) -> None:
        frame = gdb.newest_frame()
        while frame and frame.level() < MOST_LIBRARY_FRAMES:
            if self.is_users(frame):
                frame.select()
                return
            frame = frame.older()

    def leave_kernel(self, command: str) -> None:
        """A kernel returns to the host's line that launched it, so `finish` must begin in that line's callee."""
        if self.busy or side_now() != "gpu" or gdb.selected_frame().older():
            return
        quiet("inferior 1")
        next(it for it in gdb.selected_inferior().threads() if thread_id(it) == self.threads[0]).switch()
        frame = gdb.newest_frame()
        while (caller := frame.older()) and not self.is_users(caller):
            frame = caller
        frame.select()
        # In reverse, GDB leaves the innermost frame, whichever is selected.
        for _ in range(frame.level() if command == "reverse-finish" and not self.is_live else 0):
            gdb.newest_frame().select()
            quiet(command)

    def reword_host_conditions(self) -> None:
        for breakpoint in (it for it in gdb.breakpoints() if it.condition and it.type in CODE_BREAKPOINTS):
            places = [it for it in breakpoint.locations if it.enabled]
            if places and all(it.thread_groups == [1] for it in places):
                if self.reworded.get(breakpoint.number) != breakpoint.condition:
                    with selection_kept():
                        quiet("inferior 1")
                        if (
                            better := with_managed(places[0].address, breakpoint.condition)
                        ) != breakpoint.condition:
                            breakpoint.condition = better
                    self.reworded[breakpoint.number] = breakpoint.condition

    def device_conditions(self) -> dict[int, str]:
        self.place_again()
        conditions: dict[int, list[str | None]] = {}
        for breakpoint in (it for it in gdb.breakpoints() if it.visible):
            self.judge_locations(breakpoint)
            for location in breakpoint.locations:
                if breakpoint.enabled and location.enabled and 2 in (location.thread_groups or ()):
                    conditions.setdefault(location.address, []).append(breakpoint.condition)
        return joined_conditions(conditions)

    def place_again(self) -> None:
        """GDB 13 masks a device address with a host register if inferior 1 is selected when it is set."""
        if self.is_misplaced:
            with selection_kept():
                quiet("inferior 2")
                quiet(f"symbol-file {quote(self.placeholder)}")
        self.is_misplaced = False

    def note_breakpoint(self, breakpoint: gdb.Breakpoint) -> None:
        self.is_misplaced |= breakpoint.visible and side_now() == "cpu"
        self.judge_locations(breakpoint)

    def judge_locations(self, breakpoint: gdb.Breakpoint) -> None:
        """Disables locations in host stubs, and those that slid further from the line than the other's.

        GDB finds new ones whenever a library is loaded, in the middle of a run too.
        """
        locations = breakpoint.locations if breakpoint.type in CODE_BREAKPOINTS else []
        fresh = [it for it in locations if (breakpoint.number, it.address) not in self.judged]
        self.judged.update((breakpoint.number, it.address) for it in fresh)
        line = re.search(r"(?::|-line |^)(\d+)$", breakpoint.location or "")

        def slide(location: gdb.BreakpointLocation) -> float:
            is_host = location.thread_groups == [1] and not (breakpoint.location or "").startswith(
                ("*", "-qualified *")
            )
            if is_host and self.monitor.is_stub(location.address):
                return float("inf")
            if not line or not location.source:
                return 0
            # A running program may have yet to load the device code of a line that lies before this function.
            if is_host and self.is_live and declared_at(location.address) > int(line[1]) + 1:
                return float("inf")
            return abs(int(location.source[1]) - int(line[1]))

        slides = [(location, slide(location)) for location in (locations if fresh else ())]
        for location, distance in slides:
            rivals = [it for other, it in slides if other.thread_groups != location.thread_groups]
            # With no rival, a stub's device code has yet to be loaded.
            if location in fresh and distance > min([*rivals, sys.maxsize]):
                location.enabled = False

    def settle(self, announced: str | None = None) -> None:
        """Lets each inferior pick up its stop, and selects the one that matters."""
        if self.busy:
            return
        self.busy = True
        resumed = set()
        try:
            self.read_real_pc()
            while side := (answer := self.monitor.ask("settle"))["resume"]:
                if side == "gpu" or answer["goes_on"]:
                    quiet("inferior 2")
                    self.load_modules()
                quiet(f"inferior {SIDES.index(side) + 1}")
                if answer["goes_on"]:
                    if (
                        file := self.monitor.ask("targets")["cpu"]["file"]
                    ) != gdb.current_progspace().filename:
                        quiet(f"file {quote(file)}")
                    self.monitor.select(None, [0, 0], self.device_conditions(), False)
                if self.monitor.ask(f"take {side}"):
                    forget_state()
                else:
                    quiet("continue" if self.is_live else "with exec-direction forward -- continue")
                    self.read_real_pc()
                resumed.add(side)
        finally:
            self.busy = False
        gdb.write(answer["text"])
        self.threads, side = answer["threads"], answer["side"]
        if announced and not resumed:
            return
        number = SIDES.index(side) + 1
        quiet(f"inferior {number}")
        for thread in gdb.selected_inferior().threads():
            if thread_id(thread) == self.threads[number - 1]:
                thread.switch()
        if side == "gpu":
            for thread in gdb.selected_inferior().threads():
                thread.name = name_of(thread)
        if not gdb.selected_thread():
            gdb.write(f"[{answer['reason']}]\n")
        elif side != announced or side in resumed:
            gdb.write(f"[{side}, {name_of(gdb.selected_thread())}: {answer['reason']}]\n")
            if answer["reason"] == "last write":
                self.select_users_frame()
            gdb.execute("frame")
        elif answer["reason"] not in ("step", "breakpoint"):
            gdb.write(f"[{answer['reason']}]\n")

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
            if self.is_unsettled:
                # Within a command, a breakpoint's own `continue` waits for its stop too.
                gdb.execute("rewarp-settle")
        except (Refused, gdb.error) as error:
            gdb.write(f"error: {error}\n", gdb.STDERR)

    def ask_server(self, command: str, arguments: str) -> None:
        self.prepare(stepping=False)
        gdb.write(self.monitor.run(f"{command} {arguments}"))
        self.settle(announced=side_now())

    def across_warp(self, expression: str) -> None:
        def in_lane(thread: gdb.InferiorThread) -> str:
            thread.switch()
            frame = gdb.newest_frame()
            while frame and frame.name() != function:
                frame = frame.older()
            if not frame:
                return "(not in this function)"
            frame.select()
            return str(gdb.parse_and_eval(expression))

        with selection_kept():
            if side_now() != "gpu":
                quiet("inferior 2")
            function = gdb.selected_frame().name()
            lanes = sorted(gdb.selected_inferior().threads(), key=thread_id)
            gdb.write(merge_lanes([(name_of(lane), in_lane(lane)) for lane in lanes]))

    def set_breakpoint(self, arguments: str) -> None:
        """GDB looks for a condition's names in the selected inferior alone."""
        try:
            gdb.execute(f"break {arguments}", from_tty=True)
        except gdb.error as error:
            if "in current context" not in str(error):
                raise
            with selection_kept():
                quiet(f"inferior {2 if side_now() == 'cpu' else 1}")
                gdb.execute(f"break {arguments}", from_tty=True)

    def last(self, expression: str) -> None:
        value = gdb.parse_and_eval(expression)
        if value.address is None:
            raise Refused(not_in_memory(expression))
        self.ask_server("last", f"{int(value.address)} {value.type.sizeof}")

    def origin(self, expression: str) -> None:
        if not expression:
            return self.ask_server("origin", "")
        value = gdb.parse_and_eval(expression)
        if value.address is None:
            raise Refused(not_in_memory(expression))
        kind = value.type.strip_typedefs().unqualified()
        read_as = reading(str(kind), kind.code == gdb.TYPE_CODE_FLT, kind.is_scalar and kind.is_signed)
        gdb.write(f"{expression} is {value}\n")
        self.ask_server("origin", f"{int(value.address)} {kind.sizeof} {read_as}")

    def gpu(self, arguments: str) -> None:
        first, _, rest = arguments.partition(" ")
        self.across_warp(rest) if first == "print" else self.ask_server("gpu", arguments)


class ShortFloat:
    def __init__(self, name: str, value: gdb.Value) -> None:
        self.name, self.value = name, value

    def to_string(self) -> str:
        value = self.value
        while value.type.strip_typedefs().code != gdb.TYPE_CODE_INT:
            value = value[
                next(it for it in value.type.fields() if it.type.strip_typedefs().code != gdb.TYPE_CODE_FLT)
            ]
        return short_float(self.name, int(value))


class Instead:
    def __init__(self, shown: gdb.Value | str) -> None:
        self.shown = shown

    def to_string(self) -> gdb.Value | str:
        return self.shown


@functools.cache
def symbol_at(address: int) -> str:
    return str(gdb.execute(f"info symbol {address}", to_string=True))


def with_managed(address: int, expression: str) -> str:
    """Makes a host expression, as it is read at `address`, mean the values of its `__managed__` variables."""

    def meaning(name: re.Match[str]) -> str:
        block = gdb.block_for_pc(address)
        variable = gdb.lookup_symbol(name[0], block)[0] if block else None
        if not variable or not variable.is_variable or variable.needs_frame or not variable.value().address:
            return name[0]
        symbol = symbol_at(int(variable.value().address))
        if "in section __nv_managed_data__" in symbol:
            return f"(*{name[0]})"
        if CLANG_MANAGED.search(symbol):
            raise Refused(
                f"GDB cannot read the managed `{name[0]}` in a host condition; change that, or use LLDB"
            )
        return name[0]

    return NAME.sub(meaning, expression)


def find_printer(value: gdb.Value) -> ShortFloat | Instead | None:
    # The host has only a pointer to a `__managed__` variable. nvcc describes that, and clang the initial value.
    symbol = symbol_at(int(value.address)) if value.address is not None and side_now() == "cpu" else ""
    if "in section __nv_managed_data__" in symbol and value.type.strip_typedefs().code == gdb.TYPE_CODE_PTR:
        return Instead(value.dereference())
    if CLANG_MANAGED.search(symbol):
        return Instead("<managed: read it in inferior 2>")
    name = value.type.strip_typedefs().name
    return ShortFloat(name, value) if name in SHORT_FLOATS else None


def add_command(
    name: str, help: str, action: Callable[[str], None], completer: int = gdb.COMPLETE_NONE
) -> None:
    class Command(gdb.Command):  # type: ignore[misc]
        __doc__ = help

        def invoke(self, arguments: str, _from_terminal: bool) -> None:
            try:
                action(arguments.strip())
            except (Refused, gdb.error) as error:
                raise gdb.GdbError(f"error: {error}") from None

    Command(name, gdb.COMMAND_RUNNING, completer)


def run_batch(startup: list[dict[str, str]]) -> None:
    status = 0
    for entry in startup:
        if "command" in entry:
            gdb.write(f"(gdb) {entry['command']}\n")
        try:
            gdb.execute(entry.get("command") or f"source {entry['file']}")
        except gdb.error as error:
            gdb.write(f"error: {str(error).removeprefix('error: ')}\n", gdb.STDERR)
            status = 2
    gdb.execute(f"quit {status}")


def main() -> None:
    session = Session()
    gdb.pretty_printers.append(find_printer)
    add_command("gpu", session.monitor.run("gpu --help"), session.gpu)
    add_command("last", "Go back to the write that gave EXPR its value, through copies.", session.last)
    add_command(
        "b",
        "Like `break`, with a condition for either inferior.",
        session.set_breakpoint,
        gdb.COMPLETE_LOCATION,
    )
    add_command("origin", ORIGIN_HELP, session.origin)
    for name in ("when", "goto", "bookmark", "save-core"):
        add_command(name, session.monitor.run(f"{name} --help"), functools.partial(session.ask_server, name))
    add_command("rewarp-prepare", "Runs before each motion.", lambda it: session.prepare(it == "step"))
    add_command("rewarp-settle", "Runs after each motion.", lambda _: session.after_motion())
    gdb.events.stop.connect(session.note_stop)
    gdb.events.before_prompt.connect(session.before_prompt)
    add_command("rewarp-leave", "Runs before `finish`.", session.leave_kernel)
    for name in RUNS + STEPS + REVERSE_STEPS:
        first = f"rewarp-leave {name}\n" if name.endswith("finish") else ""
        gdb.execute(f"define hook-{name}\n{first}rewarp-prepare {'run' if name in RUNS else 'step'}\nend")
        gdb.execute(f"define hookpost-{name}\nrewarp-settle\nend")
    if (settings := json.loads((FOLDER / "startup.json").read_text()))["batch"]:
        run_batch(settings["commands"])


main()
