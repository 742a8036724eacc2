"""Rewords the expressions that LLDB would refuse or get wrong, and leaves their evaluation to it."""

from __future__ import annotations

import math
import re
import struct

import lldb

from . import managed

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
    kind, error = value.GetType().GetCanonicalType().GetUnqualifiedType(), lldb.SBError()
    if value.GetError().Fail() or not kind.GetTypeFlags() & lldb.eTypeIsScalar or kind.IsPointerType():
        return None
    if not kind.GetTypeFlags() & lldb.eTypeIsFloat:
        return f"(({kind.GetName()}){value.GetValueAsUnsigned() & (1 << 64) - 1}ull)"
    raw = value.GetData().ReadRawData(error, 0, value.GetByteSize())
    if error.Fail() or len(raw) not in (4, 8):
        return None
    (number,) = struct.unpack("<f" if len(raw) == 4 else "<d", raw)
    odd = '__builtin_nan("")' if math.isnan(number) else f"{'-' * (number < 0)}__builtin_inf()"
    return f"(({kind.GetName()}){number.hex() if math.isfinite(number) else odd})"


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


def with_values(frame: lldb.SBFrame, expression: str) -> str:
    """Puts each number in its variable's place. LLDB's compiler then does the conversions itself."""
    found = list(TOKEN.finditer(expression))
    tokens, pieces, at, copied = [it[0] for it in found], [], 0, 0
    while at < len(tokens):
        before, end = tokens[at - 1] if at else "(", after_operand(tokens, at)
        operand, after = tokens[at:end], "".join(tokens[end : end + 1])
        is_product = tokens[at] == "*" and (before[-1].isalnum() or before[-1] in ")]._'")
        is_read = not (is_product or before in (".", "->", "::", "++", "--") or after == "(")
        text = None
        if tokens[at] in BUILT_IN and after == "(":
            text = f"__builtin_{tokens[at]}"
        elif operand and is_read and not any(map(CHANGES.fullmatch, [*operand, after])):
            text = literal(operand_value(frame, expression[found[at].start() : found[end - 1].end()]))
        if text:
            pieces += [expression[copied : found[at].start()], text]
            copied = found[end - 1].end()
        at = end if text else at + 1
    return "".join(pieces) + expression[copied:]


def reworded(frame: lldb.SBFrame, expression: str, error: str) -> str | None:
    """What to evaluate instead, now that LLDB has tried `expression` and given this error, if any."""
    if frame.GetThread().GetProcess().GetTarget().GetLabel() == "gpu":
        better = with_values(frame, expression) if NEEDS_CODE.search(error) else expression
    else:
        # Whatever it has changed or called must not happen twice.
        has_effects = any(map(CHANGES.fullmatch, TOKEN.findall(expression))) or CALL.search(expression)
        better = expression if has_effects and not error else managed.in_frame(frame, expression)
    return better if better != expression else None


def print_again(
    debugger: lldb.SBDebugger, frame: lldb.SBFrame, command: str, result: lldb.SBCommandReturnObject
) -> bool:
    """Replaces the result of a command such as `p`, if its expression needs rewording. Returns whether it did."""
    error = "" if result.Succeeded() else result.GetError() or ""
    if not (parts := PRINTS.fullmatch(command)) or not frame.IsValid():
        return False
    second, better = lldb.SBCommandReturnObject(), reworded(frame, parts[2], error)
    if better:
        debugger.GetCommandInterpreter().HandleCommand(
            parts[1] + better, lldb.SBExecutionContext(frame), second
        )
    if better and second.Succeeded():
        result.Clear()
        result.AppendMessage((second.GetOutput() or "").removesuffix("\n"))
        result.SetStatus(lldb.eReturnStatusSuccessFinishResult)
        return True
    if CANNOT_INTERPRET not in error:
        return False
    error = second.GetError() or error
    if CANNOT_INTERPRET in error and CALL.search(parts[2]):
        error = "device functions cannot be called; write out what this one computes"
    result.Clear()
    result.SetError(error.rpartition("error: ")[2].strip())
    return True
