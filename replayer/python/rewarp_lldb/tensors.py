"""Turns a C pointer into what the server's `gpu tensor` takes."""

from __future__ import annotations

import lldb
from rewarp_monitor import Monitor, element_type, pointer_arguments

from . import values


def with_address(monitor: Monitor, frame: lldb.SBFrame, arguments: str) -> str:
    if not (parts := pointer_arguments(arguments)):
        return arguments
    expression, options = parts
    value = values.checked_value(monitor, frame, expression)
    kind = value.GetType().GetCanonicalType()
    address = value.GetLoadAddress() if kind.IsArrayType() else value.GetValueAsUnsigned()
    if kind.IsPointerType():
        kind = kind.GetPointeeType()
    elif not kind.IsArrayType():
        return f"{options} {address}"
    while kind.IsArrayType():
        kind = kind.GetArrayElementType()
    kind = kind.GetCanonicalType().GetUnqualifiedType()
    flags = kind.GetTypeFlags()
    is_float = bool(flags & lldb.eTypeIsFloat)
    is_signed = bool(flags & lldb.eTypeIsSigned) if flags & lldb.eTypeIsInteger else None
    return f"{element_type(kind.GetName(), kind.GetByteSize(), is_float, is_signed)} {options} {address}"
