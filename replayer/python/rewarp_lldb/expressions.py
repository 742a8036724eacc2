"""Rewords the expressions that LLDB would refuse or get wrong, and leaves their evaluation to it."""

from __future__ import annotations

import math
import re
import struct
from collections.abc import Callable

import lldb
from rewarp_monitor import NAME, Monitor, with_registers

from . import managed
from .frames import inlined_depth

# Without device code to run, LLDB interprets, and its interpreter converts nothing to or from a float.
CANNOT_INTERPRET = "Interpreter doesn't handle"
NEEDS_CODE = re.compile(f"{CANNOT_INTERPRET}|undeclared identifier '(isnan|isinf|isfinite|fabsf?)'")
TOKEN = re.compile(
    r"\.?\d(?:[eEpP][+-]|[\w.])*|[\w$]+|'(?:\\.|[^'])*'|->|::|\+\+|--|&&|\|\||[-+*/%&|^<>=!]?=|\S"
)
BUILT_IN = ("isnan", "isinf", "isfinite", "fabs", "fabsf")
CHANGES = re.compile(r"[-+*/%&|^]?=|\+\+|--")
CALL = re.compile(r"\w\s*\(")
PRINTS = re.compile(
    r"\s*((?:p|po|print|call|dwim-print|e|ex|exp|expr\w*)(?:/\w+)?\s+(?:(?:-.*?\s)?--\s+)?)(.+)"
)


def is_name(token: str) -> bool:
    return bool(re.match(r"[A-Za-z_$]", token))


def literal(value: lldb.SBValue) -> str | None:
    """The number, with its type."""
    if value.GetType().IsReferenceType():
        value = value.Dereference()
    kind = value.GetType().GetCanonicalType().GetUnqualifiedType()
    if value.GetError().Fail() or not kind.GetTypeFlags() & lldb.eTypeIsScalar or kind.IsPointerType():
        return None
    if not kind.GetTypeFlags() & lldb.eTypeIsFloat:
        return f"(({kind.GetName()}){value.GetValueAsUnsigned() & (1 << 64) - 1}ull)"
    error = lldb.SBError()
    raw = value.GetData().ReadRawData(error, 0, value.GetByteSize())
    if error.Fail() or len(raw) not in (4, 8):
        return None
    return float_literal(kind.GetName(), raw)


def float_literal(kind: str, raw: bytes) -> str:
    (number,) = struct.unpack("<f" if len(raw) == 4 else "<d", raw)
    odd = '__builtin_nan("")' if math.isnan(number) else f"{'-' * (number < 0)}__builtin_inf()"
    return f"(({kind}){number.hex() if math.isfinite(number) else odd})"


def register_literal(monitor: Monitor, frame: lldb.SBFrame, name: str) -> str | None:
    # Only the innermost function's registers can be read.
    if frame.GetFrameID() > inlined_depth(frame.GetThread()):
        return None
    register = monitor.ask(f"register {frame.GetThread().GetThreadID()} {name}")
    if not register:
        return None
    kind, digits = register
    raw = bytes.fromhex(digits)
    if kind in ("float", "double"):
        return float_literal(kind, raw)
    return f"(({kind}){int.from_bytes(raw, 'little')}ull)"


def after_brackets(tokens: list[str], start: int) -> int:
    depth = 0
    for index in range(start, len(tokens)):
        depth += (tokens[index] in ("(", "[")) - (tokens[index] in (")", "]"))
        if depth == 0:
            return index + 1
    return len(tokens)


def after_operand(tokens: list[str], start: int) -> int:
    """Past `*`s, a name or parentheses, and members and elements; or `start` if none begins there."""
    at = start
    while tokens[at : at + 1] == ["*"]:
        at += 1
    if at == len(tokens) or not (is_name(tokens[at]) or tokens[at] == "("):
        return start
    at = after_brackets(tokens, at)
    while at < len(tokens) and tokens[at] in ("[", ".", "->", "::"):
        at = after_brackets(tokens, at) if tokens[at] == "[" else min(at + 2, len(tokens))
    return at


def operand_value(frame: lldb.SBFrame, text: str) -> lldb.SBValue:
    options = lldb.SBExpressionOptions()
    options.SetSuppressPersistentResult(True)
    value = frame.EvaluateExpression(text, options)
    # The interpreter cannot take an element of an OpenCL vector either.
    if value.GetError().Fail() and (parts := re.fullmatch(r"(.+)\.([xyzw]|s[0-9a-f])", text)):
        vector = frame.EvaluateExpression(parts[1], options)
        if vector.GetType().GetCanonicalType().IsVectorType():
            return vector.GetChildAtIndex(int(parts[2][1], 16) if parts[2][1:] else "xyzw".index(parts[2]))
    return value


