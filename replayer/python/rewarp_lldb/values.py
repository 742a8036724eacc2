"""Evaluates an expression, in one frame or in every lane of the warp, and words its value."""

from __future__ import annotations

import re

import lldb
from rewarp_monitor import SHORT_FLOATS, Monitor, Refused, merge_lanes, not_in_memory, short_float

from .expressions import reworded
from .frames import EXITED


def short_float_summary(value: lldb.SBValue, _: object) -> str:
    error = lldb.SBError()
    bits = value.GetData().GetUnsignedInt16(error, 0)
    name = value.GetType().GetCanonicalType().GetUnqualifiedType().GetName()
    return short_float(name, bits) if error.Success() else "(unavailable)"


def add_summaries(debugger: lldb.SBDebugger) -> None:
    summary = lldb.SBTypeSummary.CreateWithFunctionName(f"{__name__}.{short_float_summary.__name__}")
    summary.SetOptions(
        lldb.eTypeOptionCascade
        | lldb.eTypeOptionHideChildren
        | lldb.eTypeOptionSkipPointers
        | lldb.eTypeOptionSkipReferences
    )
    for name in SHORT_FLOATS:
        debugger.GetDefaultCategory().AddTypeSummary(lldb.SBTypeNameSpecifier(name), summary)


def value_in(monitor: Monitor, frame: lldb.SBFrame, expression: str) -> lldb.SBValue:
    """A plain variable path needs no compiler, which is slow."""
    is_path = re.fullmatch(r"[A-Za-z_]\w*(\.\w+|\[\d+\])*", expression)
    value = frame.GetValueForVariablePath(expression) if is_path else lldb.SBValue()
    if not value.IsValid() or value.GetError().Fail():
        value = frame.EvaluateExpression(expression)
    better = reworded(monitor, frame, expression, value.GetError().GetCString() or "")
    second = frame.EvaluateExpression(better) if better else value
    return second if second.GetError().Success() else value


def checked_value(monitor: Monitor, frame: lldb.SBFrame, expression: str) -> lldb.SBValue:
    if not expression:
        raise Refused("give an expression")
    value = value_in(monitor, frame, expression)
    if value.GetError().Fail():
        raise Refused(str(value.GetError().GetCString()).strip().removeprefix("error: "))
    return value


def in_memory(monitor: Monitor, frame: lldb.SBFrame, expression: str) -> lldb.SBValue:
    """The object that an expression names, with its address."""
    value = checked_value(monitor, frame, expression)
    if value.GetType().IsReferenceType():
        value = value.Dereference()
    # LLDB gives a constant's value with no address.
    if value.GetLoadAddress() == lldb.LLDB_INVALID_ADDRESS:
        value = value_in(monitor, frame, f"&({expression})").Dereference()
    if value.GetLoadAddress() == lldb.LLDB_INVALID_ADDRESS or not value.GetByteSize():
        raise Refused(not_in_memory(expression))
    return value


def is_true(monitor: Monitor, frame: lldb.SBFrame, condition: str) -> bool:
    return bool(checked_value(monitor, frame, f"!!({condition})").GetValueAsUnsigned())


def text_of(value: lldb.SBValue) -> str:
    if value.GetError().Fail():
        return "(unavailable)"
    return str(value.GetValue() or value.GetSummary() or " ".join(str(value).partition(" = ")[2].split()))


def across_warp(monitor: Monitor, selected: lldb.SBThread, expression: str) -> str:
    model = selected.GetSelectedFrame()
    if not model.GetFunction().IsValid():
        raise Refused("the selected GPU thread is in no function with debug info; build with `-G`")
    checked_value(monitor, model, expression)
    height = selected.GetNumFrames() - model.GetFrameID()

    def in_lane(thread: lldb.SBThread) -> str:
        frame = thread.GetFrameAtIndex(max(thread.GetNumFrames() - height, 0))
        if frame.GetFunctionName() != model.GetFunctionName():
            return "(exited)" if frame.GetFunctionName() == EXITED else "(not in this function)"
        return text_of(value_in(monitor, frame, expression))

    lanes = sorted(selected.GetProcess(), key=lambda thread: int(thread.GetThreadID()))
    return merge_lanes([(lane.GetName(), in_lane(lane)) for lane in lanes])
