"""The commands that rewarp adds to GDB, and the hooks on GDB's own."""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Callable

import gdb
from rewarp_monitor import (
    ERROR_STATUS,
    LIVE_PYTHON,
    NAME,
    ORIGIN_HELP,
    PYTHON_STEPS,
    Monitor,
    Refused,
    element_type,
    is_python_file,
    merge_lanes,
    not_in_memory,
    origin_arguments,
    pointer_arguments,
    reading,
)

from .breakpoints import PYTHON_PLACE
from .inferiors import name_of, quiet, selection_kept, side_now, thread_id
from .names import ShortNames
from .session import FOLDER, Session
from .values import as_meant, find_printer

# GDB's commands that move, each with what the server is told of it.
MOTIONS = {
    "continue": "run",
    "reverse-continue": "run",
    "step": "into",
    "next": "over",
    **dict.fromkeys(("stepi", "nexti", "finish", "until", "advance"), "step"),
    **dict.fromkeys(("reverse-stepi", "reverse-nexti"), "step"),
}
# The section in which nvcc keeps the host's pointers to `__managed__` variables.
MANAGED_POINTERS = "__nv_managed_data__"
REWORDED = "[that is the host's pointer to a managed variable, so this takes its place]\n"
# A row of `info display`, with its number and its expression.
DISPLAY = re.compile(r"(\d+):\s+y\s+(.*)")


def across_warp(expression: str) -> None:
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


def break_in_either(arguments: str) -> None:
    """GDB looks for a condition's names in the selected inferior alone."""
    try:
        gdb.execute(f"break {arguments}", from_tty=True)
    except gdb.error:
        with selection_kept():
            quiet(f"inferior {2 if side_now() == 'cpu' else 1}")
            gdb.execute(f"break {arguments}", from_tty=True)


def explain_slide(place: str) -> None:
    """Says if the newest breakpoint is not on the line that `place` names."""
    named = re.fullmatch(r"(?:.+:)?(\d+)", place)
    if not named:
        return
    lines = {it.source[1] for it in gdb.breakpoints()[-1].locations if it.enabled and it.source}
    if lines and int(named[1]) not in lines:
        gdb.write(f"[line {named[1]} has no code of its own, so the breakpoint is at line {min(lines)}]\n")


def set_breakpoint(session: Session, arguments: str) -> None:
    place, _, condition = arguments.partition(" if ")
    if not PYTHON_PLACE.fullmatch(place.strip()):
        break_in_either(arguments)
        return explain_slide(place.strip())
    quiet(f"break {place}")
    made = gdb.breakpoints()[-1]
    if any(it.enabled for it in made.locations):
        # It is a kernel's line, whose condition is C.
        made.delete()
        return break_in_either(arguments)
    if condition:
        session.breakpoints.python_conditions[made.number] = condition
    gdb.write(f"Breakpoint {made.number}: python {place}\n{LIVE_PYTHON if session.is_live else ''}")


def in_memory(session: Session, expression: str) -> gdb.Value:
    value = gdb.parse_and_eval(as_meant(session.monitor, expression))
    if value.type.strip_typedefs().code in (gdb.TYPE_CODE_REF, gdb.TYPE_CODE_RVALUE_REF):
        value = value.referenced_value()
    if value.address is None:
        raise Refused(not_in_memory(expression))
    return value


def last(session: Session, expression: str) -> None:
    value = in_memory(session, expression)
    session.ask_server("last", f"{int(value.address)} {value.type.sizeof}")


def origin(session: Session, arguments: str) -> None:
    expression, options = origin_arguments(arguments)
    if not expression:
        return session.ask_server("origin", options)
    value = in_memory(session, expression)
    kind = value.type.strip_typedefs().unqualified()
    read_as = reading(str(kind), kind.code == gdb.TYPE_CODE_FLT, kind.is_scalar and kind.is_signed)
    gdb.write(f"{expression} is {value}\n")
    session.ask_server("origin", f"{int(value.address)} {kind.sizeof} {read_as} {options}")