def with_values(frame: lldb.SBFrame, expression: str, is_wanted: Callable[[str], bool]) -> str:
    """Puts each wanted operand's number in its place. LLDB's compiler then does the conversions itself."""
    found = list(TOKEN.finditer(expression))
    tokens = [it[0] for it in found]
    pieces = []
    # The next token, and how much of the expression is among the pieces.
    at = 0
    copied = 0
    while at < len(tokens):
        before = tokens[at - 1] if at else "("
        end = after_operand(tokens, at)
        operand = tokens[at:end]
        after = "".join(tokens[end : end + 1])
        is_product = tokens[at] == "*" and (before[-1].isalnum() or before[-1] in ")]._'")
        is_address = before == "&" and (at < 2 or not (is_name(tokens[at - 2]) or tokens[at - 2] in ")]"))
        is_read = not (is_product or is_address or before in (".", "->", "::", "++", "--") or after == "(")
        text = None
        if tokens[at] in BUILT_IN and after == "(":
            text = f"__builtin_{tokens[at]}"
        elif operand and is_read and not any(map(CHANGES.fullmatch, [*operand, after])):
            source = expression[found[at].start() : found[end - 1].end()]
            if is_wanted(source):
                text = literal(operand_value(frame, source))
        if text:
            pieces += [expression[copied : found[at].start()], text]
            copied = found[end - 1].end()
        at = end if text else at + 1
    return "".join(pieces) + expression[copied:]


def for_host(monitor: Monitor, frame: lldb.SBFrame, expression: str, error: str) -> str:
    """LLDB reads device memory through the server, but any code that it runs on the host cannot."""
    tokens = TOKEN.findall(expression)
    # An expression with side effects has run already, and must not run twice.
    if not error and any(map(CHANGES.fullmatch, tokens)):
        return expression

    def is_on_device(operand: str) -> bool:
        value = frame.GetValueForVariablePath(operand)
        # Taking an address is slow, and only needed where the host's code has faulted at it.
        if error and value.GetError().Fail():
            value = operand_value(frame, f"&({operand})").Dereference()
        elif value.GetError().Fail() and (name := NAME.match(operand)):
            value = frame.GetThread().GetProcess().GetTarget().FindFirstGlobalVariable(name[0])
        return bool(value.IsValid()) and monitor.is_elsewhere(value.GetLoadAddress())

    better = expression
    if after_operand(tokens, 0) < len(tokens) or tokens[:1] == ["("]:
        better = with_values(frame, expression, is_on_device)
    # A call must not run twice either, unless it was given a wrong value.
    if better == expression and not error and CALL.search(expression):
        return expression
    return managed.in_frame(frame, better)


def reworded(monitor: Monitor, frame: lldb.SBFrame, expression: str, error: str) -> str | None:
    """What to evaluate instead, now that LLDB has tried `expression` and given this error, if any."""
    better = expression
    if frame.GetThread().GetProcess().GetTarget().GetLabel() == "cpu":
        better = for_host(monitor, frame, expression, error)
    elif (
        error
        and (better := with_registers(expression, lambda name: register_literal(monitor, frame, name)))
        != expression
    ):
        better = with_values(frame, better, is_name)
    elif NEEDS_CODE.search(error):
        better = with_values(frame, expression, lambda _: True)
    return better if better != expression else None


def replace_result(result: lldb.SBCommandReturnObject, text: str) -> None:
    result.Clear()
    result.AppendMessage(text.removesuffix("\n"))
    result.SetStatus(lldb.eReturnStatusSuccessFinishResult)


def print_again(
    monitor: Monitor, frame: lldb.SBFrame, command: str, result: lldb.SBCommandReturnObject
) -> bool:
    """Replaces the result of a command such as `p`, if its expression needs rewording. Returns whether it did."""
    error = "" if result.Succeeded() else result.GetError() or ""
    if not (parts := PRINTS.fullmatch(command)) or not frame.IsValid():
        return False
    second = lldb.SBCommandReturnObject()
    better = reworded(monitor, frame, parts[2], error)
    if better:
        debugger = frame.GetThread().GetProcess().GetTarget().GetDebugger()
        debugger.GetCommandInterpreter().HandleCommand(
            parts[1] + better, lldb.SBExecutionContext(frame), second
        )
    if better and second.Succeeded():
        replace_result(result, second.GetOutput() or "")
        return True
    if CANNOT_INTERPRET not in error:
        return False
    error = second.GetError() or error
    if CANNOT_INTERPRET in error and CALL.search(parts[2]):
        error = "device functions cannot be called; write out what this one computes"
    result.Clear()
    result.SetError(error.rpartition("error: ")[2].strip())
    return True
