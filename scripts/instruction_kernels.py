#!/usr/bin/env python3
"""Prints a PTX module with one kernel for each form of each arithmetic, warp and atomic instruction.

usage: instruction_kernels.py PTXAS ARCHITECTURE

The forms are all combinations of modifiers that ptxas accepts. Each kernel is named after its form, runs in
one block of 256 threads on seeded operands, and stores 16 bytes for each thread at its only argument.
"""

import itertools
import random
import re
import struct
import subprocess
import sys
import tempfile
from collections.abc import Iterator

THREADS = 256
INTS = "{u16,u32,u64,s16,s32,s64}"
WIDE = "{u32,u64,s32,s64}"
BITS = "{b16,b32,b64}"
FLOATS = "{f16,f16x2,bf16,bf16x2,f32,f64}"
ANY = "{u8,s8,u16,s16,u32,s32,u64,s64,f16,bf16,f32,f64}"
ROUND = "{,rn,rz,rm,rp}"
ORDERS = "{eq,ne,lt,le,gt,ge,lo,ls,hi,hs,equ,neu,ltu,leu,gtu,geu,num,nan}"

# A pattern, then its operands: T is the last type in the form, D the first, W twice as wide as T, and A an address.
FORMS = f"""
{{add,sub}}.{{,sat,cc}}.{INTS} T T T
{{min,max,div,rem}}.{{,relu}}.{{u16,u32,u64,s16,s32,s64,u16x2,s16x2}} T T T
{{mul,mul24}}.{{hi,lo}}.{INTS} T T T
{{mad,mad24}}.{{hi,lo}}.{{,sat}}.{INTS} T T T T
mul.wide.{{u16,u32,s16,s32}} W T T
mad.wide.{{u16,u32,s16,s32}} W T T W
sad.{INTS} T T T T
{{abs,neg}}.{{s16,s32,s64}} T T
{{popc,clz}}.{{b32,b64}} u32 T
bfind.{{,shiftamt}}.{WIDE} u32 T
{{brev,not,cnot}}.{BITS} T T
bfe.{WIDE} T T u8 u8
bfi.{{b32,b64}} T T T u8 u8
{{szext,bmsk}}.{{clamp,wrap}}.{{u32,s32,b32}} T T u32
fns.b32 T T 7 -2
dp4a.{{u32,s32}}.{{u32,s32}} T T T T
dp2a.{{lo,hi}}.{{u32,s32}}.{{u32,s32}} T T T T
{{and,or,xor}}.{{b16,b32,b64,pred}} T T T
lop3.b32 T T T T 0xca
shl.{BITS} T T u32
shr.{{b32,u16,u32,u64,s16,s32,s64}} T T u32
shf.{{l,r}}.{{clamp,wrap}}.b32 T T T T
prmt.b32.{{,f4e,b4e,rc8,ecl,ecr,rc16}} T T T T
{{add,sub,mul}}.{ROUND}.{{,ftz}}.{{,sat}}.{FLOATS} T T T
fma.{ROUND}.{{,ftz}}.{{,sat,relu}}.{FLOATS} T T T T
div.{{approx,full,rn,rz,rm,rp}}.{{,ftz}}.{{f32,f64}} T T T
{{rcp,sqrt,rsqrt}}.{{approx,rn,rz,rm,rp}}.{{,ftz}}.{{f32,f64}} T T
{{sin,cos,lg2,ex2,tanh}}.approx.{{,ftz}}.{FLOATS} T T
{{abs,neg}}.{{,ftz}}.{FLOATS} T T
{{min,max}}.{{,ftz}}.{{,NaN}}.{{,xorsign.abs}}.{FLOATS} T T T
copysign.{{f32,f64}} T T T
testp.{{finite,infinite,number,notanumber,normal,subnormal}}.{{f32,f64}} pred T
setp.{ORDERS}.{{,ftz}}.{{u16,u32,s32,s64,f16,bf16,f32,f64}} pred T T
setp.lt.{{and,or,xor}}.{{s32,f32}} pred T T pred
set.{{eq,lt,geu,nan}}.{{,ftz}}.{{u32,s32,f16,f16x2,bf16,bf16x2,f32}}.{{s32,f16,f16x2,bf16,bf16x2,f32,f64}} D T T
selp.{BITS} T T T pred
slct.{{,ftz}}.{{b32,b64}}.{{s32,f32}} D D D T
cvt.{{,rn,rz,rm,rp,rni,rzi,rmi,rpi}}.{{,ftz}}.{{,sat}}.{ANY}.{ANY} D T
cvt.{{rn,rz,rna}}.{{,relu}}.{{,satfinite}}.tf32.f32 D T
cvt.{{rn,rz}}.{{relu,satfinite,relu.satfinite}}.{{f16,bf16}}.f32 D T
cvt.{{rn,rz}}.{{,relu}}.{{,satfinite}}.{{f16x2,bf16x2,e4m3x2,e5m2x2}}.f32 D T T
cvt.rn.{{,relu}}.{{,satfinite}}.{{f16x2,e4m3x2,e5m2x2}}.{{f16x2,e4m3x2,e5m2x2}} D T
cvt.pack.sat.{{u16,s16}}.s32 b32 T T
cvt.pack.sat.{{u2,s2,u4,s4,u8,s8}}.s32.b32 T T T T
shfl.sync.{{up,down,bfly,idx}}.b32 T T T 0x181f -1
vote.sync.{{all,any,uni}}.pred T T -1
vote.sync.ballot.b32 T pred -1
match.{{any,all}}.sync.{{b32,b64}} b32 T -1
redux.sync.{{add,min,max,and,or,xor}}.{{u32,s32,b32}} T T -1
movmatrix.sync.aligned.m8n8.trans.b16 b32 b32
atom.global.{{add,add.noftz,min,max,inc,dec,and,or,xor,exch}}.{{u32,s32,u64,s64,b32,b64,f16,f16x2,bf16,bf16x2,f32,f64}} T A T
atom.global.cas.{BITS} T A T T
"""

