"""Shows short floats and `__managed__` variables as the program means them."""

from __future__ import annotations

import functools
import re

import gdb
from rewarp_monitor import (
    NAME,
    SHORT_FLOATS,
    Refused,
    short_float,
)

from .inferiors import side_now

CLANG_MANAGED = re.compile(r"(\.managed|\[managed\]|\.managed\]) ")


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
