"""What every part of the script asks of GDB's inferiors and threads."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import gdb
from rewarp_monitor import SIDES


def quiet(command: str) -> str:
    """GDB announces stops and switches even in a command whose output is captured."""
    return str(gdb.execute(f"with suppress-cli-notifications on -- {command}", to_string=True))


def quote(path: str) -> str:
    return '"' + path.replace("\\", "\\\\").replace('"', '\\"') + '"'


def side_now() -> str:
    return SIDES[int(gdb.selected_inferior().num) - 1]


def thread_id(thread: gdb.InferiorThread) -> int:
    return int(thread.ptid[1] or thread.ptid[2])


def gpu_threads() -> list[gdb.InferiorThread]:
    return [thread for it in gdb.inferiors() if it.num == 2 for thread in it.threads()]


def forget_state() -> None:
    quiet("maintenance flush register-cache")
    quiet("thread find ^$")
    if not (gdb.selected_thread() and gdb.selected_thread().is_valid()):
        gdb.selected_inferior().threads()[0].switch()
    quiet("sharedlibrary")


def name_of(thread: gdb.InferiorThread) -> str:
    """GDB keeps a thread's first name, and a GPU thread stands for another lane at each stop."""
    reply = thread.inferior.connection.send_packet(f"qThreadExtraInfo,{thread_id(thread):x}")
    return bytes.fromhex(reply.decode()).decode()


@contextlib.contextmanager
def selection_kept() -> Iterator[None]:
    thread = gdb.selected_thread()
    frame = gdb.selected_frame()
    try:
        yield
    finally:
        thread.switch()
        frame.select()


def inlined_depth() -> int:
    """How many inlined functions deep the innermost frame that GDB shows is."""
    depth = 0
    frame = gdb.newest_frame()
    while frame.type() == gdb.INLINE_FRAME:
        depth += 1
        frame = frame.older()
    return depth