# The exponent and fraction bits of each type of floating point.
SHAPES = {"f16": (5, 10), "bf16": (8, 7), "f32": (8, 23), "f64": (11, 52), "e4m3": (4, 3), "e5m2": (5, 2)}
TYPE = re.compile(r"pred|[usb]\d+(x2)?|t?f32|b?f16(x2)?|f64|e\dm\dx2")
SAMPLED = ["u8", "b16", "b32", "b64", "f16", "bf16", "f32", "f64", "f16x2", "bf16x2"]


def width(kind: str) -> int:
    if kind == "pred" or kind.startswith("e"):
        return 1 if kind == "pred" else 16
    return 32 if kind.endswith("x2") else max(16, int(re.sub(r"\D", "", kind)))


def sample(kind: str, rng: random.Random) -> int:
    """Random bits, with many edge values."""
    if kind.endswith("x2"):
        return sample(kind[:-2], rng) << 16 | sample(kind[:-2], rng)
    if kind in SHAPES:
        exponent, fraction = SHAPES[kind]
        top, one = (1 << exponent) - 1, (1 << exponent - 1) - 1
        power = rng.choice([0, 1, top, top - 1, rng.randrange(top), *[one + rng.randrange(-4, 14)] * 6])
        digits = rng.choice(
            [0, 1 << rng.randrange(fraction), (1 << fraction) - 1, *[rng.getrandbits(fraction)] * 3]
        )
        return (rng.getrandbits(1) << exponent | power) << fraction | digits
    bits = int(kind[1:])
    power, small = 1 << rng.randrange(bits), rng.randrange(70)
    return rng.choice([small % 3, small, -small, power, power - 1, *[rng.getrandbits(bits)] * 3]) % (
        1 << bits
    )


def expand(pattern: str) -> Iterator[str]:
    choices = [part.split(",") for part in re.split(r"[{}]", pattern)]
    for parts in itertools.product(*choices):
        yield re.sub(r"\.+", ".", "".join(parts)).rstrip(".")


def forms() -> dict[str, list[str]]:
    """Each form, with its operands."""
    rows = (line.split() for line in FORMS.strip().splitlines())
    return {form: operands for pattern, *operands in rows for form in expand(pattern)}


def samples() -> list[int]:
    rng = random.Random(1)
    return [sample(kind, rng) for kind in SAMPLED for _ in range(2 * THREADS)]


def kind_of(form: str, operand: str) -> str:
    types = [part for part in form.split(".") if TYPE.fullmatch(part)]
    return {"T": types[-1], "D": types[0], "W": f"b{2 * width(types[-1])}"}.get(operand, operand)


def kernel_name(form: str) -> str:
    return form.replace(".", "_")


