"""Floating-point forms. MPFR computes and rounds, and the modifiers are as the PTX manual describes them."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import gmpy2
from form import Expected, Form, Numbers, clamp, element_kind, elements, is_float, is_negative, number, size
from instruction_kernels import SHAPES

ROUNDINGS = {
    "rn": gmpy2.RoundToNearest,
    "rz": gmpy2.RoundToZero,
    "rm": gmpy2.RoundDown,
    "rp": gmpy2.RoundUp,
}
TO_INTEGER: dict[str, Callable[[float], int]] = {
    "rni": round,
    "rzi": math.trunc,
    "rmi": math.floor,
    "rpi": math.ceil,
}
# MPFR's name for each function.
FUNCTIONS = {"lg2": "log2", "ex2": "exp2", "rsqrt": "rec_sqrt"} | {
    name: name for name in ["add", "sub", "mul", "div", "fma", "sqrt", "sin", "cos", "tanh"]
}
RELATIONS = {
    "eq": operator.eq,
    "ne": operator.ne,
    "lt": operator.lt,
    "le": operator.le,
    "gt": operator.gt,
    "ge": operator.ge,
    "lo": operator.lt,
    "ls": operator.le,
    "hi": operator.gt,
    "hs": operator.ge,
}
# `upper` is the upper word of an `f64`.
FORMATS = SHAPES | {"tf32": (8, 10), "upper": (11, 20)}
LARGEST_E4M3 = 448.0


@functools.cache
def context(kind: str, rounding: int, more_bits: int = 0) -> Any:
    exponent, fraction = FORMATS[kind]
    precision = fraction + 1 + more_bits
    top = 1 << exponent - 1
    return gmpy2.context(
        precision=precision,
        emin=4 - top - precision,
        emax=top + (kind == "e4m3"),
        subnormalize=True,
        round=rounding,
    )


def flush(kind: str, value: float) -> float:
    is_subnormal = abs(value) < math.ldexp(1, 2 - (1 << FORMATS[kind][0] - 1))
    return math.copysign(0, value) if is_subnormal else value


def largest(kind: str) -> float:
    exponent, fraction = FORMATS[kind]
    return LARGEST_E4M3 if kind == "e4m3" else math.ldexp(2 - 2**-fraction, (1 << exponent - 1) - 1)


def rounding_of(form: Form) -> int:
    named = [ROUNDINGS[it] for it in form.modifiers if it in ROUNDINGS]
    return int(named[0] if named else gmpy2.RoundToNearest)


def inputs(form: Form, kind: str, bits: int) -> list[float]:
    values = elements(kind, bits)
    return [flush(element_kind(kind), it) for it in values] if form.has("ftz") else values


def limited(form: Form, kind: str, value: float) -> float:
    if form.has("sat"):
        return min(value, 1.0) if value > 0 else 0.0
    if form.has("relu") and value <= 0:
        return 0.0
    if form.has("satfinite") and abs(value) > largest(kind):
        return math.copysign(largest(kind), value)
    return value


def extreme(form: Form, a: float, b: float) -> float:
    numbers = [it for it in (a, b) if not math.isnan(it)]
    if not numbers or form.has("NaN") and len(numbers) < 2:
        return math.nan
    choose = min if form.name == "min" else max
    if form.has("xorsign"):
        magnitude = choose(abs(it) for it in numbers)
        return -magnitude if is_negative(a) != is_negative(b) else magnitude
    return choose(numbers, key=lambda it: (it, not is_negative(it)))


def compute(form: Form, kind: str, rounding: int, values: list[float]) -> float:
    match form.name, values:
        case "abs", [a]:
            return abs(a)
        case "neg", [a]:
            return -a
        case "copysign", [a, b]:
            return math.copysign(b, a)
        case "min" | "max", [a, b]:
            return extreme(form, a, b)
        case "rcp", [a]:
            return float(context(kind, rounding).div(gmpy2.mpfr(1), a))
        # MPFR drops the sign here, where IEEE 754 and the manual keep it.
        case "rsqrt", [0]:
            return math.copysign(math.inf, values[0])
        case "div", [a, b] if form.has("approx") and abs(b) > 2.0**126:
            return a * math.copysign(0, b)
    return float(getattr(context(kind, rounding), FUNCTIONS[form.name])(*map(gmpy2.mpfr, values)))


def arithmetic(form: Form, operands: list[int]) -> Expected:
    kind = element_kind(form.last)
    is_approximate = form.has("approx") or form.has("full")
    if is_approximate and form.has("ftz") and kind == "f64":
        kind = "upper"
        if not math.isnan(elements("f64", operands[0])[0]):
            operands = [operands[0] >> 32 << 32]
    # An approximation may be either neighbour of the exact result.
    roundings = [gmpy2.RoundDown, gmpy2.RoundUp] if is_approximate else [rounding_of(form)]
    allowed = []
    for values in zip(*(inputs(form, form.last, bits) for bits in operands), strict=False):
        results = [limited(form, kind, compute(form, kind, it, list(values))) for it in roundings]
        # rewarp rounds the root, and then its reciprocal.
        if form.text == "rsqrt.approx.f64" and 0 < results[0] < math.inf:
            results += [math.nextafter(results[0], 0), math.nextafter(results[1], math.inf)]
        allowed.append([flush(kind, it) for it in results] if form.has("ftz") else results)
    return Numbers(form.last, allowed)


def narrow(form: Form, kind: str, value: float) -> float:
    """`value` may be an integer of 64 bits."""
    exact = gmpy2.mpfr(value, 64)
    if form.has("rna"):
        with_half = context(kind, gmpy2.RoundToZero, 1).mul(exact, 1)
        rounded = context(kind, gmpy2.RoundAwayZero).mul(with_half, 1)
    else:
        rounded = context(kind, rounding_of(form)).mul(exact, 1)
    result = limited(form, kind, float(rounded))
    return flush(kind, result) if form.has("ftz") and kind == "f32" else result


def convert(form: Form, operands: list[int]) -> Expected:
    """Between any two types of which at least one is floating-point. Only an `f32` is ever flushed."""
    kind = element_kind(form.first)
    if not is_float(form.last):
        return Numbers(form.first, [[narrow(form, kind, number(form.last, operands[0]))]])
    values = [value for bits in reversed(operands) for value in elements(form.last, bits)]
    if form.has("ftz") and form.last == "f32":
        values = [flush("f32", it) for it in values]
    for whole in (TO_INTEGER[it] for it in form.modifiers if it in TO_INTEGER):
        values = [math.copysign(whole(it), it) if math.isfinite(it) else it for it in values]
    if is_float(form.first):
        return Numbers(form.first, [[narrow(form, kind, it)] for it in values])
    if math.isnan(values[0]):
        is_wide = form.last == "f64" or size(form.first) == 64
        return number(form.first, 1 << size(form.first) - 1) if is_wide else 0
    return clamp(form.first, int(max(-1e30, min(values[0], 1e30))))


def holds(relation: str, a: float, b: float) -> bool:
    if math.isnan(a) or math.isnan(b):
        return relation == "nan" or relation.endswith("u")
    if relation in ("num", "nan"):
        return relation == "num"
    return bool(RELATIONS[relation[:2]](a, b))


def compare(form: Form, operands: list[int]) -> Expected:
    """`set` and `setp`, of integers too."""
    a, b = (
        inputs(form, form.last, it) if is_float(form.last) else [number(form.last, it)] for it in operands[:2]
    )
    truths = [holds(form.modifiers[0], *pair) for pair in zip(a, b, strict=False)]
    for logic in (it for it in ("and", "or", "xor") if form.has(it)):
        truths = [getattr(operator, f"__{logic}__")(it, bool(operands[2])) for it in truths]
    if form.name == "setp":
        return int(truths[0])
    if is_float(form.first):
        return Numbers(form.first, [[float(it)] for it in truths])
    bits = 32 // len(truths)
    return sum(((1 << bits) - 1) << bits * index for index, truth in enumerate(truths) if truth)


def classify(form: Form, bits: int) -> Expected:
    [value] = elements(form.last, bits)
    is_subnormal = math.isfinite(value) and flush(form.last, value) != value
    return {
        "finite": math.isfinite(value),
        "infinite": math.isinf(value),
        "number": not math.isnan(value),
        "notanumber": math.isnan(value),
        # The manual counts zeros as normal.
        "normal": math.isfinite(value) and not is_subnormal,
        "subnormal": is_subnormal,
    }[form.modifiers[0]]


def atomic_sum(form: Form, old: int, value: int) -> Expected:
    """In global memory, a sum of `f32` flushes."""
    return arithmetic(Form("add.ftz.f32" if form.last == "f32" else f"add.{form.last}"), [old, value])
