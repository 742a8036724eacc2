"""What the scripts for LLDB and GDB share: above all a connection of their own to the server."""

from __future__ import annotations

import codecs
import contextlib
import itertools
import json
import os
import re
import shlex
import socket
import struct
import sys
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

SIDES = ("cpu", "gpu")
# The exit status after a command, or the script itself, has failed.
ERROR_STATUS = 2

# The toolkits' 16-bit numbers, which are structures of bits, each with whether it is half a `float`.
SHORT_FLOATS = {"__half": False, "__nv_bfloat16": True, "__hip_bfloat16": True, "hip_bfloat16": True}
# A name in an expression, other than a member's.
NAME = re.compile(r"(?<![\w.$])(?<!->)[A-Za-z_]\w*(?:::\w+)*")
REGISTER = re.compile(r"[$%]([A-Za-z]\w*)")
ASSIGNMENT = re.compile(r"\s*([-+*/%&|^]|<<|>>)?=(?!=)")
# Among a breakpoint's commands, this goes on with the motion that reached it.
CONTINUE = re.compile(r"(process\s+)?(c|cont|continue)")
ORIGIN_HELP = (
    "Print where EXPR's value came from, step by step. With no EXPR, the address being accessed. "
    "`--operand N` follows that operand of the latest operation, and `--address` the address of a kernel's load."
)
ORIGIN_OPTION = re.compile(r"(?<!\S)--(?:operand(?:[=\s]+\S+)?|address)(?!\S)")
TENSOR_OPTION = re.compile(r"""(?<!\S)--(?:shape|type|save)[=\s]+(?:"[^"]*"|'[^']*'|\S+)""")
# In a kernel that was written in Python, these `py` commands are the debugger's own.
PYTHON_STEPS = ("step", "next", "finish", "reverse-step", "reverse-next")
TEMPLATE_ARGUMENTS = re.compile(r"(?<=\w)(?<!operator)<[^<>]*>")
# A longer name loses its template arguments.
LONG_NAME = 72
LIVE_PYTHON = "[in a running program it stops only in a kernel; Python's own lines need a recording]\n"


class Refused(Exception):
    """A command cannot be done. The text names the cause and the fix."""


def give_up(error: BaseException) -> NoReturn:
    """Ends the debugger, which would otherwise go on without the script and exit with success."""
    if not isinstance(error, Refused | OSError):
        traceback.print_exception(error)
    print(f"rewarp: the debugger's script has failed: {error}", file=sys.stderr, flush=True)
    os._exit(ERROR_STATUS)


def not_in_memory(expression: str) -> str:
    return f"{expression} is not in memory; name a variable, an element or `*POINTER`"


def reading(type_name: str, is_float: bool, is_signed: bool) -> str:
    """How the server's `origin` is to read a value."""
    if type_name in SHORT_FLOATS:
        return "bfloat" if SHORT_FLOATS[type_name] else "float"
    return "float" if is_float else "signed" if is_signed else "unsigned"


def origin_arguments(arguments: str) -> tuple[str, str]:
    """The expression, and the options before and after it."""
    return ORIGIN_OPTION.sub("", arguments).strip(), " ".join(ORIGIN_OPTION.findall(arguments))


def pointer_arguments(arguments: str) -> tuple[str, str] | None:
    """The expression and the options of a `gpu tensor`, if that is about a C pointer."""
    options = TENSOR_OPTION.findall(arguments)
    if not any(it.startswith("--shape") for it in options):
        return None
    return TENSOR_OPTION.sub("", arguments).strip(), " ".join(options)


def element_type(type_name: str, size: int, is_float: bool, is_signed: bool | None) -> str:
    """The option of `gpu tensor` for a C type. `is_signed` is `None` for all but integers."""
    if type_name in SHORT_FLOATS:
        return "--type bfloat16" if SHORT_FLOATS[type_name] else "--type float16"
    if is_float:
        return f"--type float{8 * size}"
    return "" if is_signed is None else f"--type {'int' if is_signed else 'uint'}{8 * size}"


def is_assigned(register: re.Match[str]) -> bool:
    """Whether the expression changes the register that was found in it."""
    before = register.string[: register.start()].rstrip()
    after = register.string[register.end() :].lstrip()
    if before.endswith(("++", "--")) or after.startswith(("++", "--")):
        return True
    # `*(int *)$rd1 = 5` changes only memory.
    return bool(ASSIGNMENT.match(after)) and not before.endswith(("*", ")"))


def with_registers(expression: str, literal: Callable[[str], str | None]) -> str:
    """Puts the values of the device's registers in their places. No debugger can spell a name that begins with `%`."""

    def value(found: re.Match[str]) -> str:
        before = expression[: found.start()].rstrip()[-1:]
        is_remainder = found[0][0] == "%" and (before.isalnum() or before in (")", "]", "_"))
        if is_remainder or is_assigned(found):
            return found[0]
        return literal(found[1]) or found[0]

    return REGISTER.sub(value, expression)


def is_python_file(path: str) -> bool:
    return path.endswith(".py")


def without_arguments(text: str) -> str:
    text = re.sub(r"\[abi:\w+\]", "", text)
    # Replace the innermost lists first. The mark has no brackets, so the lists around them match in the next round.
    count = 1
    while count:
        text, count = TEMPLATE_ARGUMENTS.subn("\0", text)
    return text.replace("\0", "<...>")