def operand_values(form: str, operands: list[str], words: list[int]) -> list[list[int]]:
    """The bits of the sources in each thread of the form's kernel. For an address, they are those in memory."""

    def column(kind: str, index: int) -> list[int]:
        return [word % (1 << width(kind)) for word in words[first_sample(kind, index) :][:THREADS]]

    columns = []
    for index, operand in enumerate(operands[1:], 1):
        kind = kind_of(form, operand)
        if operand == "A":
            columns.append(column(kind_of(form, "T"), 0))
        elif kind == "pred":
            columns.append([int(word < 70 or word >= 1 << 31) for word in column("b32", index)])
        elif TYPE.fullmatch(kind):
            columns.append(column(kind, index))
        else:
            columns.append([int(operand, 0)] * THREADS)
    return [list(values) for values in zip(*columns, strict=False)]


def kernel(form: str, operands: list[str]) -> str:
    """The whole kernel is one line, so that a line number from ptxas names a form."""
    last = kind_of(form, "T")
    body, texts = "", []
    for index, operand in enumerate(operands):
        kind = kind_of(form, operand)
        if operand == "A":
            stored = f"b{width(last)}"
            body += f".reg .{stored} old; ld.global.{stored} old, [{source(last)}]; st.global.{stored} [out+8], old;"
            texts.append("[out+8]")
        elif TYPE.fullmatch(kind):
            body += declare(f"v{index}", kind, index, narrow=form.startswith("cvt"))
            texts.append(f"v{index}")
        else:
            texts.append(operand)
    bits = width(kind_of(form, operands[0]))
    store = "selp.b32 t, 1, 0, v0; st.global.b32 [out], t;" if bits == 1 else f"st.global.b{bits} [out], v0;"
    return (
        f".visible .entry {kernel_name(form)}(.param .u64 results) {{ .reg .b32 t; .reg .b64 out, from;"
        "mov.u32 t, %tid.x; ld.param.u64 out, [results]; mad.wide.u32 out, t, 16, out;"
        f"mov.u64 from, samples; mad.wide.u32 from, t, 8, from; {body} {form} {', '.join(texts)}; {store} ret; }}"
    )


def first_sample(kind: str, index: int) -> int:
    table = SAMPLED.index(kind if kind in SAMPLED else f"b{max(width(kind), 16)}")
    return 2 * THREADS * table + 37 * index


def source(kind: str, index: int = 0) -> str:
    return f"from+{8 * first_sample(kind, index)}"


def declare(name: str, kind: str, index: int, narrow: bool) -> str:
    if kind == "pred":
        return f".reg .pred {name}; ld.global.b32 t, [{source('b32', index)}]; setp.lt.s32 {name}, t, 70;"
    # Outside cvt, u8 stands for a position or a length, which lies in a 32-bit register.
    bits = 32 if kind == "u8" and not narrow else width(kind)
    return f".reg .b{bits} {name}; ld.global.b{bits} {name}, [{source(kind, index)}];"


def accepted(ptxas: str, architecture: str, header: list[str], kernels: list[str]) -> list[str]:
    """A last kernel that is always wrong keeps ptxas from compiling the rest."""
    with tempfile.NamedTemporaryFile("w", suffix=".ptx") as file:
        print("\n".join([*header, *kernels, kernel("add.rn.s32", ["T", "T", "T"])]), file=file, flush=True)
        command = [ptxas, f"-arch={architecture}", file.name, "-o", "/dev/null"]
        errors = subprocess.run(command, capture_output=True, text=True, check=False).stderr
    wrong = {int(line) - len(header) - 1 for line in re.findall(r"line (\d+); error", errors)}
    if len(kernels) not in wrong:
        sys.exit(f"ptxas did not read all forms:\n{errors[-2000:]}")
    return [text for index, text in enumerate(kernels) if index not in wrong]


def main() -> None:
    ptxas, architecture = sys.argv[1:]
    words = samples()
    data = ",".join(map(str, struct.pack(f"<{len(words)}Q", *words)))
    header = [".version 8.5", f".target {architecture}", ".address_size 64"]
    header.append(f".visible .global .align 8 .b8 samples[{8 * len(words)}] = {{{data}}};")
    kernels = [kernel(form, operands) for form, operands in forms().items()]
    print("\n".join([*header, *accepted(ptxas, architecture, header, kernels)]))


if __name__ == "__main__":
    main()
