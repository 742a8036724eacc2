"""Changes shared memory for the conformance suite, without knowing a plugin's addresses."""

import re

import lldb


def write_shared(debugger: lldb.SBDebugger, value: int) -> None:
    """Fills the focused block's shared memory with 32-bit copies of `value`."""
    result = lldb.SBCommandReturnObject()
    error = lldb.SBError()
    debugger.GetCommandInterpreter().HandleCommand("gpu read shared 0 2048", result)
    address = int(re.findall(r"generic address (\w+)", result.GetOutput())[0], 16)
    words = 4 * len(re.findall("(?m)^0x", result.GetOutput()))
    debugger.GetSelectedTarget().GetProcess().WriteMemory(address, value.to_bytes(4, "little") * words, error)
    assert error.Success(), error
