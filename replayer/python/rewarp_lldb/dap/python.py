"""Shows Python's frames and variables in an editor."""

from __future__ import annotations

import os
import shlex
from collections.abc import Callable
from dataclasses import dataclass, replace

from ..session import Session
from .wire import Message


@dataclass
class PythonFrame:
    """A frame of the selected thread, by its number from the innermost."""

    session: Session
    number: int
    # The expression whose members it stands for, if not for the variables.
    parent: str = ""

    def select(self) -> None:
        self.session.monitor.run(f"py frame {self.number}")

    def variables(self, handle: Callable[[PythonFrame], int]) -> list[Message]:
        self.select()
        parent = f"-- {shlex.quote(self.parent)}" if self.parent else ""
        described = []
        for it in self.session.monitor.ask(f"python-variables {parent}"):
            expression = self.parent + it["name"]
            members = handle(replace(self, parent=expression)) if it["has_members"] else 0
            variable = {"name": it["name"].removeprefix("."), "value": it["text"], "evaluateName": expression}
            described.append({**variable, "variablesReference": members})
        return described

    def evaluate(self, expression: str) -> Message:
        self.select()
        return {
            "result": self.session.monitor.run(f"py print {expression}").rstrip(),
            "variablesReference": 0,
        }


def describe(frame: Message) -> Message:
    """`frame` is as the server lists it."""
    source = {"name": os.path.basename(frame["file"]), "path": frame["file"]}
    described = {"name": frame["name"], "source": source, "line": frame["line"], "column": 1}
    return described if frame["is_users"] else {**described, "presentationHint": "subtle"}
