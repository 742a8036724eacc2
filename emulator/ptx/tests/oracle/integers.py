"""Integer forms, as the PTX manual defines them, in Python's unbounded integers. The caller cuts a result to its register."""

from form import Expected, Form, clamp, number, size

# For each mode of `prmt`, and each value of the selector's low bits: the source of bytes 3, 2, 1 and 0.
PERMUTATIONS = {
    "f4e": ["3210", "4321", "5432", "6543"],
    "b4e": ["5670", "6701", "7012", "0123"],
    "rc8": ["0000", "1111", "2222", "3333"],
    "ecl": ["3210", "3211", "3222", "3333"],
    "ecr": ["0000", "1110", "2210", "3210"],
    "rc16": ["1010", "3232", "1010", "3232"],
}


def bit(value: int, index: int) -> int:
    return value >> index & 1


def join(parts: list[int], bits: int = 1) -> int:
    """The first part is the lowest."""
    return sum(part % (1 << bits) << bits * index for index, part in enumerate(parts))


def product(form: Form, operands: list[int]) -> int:
    kind = form.last
    is_short = form.name.endswith("24")
    a, b = (number(kind[0] + "24" if is_short else kind, it) for it in operands[:2])
    if form.has("wide"):
        return a * b + sum(operands[2:])
    shift = (16 if is_short else size(kind)) if form.has("hi") else 0
    total = number(kind, a * b >> shift) + sum(number(kind, it) for it in operands[2:])
    return clamp(kind, total) if form.has("sat") else total


def arithmetic(form: Form, values: list[int]) -> int | None:
    match form.name, values:
        case "add" | "sub", [a, b]:
            total = a + b if form.name == "add" else a - b
            return clamp(form.last, total) if form.has("sat") else total
        case "min" | "max", [a, b]:
            chosen = min(a, b) if form.name == "min" else max(a, b)
            return max(chosen, 0) if form.has("relu") else chosen
        case "div" | "rem", [a, b]:
            if b == 0:
                return None
            quotient = abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)
            return quotient if form.name == "div" else a - quotient * b
        case "sad", [a, b, c]:
            return c + abs(a - b)
        case "abs", [a]:
            return abs(a)
        case "neg", [a]:
            return -a
    raise NotImplementedError(form.text)


def dot(form: Form, a: int, b: int, c: int) -> int:
    count = 4 if form.name == "dp4a" else 2
    bits = 32 // count
    skipped = 2 if form.has("hi") else 0
    left = [number(f"{form.first[0]}{bits}", a >> bits * index) for index in range(count)]
    right = [number(f"{form.last[0]}8", b >> 8 * (skipped + index)) for index in range(count)]
    return c + sum(x * y for x, y in zip(left, right, strict=False))


def permute(form: Form, a: int, b: int, selector: int) -> int:
    source = (b << 32 | a).to_bytes(8, "little")
    if form.modifiers:
        return join([source[int(it)] for it in reversed(PERMUTATIONS[form.modifiers[0]][selector % 4])], 8)
    choices = [selector >> 4 * index & 15 for index in range(4)]
    return join([-bit(source[it - 8], 7) if it >= 8 else source[it] for it in choices], 8)


def extract(form: Form, a: int, start: int, length: int) -> int:
    top = size(form.last) - 1
    sign = bit(a, min(start + length - 1, top)) if form.last.startswith("s") and length else 0
    return join([bit(a, start + it) if it < length and start + it <= top else sign for it in range(top + 1)])


def find_set(mask: int, base: int, offset: int) -> int:
    places = range(base, 32) if offset > 0 else range(base, -1, -1)
    found = [it for it in places if bit(mask, it)]
    return found[abs(offset) - 1] if len(found) >= abs(offset) else -1


def counted(form: Form, count: int) -> int:
    return min(count, 32) if form.has("clamp") else count % 32


def bitwise(form: Form, operands: list[int]) -> int:
    bits = 1 if form.last == "pred" else size(form.last)
    match form.name, operands:
        case "and", [a, b]:
            return a & b
        case "or", [a, b]:
            return a | b
        case "xor", [a, b]:
            return a ^ b
        case "not", [a]:
            return ~a
        case "cnot", [a]:
            return a == 0
        case "lop3", [a, b, c, table]:
            return join([bit(table, 4 * bit(a, it) + 2 * bit(b, it) + bit(c, it)) for it in range(32)])
        case "popc", [a]:
            return a.bit_count()
        case "clz", [a]:
            return bits - a.bit_length()
        case "brev", [a]:
            return int(f"{a:0{bits}b}"[::-1], 2)
        case "bfind", [a]:
            found = (~a % (1 << bits) if number(form.last, a) < 0 else a).bit_length() - 1
            return bits - 1 - found if form.has("shiftamt") and found >= 0 else found
        case "bfe", [a, start, length]:
            return extract(form, a, start, length)
        case "bfi", [a, b, start, length]:
            return join(
                [bit(a, it - start) if start <= it < start + length else bit(b, it) for it in range(bits)]
            )
        case "fns", [mask, base, offset]:
            return find_set(mask, base, offset)
        case "szext", [a, count]:
            return number(f"{form.last[0]}{counted(form, count)}", a) if counted(form, count) else 0
        case "bmsk", [start, count]:
            return (1 << counted(form, count)) - 1 << counted(form, start)
        case "shl", [a, count]:
            return a << min(count, bits)
        case "shr", [a, count]:
            return number(form.last, a) >> count
        case "shf", [a, b, count]:
            both = b << 32 | a
            return both << counted(form, count) >> 32 if form.has("l") else both >> counted(form, count)
        case "prmt", [a, b, selector]:
            return permute(form, a, b, selector)
        case "selp", [a, b, condition]:
            return a if condition else b
    raise NotImplementedError(form.text)


def convert(form: Form, operands: list[int]) -> int:
    if form.has("pack"):
        a, b = (clamp(form.first, number("s32", it)) for it in operands[:2])
        return join([b, a], size(form.first)) | sum(operands[2:]) << 2 * size(form.first)
    value = number(form.last, operands[0])
    return clamp(form.first, value) if form.has("sat") else number(form.first, value)


def update(form: Form, old: int, operands: list[int]) -> Expected:
    """What an atomic instruction leaves in memory."""
    match form.modifiers[1], operands:
        case "exch", [a]:
            return a
        case "cas", [a, b]:
            return b if old == a else old
        case "inc", [a]:
            return 0 if old >= a else old + 1
        case "dec", [a]:
            return a if old == 0 or old > a else old - 1
    return compute(Form(f"{form.modifiers[1]}.{form.last}"), [old, *operands])


def compute(form: Form, operands: list[int]) -> int | None:
    if form.name in ("mul", "mad", "mul24", "mad24"):
        return product(form, operands)
    if form.name in ("dp4a", "dp2a"):
        return dot(form, *operands)
    if form.name == "cvt":
        return convert(form, operands)
    if form.name not in ("add", "sub", "min", "max", "div", "rem", "sad", "abs", "neg"):
        return bitwise(form, operands)
    if form.last.endswith("x2"):
        halves = [arithmetic(form, [number(form.last, it >> shift) for it in operands]) for shift in (0, 16)]
        return join([it or 0 for it in halves], 16)
    return arithmetic(form, [number(form.last, it) for it in operands])
