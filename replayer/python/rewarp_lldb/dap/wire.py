"""Reads and writes the protocol's messages."""

from __future__ import annotations

import itertools
import json
import os
import threading
from typing import Any

Message = dict[str, Any]

MOST_BYTES = 1 << 24


class Wire:
    def __init__(self, input: int, output: int) -> None:
        self.input = os.fdopen(input, "rb")
        self.output = os.fdopen(output, "wb")
        self.numbers = itertools.count(1)
        self.lock = threading.Lock()

    def read(self) -> Message | None:
        """`None` at the end, or where the stream stops making sense."""
        try:
            length = -1
            while line := self.input.readline(1024).strip():
                name, _, value = line.partition(b":")
                length = int(value) if name.lower() == b"content-length" else length
            message = json.loads(self.input.read(length)) if 0 <= length <= MOST_BYTES else None
        except ValueError:
            return None
        return message if isinstance(message, dict) else None

    def write(self, message: Message) -> None:
        with self.lock:
            body = json.dumps({"seq": next(self.numbers), **message}).encode()
            try:
                self.output.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
                self.output.flush()
            except BrokenPipeError:
                # The client has gone, and `read` is about to say so.
                pass

    def respond(self, request: Message, body: Message, **more: Any) -> None:
        head = {"type": "response", "request_seq": request.get("seq"), "command": request.get("command")}
        self.write({**head, "success": True, "body": body, **more})

    def refuse(self, request: Message, message: str) -> None:
        self.respond(request, {}, success=False, message=message)

    def event(self, name: str, **body: Any) -> None:
        self.write({"type": "event", "event": name, "body": body})

    def show(self, text: str, category: str = "console") -> None:
        if text:
            self.event("output", category=category, output=text)
