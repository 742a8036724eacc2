"""Compares the results of the kernels of scripts/instruction_kernels.py with answers that share no code with rewarp.

usage: compare.py RESULTS OPT

RESULTS has a line for each kernel: its name, and its buffer in hexadecimal. OPT is LLVM's `opt`. That script's folder
and gmpy2 must be in PYTHONPATH. It prints the first wrong result of each form, and how many forms each oracle has judged.
"""

import sys
from collections import defaultdict
from pathlib import Path

import floats
import folding
import instruction_kernels as kernels
import integers
import warps
from form import Expected, Form, Numbers, is_float, number

# A thread's bytes in the buffer: the result, and then what an atomic instruction has left in memory.
THREAD_BYTES = 16


def expected(form: Form, operands: list[int]) -> Expected:
    if form.name in ("set", "setp"):
        return floats.compare(form, operands)
    if form.name == "testp":
        return floats.classify(form, operands[0])
    if form.name == "slct":
        a, b, c = operands
        test = floats.inputs(form, "f32", c)[0] if form.last == "f32" else number("s32", c)
        return a if test >= 0 else b
    if not any(map(is_float, form.types)):
        return integers.compute(form, operands)
    if form.name == "cvt":
        return floats.convert(form, operands)
    return floats.arithmetic(form, operands)


class Judge:
    def __init__(self) -> None:
        self.forms: dict[str, set[str]] = defaultdict(set)
        self.wrong: dict[str, str] = {}

    def compare(
        self, oracle: str, form: Form, operands: list[int], wanted: Expected, found: int, bits: int
    ) -> None:
        if wanted is None:
            return
        self.forms[oracle].add(form.text)
        if not (wanted.admit(found) if isinstance(wanted, Numbers) else wanted % (1 << bits) == found):
            shown = wanted if isinstance(wanted, Numbers) else hex(wanted % (1 << bits))
            text = (
                f"{form.text} of {', '.join(map(hex, operands))} gives {found:#x}, where {oracle} has {shown}"
            )
            self.wrong.setdefault(form.text, text)

    def compare_kernel(self, form: Form, all_operands: list[list[int]], buffer: bytes, bits: int) -> None:
        oracle = "MPFR" if any(map(is_float, form.types)) else "the manual"
        for thread, operands in enumerate(all_operands):
            found = word(buffer, thread, 0)
            wanted: Expected
            if form.name in warps.NAMES:
                lane = thread % 32
                wanted = warps.compute(form, all_operands[thread - lane : thread - lane + 32], lane)
            elif form.name == "atom":
                wanted, *rest = operands
                update = (
                    floats.atomic_sum(form, *operands)
                    if is_float(form.last)
                    else integers.update(form, operands[0], rest)
                )
                self.compare(oracle, form, operands, update, word(buffer, thread, 1), bits)
            else:
                wanted = expected(form, operands)
            self.compare(oracle, form, operands, wanted, found, bits)


def word(buffer: bytes, thread: int, index: int) -> int:
    start = THREAD_BYTES * thread + 8 * index
    return int.from_bytes(buffer[start : start + 8], "little")


def main() -> None:
    results, opt = sys.argv[1:]
    buffers = dict(line.split() for line in Path(results).read_text().splitlines())
    samples = kernels.samples()
    judge = Judge()
    foldable = []
    for text, pattern in kernels.forms().items():
        digits = buffers.pop(kernels.kernel_name(text), None)
        if digits is None:
            continue
        form = Form(text)
        buffer = bytes.fromhex(digits)
        operands = kernels.operand_values(text, pattern, samples)
        bits = kernels.width(kernels.kind_of(text, pattern[0]))
        judge.compare_kernel(form, operands, buffer, bits)
        if folding.intrinsic(form):
            foldable += [(form, it, word(buffer, thread, 0), bits) for thread, it in enumerate(operands)]
    answers = folding.fold(opt, [(form, operands) for form, operands, _, _ in foldable])
    for (form, own, found, bits), answer in zip(foldable, answers, strict=False):
        judge.compare("LLVM", form, own, answer, found, bits)
    print(*judge.wrong.values(), sep="\n", file=sys.stderr)
    for oracle, forms in sorted(judge.forms.items()):
        print(f"{oracle}: {len(forms)}")
    if buffers:
        sys.exit(f"these kernels are of no known form: {', '.join(buffers)}")
    sys.exit(bool(judge.wrong))


if __name__ == "__main__":
    main()
