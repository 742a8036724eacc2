"""Forms in which the lanes of a warp exchange values, as the PTX manual defines them. All lanes take part."""

import functools

import integers
from form import Form

NAMES = ("shfl", "vote", "match", "redux", "movmatrix")


def source_lane(form: Form, lane: int, named: int, limits: int) -> int:
    named %= 32
    segment = limits >> 8 & 31
    first = lane & segment
    last = first | limits & 31 & ~segment
    if form.has("up"):
        return lane - named if lane - named >= last else lane
    if form.has("down"):
        source = lane + named
    elif form.has("bfly"):
        source = lane ^ named
    else:
        source = first | named & ~segment
    return source if source <= last else lane


def compute(form: Form, warp: list[list[int]], lane: int) -> int | None:
    """`warp` has the operands of each lane."""
    values = [operands[0] for operands in warp]
    is_uniform = len(set(values)) == 1
    match form.name:
        case "shfl":
            return values[source_lane(form, lane, warp[lane][1], warp[lane][2])]
        case "vote":
            answers = {"all": all(values), "any": any(values), "uni": is_uniform}
            return answers.get(form.modifiers[1], integers.join(values))
        case "match" if form.has("all"):
            return -is_uniform
        case "match":
            return integers.join([it == values[lane] for it in values])
        case "redux":
            step = Form(f"{form.modifiers[1]}.{form.last}")
            return functools.reduce(lambda a, b: integers.compute(step, [a, b]) or 0, values)
    # A lane holds two elements of a row of the matrix, which is transposed.
    row, column = lane // 4, lane % 4 * 2
    return integers.join([values[4 * it + row // 2] >> 16 * (row % 2) for it in (column, column + 1)], 16)
