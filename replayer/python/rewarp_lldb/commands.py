"""The commands that rewarp adds to LLDB, and those of LLDB's that must know of both targets."""

from __future__ import annotations

import contextlib
import re
import shlex
import traceback
from dataclasses import dataclass
from typing import Any

import lldb
from rewarp_monitor import (
    LIVE_PYTHON,
    ORIGIN_HELP,
    PYTHON_STEPS,
    SIDES,
    Refused,
    is_python_file,
    origin_arguments,
    reading,
)

from . import results, tensors, values
from .command_files import quote
from .motions import Action, restart, run_on, step, step_back
from .session import Session

FILE_AND_LINE = re.compile(r"(?P<file>.+?):(?P<line>\d+)(?::(?P<column>\d+))?")
PLACE_AND_CONDITION = re.compile(
    r"""(?P<place>(?:"[^"]*"|'[^']*')?.*?)(?:\s+(?:if|-c)\s+(?P<condition>.*))?""", re.DOTALL
)


@dataclass
class Entry:
    names: str
    help: str
    action: Action


def ask_server(command: str) -> Action:
    def action(session: Session, arguments: str) -> str:
        session.tell_selection()
        return session.monitor.run(f"{command} {arguments}") + session.settle(always=False)

    return action


def gpu_print(session: Session, expression: str) -> str:
    thread = session.thread("gpu")
    frame = thread.GetSelectedFrame()
    # The server knows more functions, and takes less time than rewording does in every lane.
    if expression and not session.busy and frame.GetFrameID() == 0:
        if frame.EvaluateExpression(expression).GetError().Fail():
            with contextlib.suppress(Refused):
                return ask_server("gpu print")(session, shlex.quote(expression))
    return values.across_warp(session.monitor, thread, expression)


def gpu(session: Session, arguments: str) -> str:
    first, _, rest = arguments.partition(" ")
    if first == "print":
        return gpu_print(session, rest.strip())
    if first == "tensor":
        arguments = (
            f"tensor {tensors.with_address(session.monitor, session.thread().GetSelectedFrame(), rest)}"
        )
    words = rest.split()
    if first == "read" and len(words) > 1 and not words[1][0].isdigit() and not words[1].startswith("-"):
        value = values.checked_value(session.monitor, session.thread().GetSelectedFrame(), words[1])
        address = value.GetValueAsUnsigned() if value.GetValue() else value.GetLoadAddress()
        arguments = " ".join([first, words[0], str(address), *words[2:]])
    return ask_server("gpu")(session, arguments)


def python(session: Session, arguments: str) -> str:
    file = session.thread().GetSelectedFrame().GetLineEntry().GetFileSpec().GetFilename()
    if arguments in PYTHON_STEPS and session.side() == "gpu" and is_python_file(file or ""):
        own = next(it for it in ENTRIES if arguments in it.names.split())
        return own.action(session, "")
    session.tell_selection()
    session.monitor.run(f"py {arguments}", session.show)
    return session.settle(always=False)


def last(session: Session, expression: str) -> str:
    value = values.in_memory(session.monitor, session.thread().GetSelectedFrame(), expression)
    return ask_server("last")(session, f"{value.GetLoadAddress()} {value.GetByteSize()}")


def origin(session: Session, arguments: str) -> str:
    expression, options = origin_arguments(arguments)
    if not expression:
        return ask_server("origin")(session, options)
    value = values.in_memory(session.monitor, session.thread().GetSelectedFrame(), expression)
    kind = value.GetType().GetCanonicalType().GetUnqualifiedType()
    flags = kind.GetTypeFlags()
    read_as = reading(kind.GetName(), bool(flags & lldb.eTypeIsFloat), bool(flags & lldb.eTypeIsSigned))
    shown = values.text_of(value)
    steps = ask_server("origin")(
        session, f"{value.GetLoadAddress()} {value.GetByteSize()} {read_as} {options}"
    )
    return f"{expression} is {shown}\n{steps}"


