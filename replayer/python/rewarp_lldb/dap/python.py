"""Shows Python's frames and variables in an editor."""

from __future__ import annotations

import os
from dataclasses import dataclass

from ..session import Session
from .wire import Message


@dataclass
class PythonFrame:
    """A frame of the selected thread, by its number from the innermost."""

    session: Session
    number: int

    def select(self) -> None:
        self.session.monitor.run(f"py frame {self.number}")

    def variables(self) -> list[Message]:
        self.select()
        found = self.session.monitor.ask("python-locals")
        return [{"name": name, "value": text, "variablesReference": 0} for name, text in found]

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
