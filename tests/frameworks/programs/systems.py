"""Compares with numpy the functions of cuSOLVER and cuSPARSE that solve, reduce or prune, and give the host a number."""

import ctypes
from typing import Any

import numpy as np

from device import DATA_TYPES, TYPES, Device, call, create, expect, operate, random, status

ZERO_PIVOT = 9
ORDER = 6

dense_solver = create("cusolverDnCreate")
sparse_solver = create("cusolverSpCreate")
sparse = create("cusparseCreate")
info = Device(np.int32(-1))
workspace = Device(np.int32(0))
answer = np.zeros((), np.int32)


class Blocked:
    """A square matrix in the BSR format, with its blocks by rows and its indices counted from 1."""

    def __init__(self, matrix: Any, side: int = 1) -> None:
        self.order = len(matrix) // side
        self.blocks = matrix.reshape(self.order, side, self.order, side).swapaxes(1, 2).copy()
        self.pattern = self.blocks.any((2, 3))
        self.count = int(self.pattern.sum())
        self.properties = create("cusparseCreateMatDescr")
        call("cusparseSetMatIndexBase", self.properties, 1)
        self.values = Device(self.blocks[self.pattern].ravel())
        self.offsets = Device(np.cumsum([1, *self.pattern.sum(1)], dtype=np.int32))
        self.columns = Device(self.pattern.nonzero()[1].astype(np.int32) + 1)
        self.arguments = self.count, self.properties, self.values, self.offsets, self.columns

    def get(self) -> Any:
        self.blocks[self.pattern] = self.values.get().reshape(-1, *self.blocks.shape[2:])
        return self.blocks.swapaxes(1, 2).reshape(ORDER, ORDER)


def definite(dtype: Any) -> Any:
    """A Hermitian matrix whose exact factors have more entries than it has."""
    pattern = np.eye(ORDER, k=-1) + np.eye(ORDER, k=-4)
    half = random(dtype, ORDER, ORDER) * pattern
    return (half + half.conj().T + 9 * np.eye(ORDER)).astype(dtype)


def zero_pivot(method: str, state: int) -> int:
    returned = status(f"cusparseX{method}_zeroPivot", sparse, state, answer)
    assert returned == (ZERO_PIVOT if answer >= 0 else 0)
    return int(answer)


def real(letter: str, value: float) -> Any:
    return ctypes.c_float(value) if letter in "SC" else value


def incomplete_factors(letter: str, dtype: Any) -> None:
    matrix = definite(dtype)
    for method in ["csrilu02", "csric02", "bsrilu02", "bsric02"]:
        side = 2 if method.startswith("bsr") else 1
        a, state = Blocked(matrix, side), create(f"cusparseCreate{method.title()}Info")
        operands = (0, a.order, *a.arguments, side) if side > 1 else (a.order, *a.arguments)
        for step in ["_analysis", ""]:
            call(f"cusparse{letter}{method}{step}", sparse, *operands, state, 0, workspace)
            assert zero_pivot(method, state) == -1
        lower, upper = np.tril(a.get()), np.triu(a.get())
        if "ilu" in method:
            np.fill_diagonal(lower, 1)
        else:
            upper = lower.conj().T
        kept = np.kron(a.pattern, np.ones((side, side)))
        expect(((lower @ upper) * kept).astype(dtype), matrix)

    singular = np.eye(ORDER, dtype=dtype)
    singular[2:4, 2:4] = 1
    a, state = Blocked(singular), create("cusparseCreateCsrilu02Info")
    call(f"cusparse{letter}csrilu02", sparse, ORDER, *a.arguments, state, 0, workspace)
    other = create("cusparseCreateCsric02Info")
    call(f"cusparse{letter}csric02_analysis", sparse, ORDER, *a.arguments, other, 0, workspace)
    assert zero_pivot("csrilu02", state) == 4
    call("cusparseDestroyCsric02Info", other)
    call(f"cusparse{letter}csrilu02_numericBoost", sparse, state, 1, np.array(0.1), np.array(5, dtype))
    a = Blocked(singular)
    call(f"cusparse{letter}csrilu02", sparse, ORDER, *a.arguments, state, 0, workspace)
    assert zero_pivot("csrilu02", state) == -1 and a.get()[3, 3] == 5