def with_breakpoints(session: Session, command: str, condition: str | None = None) -> str:
    """Runs one of LLDB's commands, and says where a breakpoint that it makes has landed in either target."""
    session.mirror.update()
    target = session.targets[session.side()]
    count = target.GetNumBreakpoints()
    text = session.native(command)
    made = target.GetBreakpointAtIndex(count)
    if made.IsValid() and condition:
        made.SetCondition(condition)
    session.mirror.update()
    if not made.IsValid():
        return text
    side = SIDES.index(session.side())
    note = LIVE_PYTHON if session.is_live and session.mirror.python_place(side, made.GetID()) else ""
    return (session.mirror.describe(side, made.GetID()) or text) + note


def breakpoint_command(place: str, is_one_shot: bool) -> str:
    """LLDB's own shorthand takes quotes for part of a file's name."""
    if re.search(r"""["'\\]""", place):
        with contextlib.suppress(ValueError):
            words = shlex.split(place)
            if len(words) == 1 and (parts := FILE_AND_LINE.fullmatch(words[0])):
                command = f"breakpoint set --file {quote(parts['file'])} --line {parts['line']}"
                if parts["column"]:
                    command += f" --column {parts['column']}"
                return f"{command} --one-shot {str(is_one_shot).lower()}"
    return f"{'_regexp-tbreak' if is_one_shot else '_regexp-break'} {place}"


def set_breakpoint(is_one_shot: bool) -> Action:
    def action(session: Session, arguments: str) -> str:
        if not arguments:
            return breakpoint(session, "list")
        parts = PLACE_AND_CONDITION.fullmatch(arguments)
        assert parts, "any text is a place"
        condition = re.sub(r"^(['\"])(.*)\1$", r"\2", parts["condition"] or "")
        return with_breakpoints(session, breakpoint_command(parts["place"], is_one_shot), condition)

    return action


def breakpoint(session: Session, arguments: str) -> str:
    if not arguments or not "list".startswith(arguments.split()[0]):
        return with_breakpoints(session, f"breakpoint {arguments}")
    session.mirror.update()
    return "".join(
        f"In the {side} target: {session.run_in(side, f'breakpoint {arguments}')}" for side in SIDES
    )


def watchpoint(session: Session, arguments: str) -> str:
    """An address belongs to one target, and so does its watchpoint."""
    owners = [side for side in SIDES if session.targets[side].GetNumWatchpoints()]
    is_elsewhere = owners and session.side() not in owners and not arguments.startswith("s")
    return session.run_in(owners[0] if is_elsewhere else session.side(), f"watchpoint {arguments}")


def disassemble(session: Session, arguments: str) -> str:
    if session.side() == "gpu":
        return gpu(session, "disassemble --function")
    return session.native(f"disassemble {arguments}")


