"""Compares cuBLAS and cuBLASLt with numpy. What a routine must not read is NaN."""

from itertools import product

import numpy as np
from device import DATA_TYPES, TYPES, Device, call, create, expect, operate, pointers, random, status

LOWER, UPPER = 0, 1
LEFT, RIGHT = 0, 1
COMPUTE_32F, COMPUTE_32I = 68, 72
INVALID_VALUE, NOT_SUPPORTED = 7, 15
N = 4

handle = create("cublasCreate")


def blas(name, *arguments):
    call(f"cublas{name}", handle, *arguments)


def padded(matrix):
    """With a leading dimension that is one more."""
    return Device(np.vstack([matrix, np.full_like(matrix[:1], np.nan)]))


def half_mask(fill, width=N):
    offsets = np.subtract.outer(np.arange(N), np.arange(N)) * (1 if fill == LOWER else -1)
    return (offsets >= 0) & (offsets <= width)


def storages(matrix, fill):
    """The letter of each way to store half of a matrix, the part that it keeps, and the arguments for it."""
    yield "", half_mask(fill), (N, Device(np.where(half_mask(fill), matrix, np.nan)), N)
    yield "p", half_mask(fill), (N, Device(matrix.T[half_mask(fill).T]))
    diagonals = np.full((2, N), np.nan, matrix.dtype)
    for row, column in zip(*np.nonzero(half_mask(fill, 1)), strict=True):
        diagonals[row - column + fill, column] = matrix[row, column]
    yield "b", half_mask(fill, 1), (N, 1, Device(diagonals), 2)


def level_1(letter, dtype):
    is_complex = letter in "CZ"
    x, y, alpha = random(dtype, 5), random(dtype, 10), random(dtype)
    real = x.real.dtype
    twice = {"C": "Sc", "Z": "Dz"}.get(letter, letter)
    magnitudes = abs(x.real) + abs(x.imag)
    for name, result_type, expected in [
        (f"{twice}nrm2", real, np.linalg.norm(x)),
        (f"{twice}asum", real, magnitudes.sum()),
        (f"I{letter.lower()}amax", np.int32, magnitudes.argmax() + 1),
        (f"I{letter.lower()}amin_v2_64", np.int64, magnitudes.argmin() + 1),
    ]:
        result = np.full((), -1, result_type)
        blas(name, 5, Device(x), 1, result)
        expect(result, expected)
    for name, left in [("dotu", x), ("dotc", x.conj())] if is_complex else [("dot", x)]:
        result = Device(alpha)
        blas("SetPointerMode", 1)
        blas(letter + name, 5, Device(x), -1, Device(y), 2, result)
        blas("SetPointerMode", 0)
        expect(result, left[::-1] @ y[::2])

    first, second = Device(x), Device(y[:5])
    blas(f"{letter}axpy", 5, alpha, first, 1, second, 1)
    blas(f"{letter}scal", 5, alpha, first, 1)
    blas(f"{letter}swap", 5, first, 1, second, -1)
    expect(first, (alpha * x + y[:5])[::-1])
    expect(second, alpha * x[::-1])

    first, second = Device(x), Device(y[:5])
    a, b, cosine, sine = np.array(x[0]), np.array(y[0]), np.zeros((), real), np.zeros((), dtype)
    blas(f"{letter}rotg", a, b, cosine, sine)
    blas(f"{letter}rot", 5, first, 1, second, 1, cosine, sine)
    expect(np.array([first.get()[0], second.get()[0]]), [a, 0])
    expect(first, cosine * x + sine * y[:5])


def level_2(letter, dtype):
    is_complex = letter in "CZ"
    a = random(dtype, N, N) + 3 * np.eye(N, dtype=dtype)
    x, y, alpha, beta = random(dtype, N), random(dtype, N), random(dtype), random(dtype)
    for operation in range(3):
        wide = operate(a[:3], operation)
        result = Device(y[: len(wide)])
        blas(f"{letter}gemv", operation, 3, N, alpha, padded(a[:3]), 4, Device(x), 1, beta, result, 1)
        expect(result, alpha * wide @ x[: wide.shape[1]] + beta * y[: len(wide)])
    result = Device(a)
    blas(letter + ("gerc" if is_complex else "ger"), N, N, alpha, Device(x), 1, Device(y), 1, result, N)
    expect(result, a + alpha * np.outer(x, y.conj()))

    for fill in [LOWER, UPPER]:
        for form, mask, stored in storages(a, fill):
            half = np.where(mask, a, 0)
            for operation, is_unit in product(range(3), range(2)):
                matrix = operate(half - is_unit * np.diag(np.diag(half) - 1), operation)
                result = Device(x)
                blas(f"{letter}t{form or 'r'}mv", fill, operation, is_unit, *stored, result, 1)
                expect(result, matrix @ x)
                blas(f"{letter}t{form or 'r'}sv", fill, operation, is_unit, *stored, result, 1)
                expect(result, x)
            whole = half + half.conj().T - np.diag(np.diag(half).real)
            name = letter + (f"h{form or 'e'}" if is_complex else f"s{form or 'y'}")
            sizes = 2 if form == "b" else 1
            result = Device(y)
            blas(f"{name}mv", fill, *stored[:sizes], alpha, *stored[sizes:], Device(x), 1, beta, result, 1)
            expect(result, alpha * whole @ x + beta * y)
            if form == "b":
                expected = Device(y)
                blas(f"{letter}gbmv", 0, N, N, 1 - fill, fill, alpha, *stored[2:], Device(x), 1, beta, expected, 1)
                expect(expected, alpha * half @ x + beta * y)
                continue
            blas(f"{name}r2", fill, N, alpha, Device(x), 1, Device(y), 1, *stored[1:])
            update = alpha * np.outer(x, y.conj())
            found = stored[1].get()
            expect(found if form else found.T[mask.T], (whole + update + update.conj().T).T[mask.T])


