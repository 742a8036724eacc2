"""Evaluates an expression, in one frame or in every lane of the warp, and words its value."""

from __future__ import annotations

import re

import lldb
from rewarp_monitor import SHORT_FLOATS, Refused, merge_lanes, short_float

from .expressions import reworded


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


def value_in(frame: lldb.SBFrame, expression: str) -> lldb.SBValue:
    """A plain variable path needs no compiler, which is slow."""
    is_path = re.fullmatch(r"[A-Za-z_]\w*(\.\w+|\[\d+\])*", expression)
    value = frame.GetValueForVariablePath(expression) if is_path else lldb.SBValue()
    if not value.IsValid() or value.GetError().Fail():
        value = frame.EvaluateExpression(expression)
    better = reworded(frame, expression, value.GetError().GetCString() or "")
    second = frame.EvaluateExpression(better) if better else value
    return second if second.GetError().Success() else value


def checked_value(frame: lldb.SBFrame, expression: str) -> lldb.SBValue:
    if not expression:
        raise Refused("give an expression")
    value = value_in(frame, expression)
    if value.GetError().Fail():
        raise Refused(str(value.GetError().GetCString()).strip().removeprefix("error: "))
    return value


def text_of(value: lldb.SBValue) -> str:
    if value.GetError().Fail():
        return "(unavailable)"
    return str(value.GetValue() or value.GetSummary() or " ".join(str(value).partition(" = ")[2].split()))


def across_warp(selected: lldb.SBThread, expression: str) -> str:
    model = selected.GetSelectedFrame()
    if not model.GetFunction().IsValid():
        raise Refused("the selected GPU thread is in no function with debug info; build with `-G`")
    checked_value(model, expression)
    height = selected.GetNumFrames() - model.GetFrameID()

    def in_lane(thread: lldb.SBThread) -> str:
        frame = thread.GetFrameAtIndex(max(thread.GetNumFrames() - height, 0))
        if frame.GetFunctionName() != model.GetFunctionName():
            return "(exited)" if frame.GetFunctionName() == "thread_exited" else "(not in this function)"
        return text_of(value_in(frame, expression))

    lanes = sorted(selected.GetProcess(), key=lambda thread: int(thread.GetThreadID()))
    return merge_lanes([(lane.GetName(), in_lane(lane)) for lane in lanes])
