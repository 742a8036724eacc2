"""A Debug Adapter Protocol server that shows both targets in one window, and runs both ways."""

from __future__ import annotations

import os
import queue
import threading
from typing import NoReturn

import lldb
from rewarp_monitor import Refused

from .adapter import Adapter
from .wire import Message, Wire


def serve(debugger: lldb.SBDebugger, rewarp: str, input: int, output: int) -> NoReturn:
    """Answers the client on those file descriptors until it leaves."""
    wire = Wire(input, output)
    adapter = Adapter(debugger, wire, rewarp)
    requests: queue.Queue[Message | None] = queue.Queue()

    def listen() -> None:
        # This thread hears a pause while the other is in a motion.
        while request := wire.read():
            if request.get("command") in ("pause", "disconnect", "terminate"):
                adapter.interrupt()
            requests.put(request)
        adapter.interrupt()
        requests.put(None)

    threading.Thread(target=listen, daemon=True).start()
    while request := requests.get():
        handler = getattr(adapter, f"on_{request.get('command')}", None)
        try:
            if handler is None:
                raise Refused(f"the request {request.get('command')!r} is not supported")
            wire.respond(request, handler(request.get("arguments") or {}) or {})
        except Refused as error:
            wire.refuse(request, str(error))
        except (KeyError, IndexError, TypeError, ValueError, AttributeError) as error:
            wire.refuse(request, f"the request is malformed: {error!r}")
        adapter.run_deferred()
        if request.get("command") == "disconnect":
            break
    adapter.close()
    os._exit(0)