def block_solves(letter: str, dtype: Any) -> None:
    matrix, b, alpha = definite(dtype), random(dtype, ORDER, 2), random(dtype)
    a = Blocked(matrix, 2)
    for is_upper, is_unit, operation in [(0, 0, 0), (1, 0, 2), (1, 1, 1)]:
        call("cusparseSetMatFillMode", a.properties, is_upper)
        call("cusparseSetMatDiagType", a.properties, is_unit)
        triangle = np.triu(matrix) if is_upper else np.tril(matrix)
        if is_unit:
            np.fill_diagonal(triangle, 1)
        expected = np.linalg.solve(operate(triangle, operation), alpha * b)
        operands = a.count, alpha, *a.arguments[1:], 2
        x, state = Device(b[:, 0]), create("cusparseCreateBsrsv2Info")
        vectors = Device(b[:, 0]), x
        call(
            f"cusparse{letter}bsrsv2_solve", sparse, 0, operation, 3, *operands, state, *vectors, 0, workspace
        )
        expect(x, expected[:, 0])
        x, state = Device(b.T), create("cusparseCreateBsrsm2Info")
        sizes, matrices = (0, operation, 1, 3, 2), (Device(b.T), 2, x, 2)
        call(f"cusparse{letter}bsrsm2_solve", sparse, *sizes, *operands, state, *matrices, 0, workspace)
        expect(x, expected.T)
        assert zero_pivot("bsrsm2", state) == -1

    matrix[2:4, 2:4] = 0
    a, state = Blocked(matrix, 2), create("cusparseCreateBsrsv2Info")
    call(f"cusparse{letter}bsrsv2_analysis", sparse, 0, 0, 3, *a.arguments, 2, state, 0, workspace)
    call("cusparseSetPointerMode", sparse, 1)
    position = Device(np.int32(0))
    assert status("cusparseXbsrsv2_zeroPivot", sparse, state, position) == ZERO_PIVOT
    expect(position, 2)
    call("cusparseSetPointerMode", sparse, 0)


def pruning(letter: str, dtype: Any) -> None:
    matrix = np.triu(definite(dtype), -1)
    a, counts = Blocked(matrix), Device(np.zeros(ORDER, np.int32))
    for direction in range(2):
        dense = Device(matrix), ORDER
        call(f"cusparse{letter}nnz", sparse, direction, ORDER, ORDER, a.properties, *dense, counts, answer)
        expect(counts, np.count_nonzero(matrix, axis=1 - direction))
        assert answer == a.count

    expected, tolerance = Blocked(matrix * (abs(matrix) > 1)), real(letter, 1.0)
    call(f"cusparse{letter}nnz_compress", sparse, ORDER, *a.arguments[1:4], counts, answer, tolerance)
    expect(counts, expected.pattern.sum(1))
    assert answer == expected.count < a.count
    wanted = expected.values, expected.columns, expected.offsets
    found = [Device(np.zeros_like(it.host)) for it in wanted]
    operands = a.properties, a.values, a.columns, a.offsets, a.count, counts
    call(f"cusparse{letter}csr2csr_compress", sparse, ORDER, ORDER, *operands, *found, tolerance)
    for one, other in zip(found, wanted, strict=True):
        expect(one, other.host)


def sparse_systems(letter: str, dtype: Any) -> None:
    def solve(method: str, matrix: Any) -> Any:
        x = Device(np.zeros_like(b))
        operands = *Blocked(matrix).arguments, Device(b), real(letter, 1e-5), 1, x
        call(f"cusolverSp{letter}csrlsv{method}", sparse_solver, ORDER, *operands, answer)
        return x

    matrix, b = definite(dtype), random(dtype, ORDER)
    expect(solve("chol", np.tril(matrix)), np.linalg.solve(matrix, b))
    assert answer == -1
    shuffled = matrix[[3, 0, 5, 1, 4, 2]]
    expect(solve("qr", shuffled), np.linalg.solve(shuffled, b))
    assert answer == -1
    matrix[:, 4] = 0
    for method in ["chol", "qr"]:
        solve(method, matrix)
        assert answer == 4