def with_address(session: Session, arguments: str) -> str:
    """Turns a C pointer into what the server's `gpu tensor` takes."""
    if not (parts := pointer_arguments(arguments)):
        return arguments
    expression, options = parts
    value = gdb.parse_and_eval(as_meant(session.monitor, expression))
    kind = value.type.strip_typedefs()
    if kind.code not in (gdb.TYPE_CODE_PTR, gdb.TYPE_CODE_ARRAY):
        return f"{options} {int(value)}"
    address = int(value.address if kind.code == gdb.TYPE_CODE_ARRAY else value)
    kind = kind.target().strip_typedefs()
    while kind.code == gdb.TYPE_CODE_ARRAY:
        kind = kind.target().strip_typedefs()
    is_signed = kind.is_signed if kind.code == gdb.TYPE_CODE_INT else None
    element = element_type(str(kind.unqualified()), kind.sizeof, kind.code == gdb.TYPE_CODE_FLT, is_signed)
    return f"{element} {options} {address}"


def python(session: Session, arguments: str) -> None:
    source = gdb.selected_frame().find_sal().symtab if side_now() == "gpu" else None
    if arguments in PYTHON_STEPS and source and is_python_file(source.filename):
        gdb.execute(arguments)
    else:
        session.ask_server("py", arguments)


def subcommands(monitor: Monitor, family: str, text: str, word: str) -> list[str]:
    """What may complete `text`. GDB replaces only its last `word`, which starts after any hyphen."""
    *before, last = text.split(" ")
    names = monitor.completions([family, *before])
    return [it[len(last) - len(word or "") :] for it in names if it.startswith(last)]


def gpu(session: Session, arguments: str) -> None:
    first, _, rest = arguments.partition(" ")
    if first == "print":
        across_warp(rest)
    elif first == "tensor":
        session.ask_server("gpu tensor", with_address(session, rest))
    else:
        session.ask_server("gpu", arguments)


def restart(session: Session, arguments: str) -> None:
    if arguments:
        raise Refused("the program's arguments cannot be changed here")
    if not session.is_live:
        session.ask_server("goto", "start")
    gdb.execute("continue")


def describe_frame() -> str:
    """The selected frame of a lane, as the server's `back` command takes it. Calls are counted from the innermost."""
    selected = gdb.selected_frame()
    frame = gdb.newest_frame()
    inner_calls = 0
    while frame != selected:
        inner_calls += frame.type() != gdb.INLINE_FRAME
        frame = frame.older()
    inlined = 0
    while frame.type() == gdb.INLINE_FRAME:
        inlined += 1
        frame = frame.older()
    words = [str(inlined)]
    if inner_calls:
        words.append(f"--waits-in {frame.pc()} {inner_calls}")
    if caller := frame.older():
        words.append(f"--made-by {caller.pc()} {inner_calls + 1}")
    return " ".join(words)


def step_back(session: Session, forward: str, count: str) -> None:
    """GDB's own reverse step stops within lines, and runs past a lane's calls to wherever the timeline starts."""
    if side_now() == "cpu":
        gdb.execute(f"with exec-direction reverse -- {forward} {count}")
        return
    for _ in range(int(gdb.parse_and_eval(count or "1"))):
        session.ask_server("back", f"{MOTIONS[forward]} {describe_frame()}")
        if session.stop_kind != "reverse-step":
            break


def print_as_meant(session: Session, arguments: str) -> None:
    """`call` is the same as the `print` that this replaces."""
    parts = re.fullmatch(r"((?:-.*?\s--\s+)?(?:/\w+\s*)?)(.*)", arguments, re.DOTALL)
    assert parts, "any text is an expression"
    gdb.execute(f"call {parts[1]}{as_meant(session.monitor, parts[2])}")


def watch_as_meant(session: Session, command: str) -> None:
    """Runs after GDB's own command, which has taken a `__managed__` variable for the pointer to it."""
    if side_now() == "gpu":
        return
    watchpoint = gdb.breakpoints()[-1]
    written = watchpoint.expression + (f" if {watchpoint.condition}" if watchpoint.condition else "")
    if (meant := as_meant(session.monitor, written)) != written:
        # The pointer is null until the module has been loaded, which a run backward may undo.
        if NAME.fullmatch(watchpoint.expression) and int(gdb.parse_and_eval(watchpoint.expression)):
            meant = f"-location {meant}"
        watchpoint.delete()
        gdb.write(REWORDED)
        gdb.execute(f"{command} {meant}")


def display_as_meant(session: Session, _: str) -> None:
    """Like `watch_as_meant`. GDB lists the newest last."""
    if side_now() == "gpu":
        return
    newest = DISPLAY.fullmatch(gdb.execute("info display", to_string=True).splitlines()[-1])
    if newest and newest[1] not in session.displays:
        if (meant := as_meant(session.monitor, newest[2])) != newest[2]:
            gdb.execute(f"undisplay {newest[1]}")
            gdb.write(REWORDED)
            gdb.execute(f"display {meant}", from_tty=True)
            session.displays.add(str(int(newest[1]) + 1))


