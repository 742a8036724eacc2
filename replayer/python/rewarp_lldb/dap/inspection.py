"""Answers the requests that only look: threads, frames, variables and memory."""

from __future__ import annotations

import base64
import os
from typing import Any

import lldb
from rewarp_monitor import SIDES, Refused, short_name

from .. import libraries
from ..session import Session
from ..values import checked_value, text_of
from . import python
from .python import PythonFrame
from .wire import Message

# No host thread has an id this high.
FIRST_GPU_THREAD = 1 << 24
MOST_CHILDREN = 1000
MOST_BYTES_READ = 1 << 20


def thread_number(side: str, thread: lldb.SBThread) -> int:
    return int(thread.GetThreadID()) + (FIRST_GPU_THREAD if side == "gpu" else 0)


class Inspection:
    session: Session

    def __init__(self) -> None:
        # Frames, lists of values and values, by their number less one. They last until the next motion.
        self.handles: list[Any] = []

    def handle(self, thing: Any) -> int:
        self.handles.append(thing)
        return len(self.handles)

    def find_thread(self, number: int) -> tuple[str, lldb.SBThread]:
        side = SIDES[number >= FIRST_GPU_THREAD]
        thread = self.session.targets[side].GetProcess().GetThreadByID(number % FIRST_GPU_THREAD)
        if not thread.IsValid():
            raise Refused(f"there is no thread {number} here")
        return side, thread

    def on_threads(self, _: Message) -> Message:
        return {
            "threads": [
                {
                    "id": thread_number(side, thread),
                    "name": f"{side}: {thread.GetName() or ''}"
                    + f" ({thread.GetThreadID()})" * (side == "cpu"),
                }
                for side, target in self.session.targets.items()
                for thread in target.GetProcess()
            ]
        }

    def on_stackTrace(self, arguments: Message) -> Message:
        side, thread = self.find_thread(arguments["threadId"])
        if side == "cpu" and thread != self.session.thread():
            libraries.list_all(self.session)
        frames: list[Any] = list(thread)
        if in_python := list(enumerate(self.python_frames(side, thread))):
            # They take the place of the interpreter's own frames, and follow a kernel's.
            frames[self.native_count(thread) :] = in_python
        first = arguments.get("startFrame", 0)
        chosen = frames[first : first + (arguments.get("levels") or len(frames))]
        described = [self.python_frame(*it) if isinstance(it, tuple) else self.frame(it) for it in chosen]
        return {"stackFrames": described, "totalFrames": len(frames)}

    def python_frames(self, side: str, thread: lldb.SBThread) -> list[Message]:
        """The server knows those of the selected host thread, or of the launch."""
        if side != self.session.side() or side == "cpu" and thread != self.session.thread():
            return []
        self.session.tell_selection()
        return list(self.session.monitor.ask("python-frames"))

    def is_in_python(self, side: str, thread: lldb.SBThread) -> bool:
        return side == "cpu" and self.native_count(thread) == 0

    def native_count(self, thread: lldb.SBThread) -> int:
        """How many frames lie before the interpreter's first."""
        for frame in thread:
            if (frame.GetModule().GetFileSpec().GetFilename() or "").startswith(("python", "libpython")):
                return int(frame.GetFrameID())
        return int(thread.GetNumFrames())

    def python_frame(self, number: int, frame: Message) -> Message:
        return {"id": self.handle(PythonFrame(self.session, number)), **python.describe(frame)}

    def frame(self, frame: lldb.SBFrame) -> Message:
        entry = frame.GetLineEntry()
        name = short_name(frame.GetDisplayFunctionName() or hex(frame.GetPC()))
        described = {"id": self.handle(frame), "name": name, "line": 0, "column": 0}
        if not entry.IsValid() or not entry.GetLine():
            return {**described, "presentationHint": "subtle"}
        path = entry.GetFileSpec().fullpath
        source = {"name": os.path.basename(path), "path": path}
        return {**described, "source": source, "line": entry.GetLine(), "column": entry.GetColumn() or 1}

    def on_scopes(self, arguments: Message) -> Message:
        frame = self.handles[arguments["frameId"] - 1]
        if isinstance(frame, PythonFrame):
            return {
                "scopes": [{"name": "Locals", "variablesReference": self.handle(frame), "expensive": False}]
            }
        scopes = (
            ("Locals", frame.GetVariables(True, True, False, True)),
            ("Statics", frame.GetVariables(False, False, True, True)),
            ("Registers", frame.GetRegisters()),
        )
        return {
            "scopes": [
                {"name": name, "variablesReference": self.handle(values), "expensive": name != "Locals"}
                for name, values in scopes
            ]
        }

    def value(self, value: lldb.SBValue, key: str) -> Message:
        has_children = value.MightHaveChildren()
        brief = has_children and not value.GetValue() and not value.GetSummary()
        described = {
            key: "{...}" if brief else text_of(value),
            "type": value.GetDisplayTypeName() or "",
            "variablesReference": self.handle(value) if has_children else 0,
        }
        if value.GetType().IsArrayType():
            described["indexedVariables"] = value.GetNumChildren()
        address = value.GetValueAsUnsigned() if value.GetType().IsPointerType() else value.GetLoadAddress()
        if address != lldb.LLDB_INVALID_ADDRESS:
            described["memoryReference"] = f"{value.GetTarget().GetLabel()}:{address:#x}"
        return described

    def children(self, arguments: Message) -> list[lldb.SBValue]:
        parent = self.handles[arguments["variablesReference"] - 1]
        if isinstance(parent, lldb.SBValueList):
            return list(parent)
        first = arguments.get("start", 0)
        end = first + min(arguments.get("count") or MOST_CHILDREN, MOST_CHILDREN)
        return [parent.GetChildAtIndex(i) for i in range(first, parent.GetNumChildren(end))]

    def on_variables(self, arguments: Message) -> Message:
        parent = self.handles[arguments["variablesReference"] - 1]
        if isinstance(parent, PythonFrame):
            return {"variables": parent.variables(self.handle)}
        children = self.children(arguments)
        return {"variables": [{"name": it.GetName() or "", **self.value(it, "value")} for it in children]}

    def on_setVariable(self, arguments: Message) -> Message:
        if not self.session.is_live:
            raise Refused("only a running program can be changed")
        error = lldb.SBError()
        name = arguments["name"]
        variable = [it for it in self.children(arguments) if it.GetName() == name][-1]
        if not variable.SetValueFromCString(arguments["value"], error):
            raise Refused(f"cannot set {name}: {error.GetCString()}")
        return self.value(variable, "value")

    def evaluate(self, frame: lldb.SBFrame, expression: str) -> Message:
        return self.value(checked_value(self.session.monitor, frame, expression), "result")

    def on_readMemory(self, arguments: Message) -> Message:
        side, _, start = arguments["memoryReference"].partition(":")
        address = int(start, 16) + arguments.get("offset", 0)
        count = min(arguments["count"], MOST_BYTES_READ)
        data = (
            self.session.targets[side].GetProcess().ReadMemory(address, count, lldb.SBError())
            if count
            else b""
        )
        return {"address": hex(address), "data": base64.b64encode(data or b"").decode()}