def dense_systems(letter: str, dtype: Any) -> None:
    matrix, b, x = random(dtype, 5, 3), random(dtype, 5, 2), Device(np.zeros((3, 2), dtype))
    name, rest = f"cusolverDn{letter}{letter}", (Device(b), 5, x, 3, 0, 0, answer, info)
    call(f"{name}gels", dense_solver, 5, 3, 2, Device(matrix), 5, *rest)
    expect(x, np.linalg.lstsq(matrix, b)[0])
    answer.fill(-1)
    call(f"{name}gesv", dense_solver, 3, 2, Device(matrix), 5, Device(np.zeros(3, np.int32)), *rest)
    expect(x, np.linalg.solve(matrix[:3], b[:3]))
    expect(info, 0)
    assert answer == 0

    s, perturbation = Device(np.zeros(3, matrix.real.dtype)), np.ones(())
    kind, real_kind = DATA_TYPES[matrix.dtype.name], DATA_TYPES[s.host.dtype.name]
    operands = kind, Device(matrix), 5, real_kind, s, kind, 0, 5, kind, 0, 3
    call("cusolverDnXgesvdp", dense_solver, 0, 0, 1, 5, 3, *operands, kind, 0, 0, 0, 0, info, perturbation)
    expect(s, np.linalg.svd(matrix)[1])
    assert perturbation == 0

    a, vt = Device(matrix), Device(matrix[:3])
    call(f"cusolverDn{letter}gesvd", dense_solver, *b"OS", 5, 3, a, 5, s, 0, 5, vt, 3, 0, 0, 0, info)
    expect(a.get() * s.get() @ vt.get(), matrix)

    batch, residuals = Device(np.stack([matrix, 2 * matrix, 3 * matrix], 2)), np.ones(3)
    s, u, v = (Device(np.zeros_like(it.host)) for it in (s, batch, batch))
    operands = batch, 5, 15, s, 1, u, 5, 15, v, 5, 15, 0, 0, Device(np.zeros(3, np.int32))
    call(f"cusolverDn{letter}gesvdaStridedBatched", dense_solver, 1, 1, 5, 3, *operands, residuals, 3)
    rest = matrix - s.get()[0] * np.outer(u.get()[:, 0, 0], v.get()[:3, 0, 0].conj())
    expect(s, np.linalg.norm(matrix, 2) * np.arange(1, 4))
    expect(np.linalg.norm(rest, 2), np.linalg.svd(matrix)[1][1])
    expect(residuals, 0)


def reflections(vectors: Any, factors: Any) -> Any:
    product = np.eye(len(vectors), dtype=vectors.dtype)
    for vector, factor in zip(vectors.T, factors, strict=False):
        product -= factor * np.outer(product @ vector, vector.conj())
    return product


def reductions(letter: str, dtype: Any) -> None:
    matrix = random(dtype, 5, 4)
    d, e = (Device(np.zeros(count, matrix.real.dtype)) for count in (4, 3))
    a, left, right = Device(matrix), Device(matrix[0]), Device(matrix[0])
    call(f"cusolverDn{letter}gebrd", dense_solver, 5, 4, a, 5, d, e, left, right, 0, 0, info)
    q = reflections(np.tril(a.get(), -1) + np.eye(5, 4, dtype=dtype), left.get())
    p = reflections((np.triu(a.get()[:4], 2) + np.eye(4, k=1, dtype=dtype)).conj().T, right.get())
    expect(q[:, :4] @ (np.diag(d.get()) + np.diag(e.get(), 1)) @ p.conj().T, matrix)

    matrix = matrix.conj().T @ matrix
    name = f"cusolverDn{letter}{'he' if letter in 'CZ' else 'sy'}trd"
    for is_upper in range(2):
        a, tau, flip = Device(matrix), Device(matrix[0, :3]), slice(None, None, -1 if is_upper else 1)
        call(name, dense_solver, is_upper, 4, a, 4, d, e, tau, 0, 0, info)
        vectors = np.tril(a.get()[flip, flip], -2) + np.eye(4, k=-1, dtype=dtype)
        q = reflections(vectors, tau.get()[flip])[flip, flip]
        expect(q @ (np.diag(d.get()) + np.diag(e.get(), 1) + np.diag(e.get(), -1)) @ q.conj().T, matrix)


for letter, dtype in TYPES.items():
    for group in [incomplete_factors, block_solves, pruning, sparse_systems, dense_systems, reductions]:
        group(letter, dtype)
print("ok")
