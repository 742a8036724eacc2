"""Shows short floats, `__managed__` variables and the device's registers as the program means them."""

from __future__ import annotations

import re

import gdb
from rewarp_monitor import (
    NAME,
    REGISTER,
    SHORT_FLOATS,
    Monitor,
    Refused,
    is_assigned,
    short_float,
    with_registers,
)

from .inferiors import inlined_depth, side_now, thread_id


class ShortFloat:
    def __init__(self, name: str, value: gdb.Value) -> None:
        self.name = name
        self.value = value

    def to_string(self) -> str:
        value = self.value
        while value.type.strip_typedefs().code != gdb.TYPE_CODE_INT:
            value = value[
                next(it for it in value.type.fields() if it.type.strip_typedefs().code != gdb.TYPE_CODE_FLT)
            ]
        return short_float(self.name, int(value))


class Instead:
    def __init__(self, shown: gdb.Value) -> None:
        self.shown = shown

    def to_string(self) -> gdb.Value:
        return self.shown


def is_managed_pointer(monitor: Monitor, value: gdb.Value) -> bool:
    """nvcc describes a `__managed__` variable to the host as the pointer that the host has to it."""
    is_pointer = value.type.strip_typedefs().code == gdb.TYPE_CODE_PTR
    return is_pointer and value.address is not None and monitor.is_managed_pointer(int(value.address))


def with_managed(monitor: Monitor, address: int, expression: str) -> str:
    """Makes a host expression, as it is read at `address`, mean the values of its `__managed__` variables."""

    def meaning(name: re.Match[str]) -> str:
        block = gdb.block_for_pc(address)
        variable = gdb.lookup_symbol(name[0], block)[0] if block else gdb.lookup_static_symbol(name[0])
        if not variable or not variable.is_variable or variable.needs_frame:
            return name[0]
        return f"(*{name[0]})" if is_managed_pointer(monitor, variable.value()) else name[0]

    return NAME.sub(meaning, expression)


def register_variable(monitor: Monitor, name: str) -> str | None:
    """A convenience variable with the value of one of the lane's registers."""
    # Only the innermost function's registers can be read.
    if gdb.selected_frame().level() > inlined_depth():
        return None
    register = monitor.ask(f"register {thread_id(gdb.selected_thread())} {name}")
    if not register:
        return None
    kind, digits = register
    value = gdb.Value(bytes.fromhex(digits).ljust(8, b"\0"), gdb.parse_and_eval(f"({kind}) 0").type)
    gdb.set_convenience_variable(f"_register_{name}", value)
    return f"$_register_{name}"


def check_assignments(monitor: Monitor, expression: str) -> None:
    """GDB would take a register that it cannot spell for a new convenience variable, and assign to that."""
    for found in filter(is_assigned, REGISTER.finditer(expression)):
        name = found[1]
        if gdb.selected_frame().architecture().registers().find(name):
            continue
        if monitor.ask(f"register {thread_id(gdb.selected_thread())} {name}"):
            raise Refused(f"GDB cannot change the register {name}; assign to a variable instead")


def as_meant(monitor: Monitor, expression: str) -> str:
    """The expression for the selected frame."""
    if not gdb.selected_thread():
        return expression
    if side_now() == "gpu":
        check_assignments(monitor, expression)
        return with_registers(expression, lambda name: register_variable(monitor, name))
    return with_managed(monitor, gdb.selected_frame().pc(), expression)


def find_printer(monitor: Monitor, value: gdb.Value) -> ShortFloat | Instead | None:
    if side_now() == "cpu" and is_managed_pointer(monitor, value):
        return Instead(value.dereference())
    name = value.type.strip_typedefs().name
    return ShortFloat(name, value) if name in SHORT_FLOATS else None