def short_name(name: str) -> str:
    return without_arguments(name) if len(name) > LONG_NAME else name


def short_float(type_name: str, bits: int) -> str:
    raw = bits.to_bytes(2, "little")
    (value,) = struct.unpack("<f", bytes(2) + raw) if SHORT_FLOATS[type_name] else struct.unpack("<e", raw)
    return f"{value:.5g}"


def joined_conditions(conditions: dict[int, list[str | None]]) -> dict[int, str]:
    """For each address at which every breakpoint has a condition, what must hold for a stop."""
    return {at: " || ".join(f"({it})" for it in texts) for at, texts in conditions.items() if all(texts)}


def merge_lanes(values: list[tuple[str, str]]) -> str:
    """One line for each run of lanes, given by name, that have the same value."""
    lines = []
    for value, run in itertools.groupby(values, lambda lane: lane[1]):
        points = [name.partition(" thread")[2] for name, _ in run]
        lines.append(f"thread{points[0]}{f'-{points[-1]}' if points[1:] else ''}: {value}\n")
    return "".join(lines)


class Monitor:
    def __init__(self, path: Path) -> None:
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.connect(str(path))
        self.received = b""
        self.is_waiting = False

    def run(self, line: str, show: Callable[[str], None] | None = None) -> str:
        """Returns the command's text, or gives it to `show` as it comes."""
        payload = b"qRcmd," + line.encode(errors="replace").hex().encode()
        # Ctrl-C may have cut the last command short.
        while self.is_waiting:
            self.packet()
        self.is_waiting = True
        self.socket.sendall(b"$%s#%02x" % (payload, sum(payload) % 256))
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        pieces: list[str] = []
        while (reply := self.packet()) != b"OK":
            if not reply.startswith(b"O"):
                raise Refused(
                    bytes.fromhex(reply.partition(b";")[2].decode()).decode() or "the server has refused"
                )
            (show or pieces.append)(decoder.decode(bytes.fromhex(reply[1:].decode())))
        return "".join(pieces)

    def interrupt(self) -> None:
        """Ends the motion in progress. Any thread may call this."""
        with contextlib.suppress(OSError):
            self.socket.sendall(b"\x03")

    def select(
        self,
        side: str,
        threads: list[int],
        conditions: dict[int, str],
        stepping: bool,
        python_breakpoints: Sequence[dict[str, Any]],
        watchpoints: Sequence[dict[str, Any]] = (),
        only_python: bool = False,
    ) -> list[int]:
        """Says what the user has chosen, before a motion. Returns the addresses whose conditions the server decides."""
        selection = {
            "side": side,
            "threads": threads,
            "conditions": conditions,
            "stepping": stepping,
            "python_breakpoints": python_breakpoints,
            "watchpoints": watchpoints,
            "only_python": only_python,
        }
        return list(self.ask(f"select {shlex.quote(json.dumps(selection))}"))

    def update_watchpoints(self, watchpoints: Sequence[dict[str, Any]]) -> None:
        """Like `select`, for motions that the debugger may make by itself."""
        self.run(f"watchpoints {shlex.quote(json.dumps(watchpoints))}")

    def update_conditions(self, conditions: dict[int, str]) -> list[int]:
        """Like `select`, in the middle of a motion."""
        return list(self.ask(f"select {shlex.quote(json.dumps({'conditions': conditions}))}"))

    def is_elsewhere(self, address: int) -> bool:
        """Whether the CPU target shows bytes there that code on the host would not find."""
        return bool(self.ask(f"is-elsewhere {address}"))

    def is_managed_pointer(self, address: int) -> bool:
        """Whether the host variable there is only the address of a `__managed__` variable."""
        return bool(self.ask(f"is-managed-pointer {address}"))

    def is_stub(self, address: int) -> bool:
        """Whether a compiler has made up the host code there, to stand for device code."""
        return bool(self.ask(f"is-stub {address}"))

    def is_toolkit_file(self, path: str) -> bool:
        """Whether a source is of the system, a compiler or a toolkit, and not the user's."""
        return bool(self.ask(f"is-toolkit-file -- {shlex.quote(path)}"))

    def is_helper_name(self, function: str) -> bool:
        """Whether a toolkit's function only serves a launch or a runtime call."""
        return bool(self.ask(f"is-helper-name -- {shlex.quote(function)}"))

    def completions(self, words: list[str]) -> list[str]:
        """The subcommands or the options that may follow."""
        return list(self.ask(f"completions -- {shlex.join(words)}"))

    def ask(self, line: str) -> Any:
        return json.loads(self.run(line))

    def packet(self) -> bytes:
        while True:
            head, end, rest = self.received.partition(b"#")
            if end and len(rest) >= 2:
                self.received = rest[2:]
                reply = head.partition(b"$")[2]
                self.is_waiting = reply.startswith(b"O") and reply != b"OK"
                return reply
            if head == b"-":
                self.received = b""
                self.is_waiting = False
                raise Refused("the command is too long")
            # The server hears Ctrl-C too, and answers at once.
            with contextlib.suppress(KeyboardInterrupt):
                more = self.socket.recv(1 << 16)
                if not more:
                    raise Refused("the rewarp server has gone")
                self.received += more
