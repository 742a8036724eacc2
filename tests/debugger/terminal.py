"""Uses a session on a terminal: Ctrl-C stops a kernel that would run for hours. Arguments: the command."""

import os
import pty
import re
import select
import sys

pid, terminal = pty.fork()
if pid == 0:
    os.execve(sys.argv[1], sys.argv[1:], {**os.environ, "TERM": "dumb"})
seen = ""


def read():
    global seen
    seen += re.sub(r"\x1b\[[0-9;?]*[a-zA-Z]", "", os.read(terminal, 4096).decode(errors="replace"))
    return seen


def expect(pattern):
    global seen
    while not (found := re.search(pattern, seen)):
        read()
    print(seen[: found.end()], end="", flush=True)
    seen = seen[found.end() :]


def send(text):
    os.write(terminal, text.encode())


is_gdb = "--gdb" in sys.argv
expect(r"(?s)Breakpoint 1.*\(l?[lg]db\) ")
send("continue\n")
expect(r"long.cu:5[^$]*\n(-> )?5 ?\s")
send("delete 1\ncontinue\n" if is_gdb else "br delete 1\ncontinue\n")
expect(r"Continuing" if is_gdb else r"deleted")
# A Ctrl-C that comes before the command has begun is dropped, so it is repeated.
while "interrupted" not in seen:
    read() if select.select([terminal], [], [], 2)[0] else send("\x03")
expect(r"(?s)interrupted.*\(l?[lg]db\) ")
send("p blockDim.x * 0.5 + 100\n")
expect(r"\b116\b")
send("quit\n")
sys.exit(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
