"""The commands that rewarp adds to GDB, and the hooks on GDB's own."""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Callable

import gdb
from rewarp_monitor import (
    ERROR_STATUS,
    ORIGIN_HELP,
    Refused,
    merge_lanes,
    not_in_memory,
    origin_arguments,
    reading,
)

from .inferiors import name_of, quiet, selection_kept, side_now, thread_id
from .session import FOLDER, Session
from .values import as_meant, find_printer

# GDB's commands that move, each with what the server is told of it.
MOTIONS = {
    "continue": "run",
    "reverse-continue": "run",
    "step": "into",
    "next": "over",
    **dict.fromkeys(("stepi", "nexti", "finish", "until", "advance"), "step"),
    **dict.fromkeys(("reverse-stepi", "reverse-nexti", "reverse-finish"), "step"),
}
# The section in which nvcc keeps the host's pointers to `__managed__` variables.
MANAGED_POINTERS = "__nv_managed_data__"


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


def set_breakpoint(arguments: str) -> None:
    """GDB looks for a condition's names in the selected inferior alone."""
    try:
        gdb.execute(f"break {arguments}", from_tty=True)
    except gdb.error:
        with selection_kept():
            quiet(f"inferior {2 if side_now() == 'cpu' else 1}")
            gdb.execute(f"break {arguments}", from_tty=True)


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


def gpu(session: Session, arguments: str) -> None:
    first, _, rest = arguments.partition(" ")
    if first == "print":
        across_warp(rest)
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
            status = ERROR_STATUS
    gdb.execute(f"quit {status}")


def install() -> None:
    session = Session()
    gdb.pretty_printers.append(functools.partial(find_printer, session.monitor))
    add_command("gpu", session.monitor.run("gpu --help"), functools.partial(gpu, session))
    add_command(
        "last",
        "Go back to the write that gave EXPR its value, through copies.",
        functools.partial(last, session),
    )
    add_command(
        "b",
        "Like `break`, with a condition for either inferior.",
        set_breakpoint,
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
    if MANAGED_POINTERS in gdb.execute("info files", to_string=True):
        for name in ("print", "p"):
            action = functools.partial(print_as_meant, session)
            add_command(name, "Print the value of an expression.", action, gdb.COMPLETE_EXPRESSION)
    add_command("rewarp-prepare", "Runs before each motion.", session.before_motion)
    add_command("rewarp-settle", "Runs after each motion.", lambda _: session.after_motion())
    gdb.events.stop.connect(session.note_stop)
    gdb.events.before_prompt.connect(session.before_prompt)
    add_command("rewarp-leave", "Runs before `finish`.", session.leave_kernel)
    for name, kind in MOTIONS.items():
        first = f"rewarp-leave {name}\n" if name.endswith("finish") else ""
        gdb.execute(f"define hook-{name}\n{first}rewarp-prepare {kind}\nend")
        gdb.execute(f"define hookpost-{name}\nrewarp-settle\nend")
    settings = json.loads((FOLDER / "startup.json").read_bytes())
    if settings["batch"]:
        run_batch(settings["commands"])
