"""The property that n steps forward and n back restore registers and memory, at each step on the way."""

import random

import lldb


def run(debugger, command):
    result = lldb.SBCommandReturnObject()
    debugger.GetCommandInterpreter().HandleCommand(command, result)
    assert result.Succeeded(), f"{command}: {result.GetError()}"
    return result.GetOutput()


def state(debugger, ranges):
    process = debugger.GetSelectedTarget().GetProcess()
    frame = process.GetSelectedThread().GetFrameAtIndex(0)
    registers = {it.GetName(): it.GetValue() for group in frame.GetRegisters() for it in group}
    memory = [process.ReadMemory(start, size, lldb.SBError()) for start, size in ranges]
    assert all(memory) and any(registers.values())
    return run(debugger, "when"), registers, memory


def check(debugger, seed, *expressions):
    """Each expression gives the address of 512 bytes to compare."""
    frame = debugger.GetSelectedTarget().GetProcess().GetSelectedThread().GetFrameAtIndex(0)
    ranges = [(frame.EvaluateExpression(it).GetValueAsUnsigned(), 512) for it in expressions]
    generator = random.Random(seed)
    memories = set()
    for _ in range(6):
        states = []
        for _ in range(generator.randint(1, 30)):
            states.append(state(debugger, ranges))
            run(debugger, "stepi")
        assert len({it[0] for it in states}) == len(states), "a step did not move"
        memories |= {tuple(it[2]) for it in states}
        for expected in reversed(states):
            run(debugger, "reverse-stepi")
            found = state(debugger, ranges)
            assert found == expected, f"{found} differs from {expected}"
        for _ in range(generator.randint(1, 20)):
            run(debugger, "stepi")
    assert len(memories) > 1, "the steps never changed the memory"
    print("restored")
