"""A form of an instruction, and the meaning of its operands' bits."""

import math
import re
from dataclasses import dataclass

from instruction_kernels import SHAPES, TYPE


class Form:
    def __init__(self, text: str) -> None:
        self.text = text
        self.name, *parts = text.split(".")
        self.types = [part for part in parts if TYPE.fullmatch(part)]
        self.modifiers = [part for part in parts if part not in self.types]
        self.first = self.types[0]
        self.last = self.types[-1]

    def has(self, modifier: str) -> bool:
        return modifier in self.modifiers


@dataclass
class Numbers:
    """For each element of a result, from the lowest on, the numbers that it may be. A NaN stands for any NaN."""

    kind: str
    allowed: list[list[float]]

    def admit(self, bits: int) -> bool:
        found = elements(self.kind, bits)
        return all(
            any(same(it, value) for value in values) for it, values in zip(found, self.allowed, strict=False)
        )


# Bits, numbers, or nothing where the manual leaves the result open.
Expected = int | Numbers | None


def same(a: float, b: float) -> bool:
    if math.isnan(a) or math.isnan(b):
        return math.isnan(a) and math.isnan(b)
    return a == b and is_negative(a) == is_negative(b)


def is_negative(value: float) -> bool:
    return math.copysign(1, value) < 0


def element_kind(kind: str) -> str:
    return kind.removesuffix("x2")


def is_float(kind: str) -> bool:
    return element_kind(kind) in SHAPES or kind == "tf32"


def size(kind: str) -> int:
    """The bits of an integer type's element."""
    return int(re.findall(r"\d+", kind)[0])


def number(kind: str, bits: int) -> int:
    value = bits % (1 << size(kind))
    if kind.startswith("s") and value >> (size(kind) - 1):
        return value - (1 << size(kind))
    return value


def clamp(kind: str, value: int) -> int:
    if kind.startswith("s"):
        return max(-(1 << size(kind) - 1), min(value, (1 << size(kind) - 1) - 1))
    return max(0, min(value, (1 << size(kind)) - 1))


def decode(kind: str, bits: int) -> float:
    exponent_bits, fraction_bits = SHAPES[kind]
    fraction = bits % (1 << fraction_bits)
    exponent = (bits >> fraction_bits) % (1 << exponent_bits)
    sign = -1.0 if bits >> (exponent_bits + fraction_bits) & 1 else 1.0
    is_top = exponent == (1 << exponent_bits) - 1
    # This format has numbers in the place of infinities.
    if is_top and (kind != "e4m3" or fraction == 7):
        return math.copysign(math.nan if fraction else math.inf, sign)
    if exponent:
        fraction += 1 << fraction_bits
    bias = (1 << exponent_bits - 1) - 1
    return sign * math.ldexp(fraction, max(exponent, 1) - bias - fraction_bits)


def elements(kind: str, bits: int) -> list[float]:
    """Those of a floating-point operand, from the lowest on."""
    own = "f32" if kind == "tf32" else element_kind(kind)
    if kind.endswith("x2"):
        return [decode(own, bits), decode(own, bits >> 1 + sum(SHAPES[own]))]
    return [decode(own, bits)]