ENTRIES = [
    Entry("continue c", "Run forward, on both targets, to the next stop.", run_on("")),
    Entry("reverse-continue rc", "Run backward, on both targets, to the last stop.", run_on("--reverse")),
    Entry("reverse-step rs", "Go back one line, into calls. Takes a count.", step_back("into")),
    Entry("reverse-next rn", "Go back one line, over calls. Takes a count.", step_back("over")),
    Entry("reverse-stepi rsi", "Go back one instruction. Takes a count.", step_back("instruction")),
    Entry(
        "reverse-finish rf", "Go back to the call of this frame, or to a kernel's launch.", step_back("out")
    ),
    Entry("step s", "Step one line, into calls.", step("step-in")),
    Entry("next n", "Step one line, over calls.", step("step-over")),
    Entry("stepi si", "Step one instruction, into calls.", step("step-inst")),
    Entry("nexti ni", "Step one instruction, over calls.", step("step-inst-over")),
    Entry("finish", "Run until this frame returns.", step("step-out")),
    Entry("run r", "Go to the start of the recording, and run forward.", restart),
    Entry(
        "b", "Set a breakpoint in both targets: FILE:LINE, FUNCTION, ...", set_breakpoint(is_one_shot=False)
    ),
    Entry("tbreak", "Like `b`, for one stop.", set_breakpoint(is_one_shot=True)),
    Entry("br break", "LLDB's `breakpoint` commands, reporting on both targets.", breakpoint),
    Entry("w wa watch", "LLDB's `watchpoint` commands, in the target that has watchpoints.", watchpoint),
    Entry("di dis", "Disassemble; on the GPU, the real instructions.", disassemble),
    Entry("when", "Print the position, as text that means the same on every machine.", ask_server("when")),
    Entry("goto", "Go to POSITION, `start`, `end` or BOOKMARK, passing all breakpoints.", ask_server("goto")),
    Entry("bookmark", "Give the position a NAME for `goto`, or list the bookmarks.", ask_server("bookmark")),
    Entry("last", "Go back to the write that gave EXPR its value, through copies.", last),
    Entry("origin", ORIGIN_HELP, origin),
    Entry("save-core", "Write a core of both targets to FILE.", ask_server("save-core")),
]
# Each of these has the server's subcommands.
FAMILIES = [
    Entry("gpu", "Look at launches, threads and memory on the device.", gpu),
    Entry("py", "Look at Python's frames and values, and move by its lines.", python),
]


def member(family: Entry, name: str) -> Entry:
    return Entry(
        f"{family.names} {name}", "", lambda session, rest: family.action(session, f"{name} {rest}".strip())
    )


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
        except Exception:
            # LLDB would print it, and take the command for a success.
            result.SetError(traceback.format_exc())

    def act(self, arguments: str) -> str:
        if not self.session.busy:
            try:
                return self.session.breakpoint_commands.run_due(self.entry.action(self.session, arguments))
            except KeyboardInterrupt:
                return self.session.settle()
        if self.entry.names == "when":
            return self.session.monitor.run("when")
        if self.entry.names == "gpu print":
            return self.entry.action(self.session, arguments)
        raise Refused("a breakpoint's commands can use only `continue`, `when` and `gpu print` of rewarp's")

    def get_short_help(self) -> str:
        return self.entry.help or self.get_long_help().partition("\n")[0]

    def get_long_help(self) -> str:
        return "" if self.entry.help else self.session.monitor.run(f"{self.entry.names} --help")


class StopHook:
    """Brings the other target along after a motion that LLDB made by itself."""

    session: Session

    def __init__(self, target: lldb.SBTarget, *_: Any) -> None:
        self.side = target.GetLabel()

    def handle_stop(self, _: lldb.SBExecutionContext, output: lldb.SBStream) -> bool:
        if not self.session.busy:
            with self.session.noting_crashes():
                text = self.session.settle(announced=self.side)
                output.Print(self.session.breakpoint_commands.run_due(text))
        return True


def install(session: Session) -> None:
    interpreter = session.debugger.GetCommandInterpreter()
    for entry in ENTRIES:
        Command.adding = (session, entry)
        for name in entry.names.split():
            if interpreter.AliasExists(name):
                session.native(f"command unalias {name}")
            session.native(f"command script add -o -s current -c rewarp_lldb.Command {name}")
    for family in FAMILIES:
        # LLDB completes the names in a container.
        session.native(f"command container add -h {quote(family.help)} {family.names}")
        for name in session.monitor.completions([family.names]):
            Command.adding = (session, member(family, name))
            session.native(f"command script add -o -s current -c rewarp_lldb.Command {family.names} {name}")
    # Our commands have made this abbreviation ambiguous.
    session.native("command alias re register")
    # Commands of our own in the place of `p` and `expression` would lose their formats and completion.
    interpreter.SetPrintCallback(lambda result: results.print_result(session, result))
    StopHook.session = session
    for target in session.targets.values():
        session.debugger.SetSelectedTarget(target)
        session.native("target stop-hook add -P rewarp_lldb.StopHook -I false")
    session.has_hooks = True
    session.debugger.SetSelectedTarget(session.targets["cpu"])