def level_3(letter, dtype):
    is_complex = letter in "CZ"
    a, b, c = random(dtype, 3, 5), random(dtype, 5, N), random(dtype, 3, N)
    alpha, beta = random(dtype), random(dtype)
    for first, second in product(range(3), range(3)):
        left, right = operate(a, first), operate(b, second)
        result = Device(c)
        operands = padded(left), len(left) + 1, padded(right), len(right) + 1
        blas(f"{letter}gemm", first, second, 3, N, 5, alpha, *operands, beta, result, 3)
        expect(result, alpha * a @ b + beta * c)
    result = Device(np.full_like(c, np.nan))
    blas(f"{letter}geam", 2, 0, 3, N, alpha, Device(c.conj().T), N, beta, Device(c), 3, result, 3)
    expect(result, (alpha + beta) * c)
    blas(f"{letter}dgmm", RIGHT, 3, N, Device(c), 3, Device(b), 5, result, 3)
    expect(result, c * b[0])

    square = random(dtype, N, N) + 3 * np.eye(N, dtype=dtype)
    for side, fill in product([LEFT, RIGHT], [LOWER, UPPER]):
        mask = half_mask(fill)
        half, stored = np.where(mask, square, 0), Device(np.where(mask, square, np.nan))
        other = c.T if side == LEFT else c
        rows, columns = other.shape

        def times(matrix, side=side, other=other):
            return matrix @ other if side == LEFT else other @ matrix

        for operation in range(3):
            shape = side, fill, operation, 0, rows, columns, alpha, stored, N
            result = Device(other)
            blas(f"{letter}trmm", *shape, Device(other), rows, result, rows)
            expect(result, alpha * times(operate(half, operation)))
            blas(f"{letter}trsm", *shape, result, rows)
            expect(result, alpha * alpha * other)
        for name, mirror in [("sy", 1), ("he", 2)][: 1 + is_complex]:
            diagonal = np.diag(square) if name == "sy" else np.diag(square).real
            whole = half + operate(half, mirror) - np.diag(diagonal)
            result = Device(other)
            blas(f"{letter}{name}mm", side, fill, rows, columns, alpha, stored, N, Device(other), rows, beta, result, rows)
            expect(result, alpha * times(whole) + beta * other)
            factor = beta if name == "sy" else np.array(beta.real)
            tall, operation = random(dtype, N, 3), side * mirror
            given = Device(operate(tall, operation)), [N, 3][side]
            result = Device(square)
            blas(f"{letter}{name}rk", fill, operation, N, 3, factor, *given, factor, result, N)
            expect(result, np.where(mask, factor * (tall @ operate(tall, mirror) + whole), square))
            result = Device(square)
            blas(f"{letter}{name}r2k", fill, operation, N, 3, alpha, *given, Device(operate(c.T, operation)), given[1], factor, result, N)
            update = alpha * tall @ operate(c.T, mirror)
            expect(result, np.where(mask, update + operate(update, mirror) + factor * whole, square))


def batches(letter, dtype):
    a, b = random(dtype, N, N, 2), random(dtype, N, 3, 2)
    one, zero = np.ones((), dtype), np.zeros((), dtype)
    result = Device(np.full_like(b, np.nan))
    blas(f"{letter}gemmStridedBatched", 0, 0, N, 3, N, one, Device(a), N, N * N, Device(b), N, 0, zero, result, N, N * 3, 2)
    expect(result, np.einsum("ikb,kj->ijb", a, b[..., 0]))

    lefts, rights, inverses = ([Device(it[..., index]) for index in range(2)] for it in (a, b, a))
    pivots, statuses, info = Device(np.zeros(2 * N, np.int32)), Device(np.ones(2, np.int32)), np.ones((), np.int32)
    blas(f"{letter}getrfBatched", N, pointers(lefts), N, pivots, statuses, 2)
    blas(f"{letter}getrsBatched", 2, N, 3, pointers(lefts), N, pivots, pointers(rights), N, info, 2)
    blas(f"{letter}getriBatched", N, pointers(lefts), N, pivots, pointers(inverses), N, statuses, 2)
    expect(np.append(statuses.get(), info), 0)
    expect(a[..., 1].conj().T @ rights[1].get(), b[..., 1])
    expect(inverses[1].get() @ a[..., 1], np.eye(N))

    result = Device(a[..., 0])
    blas(f"{letter}gelsBatched", 0, N, 3, N, pointers([Device(b[..., 0])]), N, pointers([result]), N, info, statuses, 1)
    expect(result.get()[:3], np.linalg.lstsq(b[..., 0], a[..., 0])[0])