def add_command(
    name: str,
    help: str,
    action: Callable[[str], None],
    completer: int | Callable[[str, str], list[str]] = gdb.COMPLETE_NONE,
) -> None:
    class Command(gdb.Command):  # type: ignore[misc]
        __doc__ = help

        def invoke(self, arguments: str, _from_terminal: bool) -> None:
            try:
                action(arguments.strip())
            except (Refused, gdb.error) as error:
                raise gdb.GdbError(f"error: {error}") from None

        def complete(self, text: str, word: str) -> int | list[str]:
            return completer(text, word) if callable(completer) else completer

    Command(name, gdb.COMMAND_RUNNING)


def run_batch(startup: list[dict[str, str]]) -> None:
    status = 0
    for entry in startup:
        if "command" in entry:
            gdb.write(f"(gdb) {entry['command']}\n")
        try:
            gdb.execute(entry.get("command") or f"source {entry['file']}")
        except gdb.error as error:
            gdb.write(f"error: {str(error).removeprefix('error: ')}\n", gdb.STDERR)
            status = ERROR_STATUS
    gdb.execute(f"quit {status}")


def install() -> None:
    session = Session()
    gdb.pretty_printers.append(functools.partial(find_printer, session.monitor))
    gdb.frame_filters[ShortNames.name] = ShortNames()
    # GDB's own `py` is only short for `python`.
    for name, family in (("gpu", gpu), ("py", python)):
        complete = functools.partial(subcommands, session.monitor, name)
        add_command(name, session.monitor.run(f"{name} --help"), functools.partial(family, session), complete)
    add_command(
        "last",
        "Go back to the write that gave EXPR its value, through copies.",
        functools.partial(last, session),
    )
    add_command(
        "b",
        "Like `break`, with a condition for either inferior.",
        functools.partial(set_breakpoint, session),
        gdb.COMPLETE_LOCATION,
    )
    add_command("origin", ORIGIN_HELP, functools.partial(origin, session))
    for name in ("when", "goto", "bookmark", "save-core"):
        add_command(name, session.monitor.run(f"{name} --help"), functools.partial(session.ask_server, name))
    for name in ("run", "r"):
        add_command(
            name, "Go to the start of the recording, and run forward.", functools.partial(restart, session)
        )
    for name, forward, help in (
        ("reverse-next", "next", "Go back one line, over calls. Takes a count."),
        ("reverse-step", "step", "Go back one line, into calls. Takes a count."),
    ):
        add_command(name, help, functools.partial(step_back, session, forward))
    add_command(
        "reverse-finish", "Go back to the call or the launch of this function.", session.reverse_finish
    )
    for name in ("print", "p"):
        action = functools.partial(print_as_meant, session)
        add_command(name, "Print the value of an expression.", action, gdb.COMPLETE_EXPRESSION)
    if MANAGED_POINTERS in gdb.execute("info files", to_string=True):
        add_command("rewarp-watch", "Runs after `watch`.", functools.partial(watch_as_meant, session))
        add_command("rewarp-display", "Runs after `display`.", functools.partial(display_as_meant, session))
        for name in ("watch", "rwatch", "awatch"):
            gdb.execute(f"define hookpost-{name}\nrewarp-watch {name}\nend")
        gdb.execute("define hookpost-display\nrewarp-display\nend")
    add_command("rewarp-prepare", "Runs before each motion.", session.before_motion)
    add_command("rewarp-settle", "Runs after each motion.", lambda _: session.after_motion())
    gdb.events.stop.connect(session.note_stop)
    gdb.events.before_prompt.connect(session.before_prompt)
    add_command("rewarp-leave", "Runs before `finish`.", lambda _: session.leave_kernel())
    for name, kind in MOTIONS.items():
        first = "rewarp-leave\n" if name == "finish" else ""
        gdb.execute(f"define hook-{name}\n{first}rewarp-prepare {kind}\nend")
        gdb.execute(f"define hookpost-{name}\nrewarp-settle\nend")
    settings = json.loads((FOLDER / "startup.json").read_bytes())
    if settings["batch"]:
        run_batch(settings["commands"])
