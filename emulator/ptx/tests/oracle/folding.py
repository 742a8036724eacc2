"""What LLVM's constant folder makes of the forms that have an NVVM intrinsic. It knows NVIDIA's own special cases."""

import re
import struct
import subprocess

from form import Expected, Form, Numbers, is_float, size

FLOATS = {"f32": ("f", "float"), "f64": ("d", "double")}
INTEGERS = {"s32": "i", "u32": "ui", "s64": "ll", "u64": "ull"}
ARITHMETIC = re.compile(r"(add|mul|div|fma|rcp|sqrt)\.r[nzmp](\.ftz)?")


def intrinsic(form: Form) -> str | None:
    if form.last not in FLOATS:
        return None
    letter, _ = FLOATS[form.last]
    stem = form.text.removesuffix("." + form.last)
    if form.has("ftz") and form.last == "f64":
        return None
    if ARITHMETIC.fullmatch(stem):
        return f"{stem}.{letter}"
    if form.name in ("min", "max"):
        return f"f{stem.lower()}.{letter}"
    if form.name == "cvt" and form.first in INTEGERS and not form.has("sat"):
        rounding = form.modifiers[0].removesuffix("i")
        return f"{letter}2{INTEGERS[form.first]}.{rounding}" + (".ftz" if form.has("ftz") else "")
    return None


def constant(kind: str, bits: int) -> str:
    name = FLOATS[kind][1]
    return f"{name} bitcast (i{size(kind)} {bits} to {name})"


def result(form: Form, text: str) -> Expected:
    """It is nothing where LLVM leaves the call as it is."""
    if text.startswith("%") or text in ("poison", "undef"):
        return None
    if not is_float(form.first):
        return int(text)
    value = struct.unpack(">d", int(text, 16).to_bytes(8))[0] if text.startswith("0x") else float(text)
    return Numbers(form.first, [[value]])


def fold(opt: str, cases: list[tuple[Form, list[int]]]) -> list[Expected]:
    """Each case is a form that has an intrinsic, with its operands."""
    lines = ["define void @all(ptr %to) {"]
    for index, (form, operands) in enumerate(cases):
        kind = FLOATS[form.first][1] if is_float(form.first) else f"i{size(form.first)}"
        arguments = ", ".join(constant(form.last, it) for it in operands)
        lines.append(f"%r{index} = call {kind} @llvm.nvvm.{intrinsic(form)}({arguments})")
        lines.append(f"store {kind} %r{index}, ptr %to")
    source = "\n".join([*lines, "ret void", "}"])
    command = [opt, "-S", "-passes=instsimplify"]
    folded = subprocess.run(command, input=source, stdout=subprocess.PIPE, text=True, check=True).stdout
    stored = re.findall(r"store \w+ (\S+), ptr", folded)
    return [result(form, text) for (form, _), text in zip(cases, stored, strict=True)]