def mixed_types():
    a, b = (random(np.float32, 2, 8, 8) * 40).clip(-127, 127)
    for dtype, result_type, compute, scale in [
        (np.float16, np.float32, COMPUTE_32F, np.float32),
        (np.float16, np.float16, COMPUTE_32F, np.float32),
        (np.int8, np.int32, COMPUTE_32I, np.int32),
    ]:
        left, right, result = a.astype(dtype), b.astype(dtype), Device(np.zeros((8, 8), result_type))
        operands = [it for array in (left, right) for it in (Device(array), DATA_TYPES[array.dtype.name], 8)]
        output = result, DATA_TYPES[result.host.dtype.name], 8
        blas("GemmEx", 0, 0, 8, 8, 8, np.ones((), scale), *operands, np.zeros((), scale), *output, compute, -1)
        expect(result, left.astype(float) @ right.astype(float))
    one = np.ones((), np.float32)
    assert status("cublasGemmEx", handle, 0, 0, 8, 8, 8, one, *operands, one, result, 1, 8, COMPUTE_32F, -1) == NOT_SUPPORTED
    assert status("cublasSgemm", handle, 0, 0, 8, 8, 8, one, result, 7, result, 8, one, result, 8) == INVALID_VALUE


def light(a, b, attributes, types=(0, 0), is_row_major=False):
    """Returns cublasLtMatmul's `a b`, with attributes by their numbers."""
    operation = create("cublasLtMatmulDescCreate", COMPUTE_32F, 0)
    for number, value in attributes.items():
        value = np.array(value.address if isinstance(value, Device) else value)
        call("cublasLtMatmulDescSetAttribute", operation, number, value, value.nbytes)
    operands = []
    for array, kind in zip([a, b, np.zeros((len(a), b.shape[1]), np.float32)], [*types, 0], strict=True):
        layout = create("cublasLtMatrixLayoutCreate", kind, *array.shape, array.shape[is_row_major])
        call("cublasLtMatrixLayoutSetAttribute", layout, 1, np.array(is_row_major, np.int32), 4)
        operands.append((Device(array.T if is_row_major else array), layout))
    factors = np.ones((), np.float32), np.zeros((), np.float32)
    call("cublasLtMatmul", handle, operation, factors[0], *operands[0], *operands[1], factors[1], *operands[2] * 2, 0, 0, 0, 0)
    return operate(operands[2][0].get(), is_row_major)


def epilogues():
    epilogue, bias_pointer, aux_pointer, aux_leading, a_scale, maximum = 7, 8, 11, 12, 17, 21
    a, b, bias = random(np.float32, 8, 3), random(np.float32, 3, 5), random(np.float32, 8)
    biased = (a @ b).astype(float) + bias[:, None]

    def gelu(x):
        return x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))

    expect(light(a, b, {}, is_row_major=True), a @ b)
    slopes = {False: biased > 0, True: (gelu(biased + 1e-6) - gelu(biased - 1e-6)) / 2e-6}
    for forward, backward, is_gelu in [(134, 152, False), (164, 208, True)]:
        sums = Device(bias)
        shared = {bias_pointer: sums, aux_pointer: Device(np.zeros((128, 5), np.float32)), aux_leading: 128}
        expect(light(a, b, {epilogue: np.int32(forward), **shared}), gelu(biased) if is_gelu else biased.clip(0))
        expect(light(a, b, {epilogue: np.int32(backward), **shared}), a @ b * slopes[is_gelu])
        expect(sums, (a @ b * slopes[is_gelu]).sum(1))

    # E4M3 and E5M2.
    left, right = np.array([[0x38, 0xC2], [0x01, 0x7E]], np.uint8), np.array([[0x3C], [0x41]], np.uint8)
    largest = Device(np.float32(0))
    expected = np.array([[1, -2.5], [2**-9, 448]]) @ [[1], [2.5]] / 2
    expect(light(left, right, {a_scale: Device(np.float32(0.5)), maximum: largest}, types=(28, 29)), expected)
    expect(largest, expected.max())


for letter, dtype in TYPES.items():
    for level in [level_1, level_2, level_3, batches]:
        level(letter, dtype)
mixed_types()
epilogues()
print("ok")
