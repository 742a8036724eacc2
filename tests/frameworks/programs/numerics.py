"""Compares cuFFT, cuSOLVER and cuSPARSE with numpy."""

import numpy as np

from device import DATA_TYPES, TYPES, Device, call, create, expect, operate, random

C2C, R2C, C2R = 0x69, 0x6A, 0x6C
FORWARD, INVERSE = -1, 1
INDEX_32, COLUMN_ORDER, ROW_ORDER = 2, 1, 2

solver = create("cusolverDnCreate")
sparse = create("cusparseCreate")
info = Device(np.int32(-1))
jacobi = create("cusolverDnCreateGesvdjInfo")
call("cusolverDnXgesvdjSetTolerance", jacobi, 1e-9)
call("cusolverDnXgesvdjSetMaxSweeps", jacobi, 40)


def plan(shape, kind, batch=1, layouts=(0, 1, 0) * 2):
    return create("cufftPlanMany", len(shape), np.array(shape, np.int32), *layouts, kind, batch)


def transforms():
    for shape in [(1,), (8,), (15,), (6, 4), (3, 4, 5)]:
        axes = range(1, len(shape) + 1)
        x = random(np.complex128, 2, *shape)
        signal = Device(x.T)
        call("cufftExecZ2Z", plan(shape, C2C, 2), signal, signal, FORWARD)
        expect(signal.get().T, np.fft.fftn(x, axes=axes))
        call("cufftExecZ2Z", plan(shape, C2C, 2), signal, signal, INVERSE)
        expect(signal.get().T / np.prod(shape), x)

        half = np.fft.rfftn(x.real, axes=axes)
        spectrum = Device(np.zeros_like(half).T)
        call("cufftExecD2Z", plan(shape, R2C, 2), Device(x.real.T), spectrum)
        expect(spectrum.get().T, half)
        call("cufftExecZ2D", plan(shape, C2R, 2), spectrum, spectrum)
        padded = np.ascontiguousarray(spectrum.get().T).view(float)
        expect(padded[..., : shape[-1]] / np.prod(shape), x.real)

    x, room = random(np.complex128, 3, 5), np.array([5], np.int32)
    result = Device(x.T)
    call("cufftExecZ2Z", plan((5,), C2C, 3, (room, 3, 1, room, 1, 5)), Device(x), result, FORWARD)
    expect(result.get().T, np.fft.fft(x))


def solve(name, *arguments):
    call(f"cusolverDn{name}", solver, *arguments)
    expect(info, 0)


def factorizations(letter, dtype):
    is_complex = letter in "CZ"
    tall, b = random(dtype, 5, 3), random(dtype, 3, 2)
    positive = tall.conj().T @ tall
    real = tall.real.dtype
    for fill in range(2):
        a, x = Device(positive), Device(b)
        solve(f"{letter}potrf", fill, 3, a, 3, 0, 0, info)
        expect(np.tril(operate(a.get(), 2 * fill)), np.linalg.cholesky(positive))
        solve(f"{letter}potrs", fill, 3, 2, a, 3, x, 3, info)
        expect(positive @ x.get(), b)

        indefinite = positive - 3 * np.eye(3, dtype=dtype)
        a, values = Device(indefinite), Device(np.zeros(3, real))
        solve(letter + ("heevd" if is_complex else "syevd"), 1, fill, 3, a, 3, values, 0, 0, info)
        expect(values, np.linalg.eigvalsh(indefinite))
        expect(a.get() * values.get() @ a.get().conj().T, indefinite)
    call(f"cusolverDn{letter}potrf", solver, 0, 3, Device(np.diag([1, -1, 1]).astype(dtype)), 3, 0, 0, info)
    expect(info, 2)

    a, x, pivots = Device(tall[:3]), Device(b), Device(np.zeros(3, np.int32))
    solve(f"{letter}getrf", 3, 3, a, 3, 0, pivots, info)
    solve(f"{letter}getrs", 0, 3, 2, a, 3, pivots, x, 3, info)
    expect(tall[:3] @ x.get(), b)

    q, r = np.linalg.qr(tall, "complete")
    a, tau, c = Device(tall), Device(np.zeros(3, dtype)), Device(tall.T)
    solve(f"{letter}geqrf", 5, 3, a, 5, tau, 0, 0, info)
    expect(np.triu(a.get()), r)
    solve(letter + ("unmqr" if is_complex else "ormqr"), 1, 0, 3, 5, 3, a, 5, tau, c, 3, 0, 0, info)
    expect(c, tall.T @ q)
    solve(letter + ("ungqr" if is_complex else "orgqr"), 5, 3, 3, a, 5, tau, 0, 0, info)
    expect(a, q[:, :3])

    for matrix in [tall, np.outer(tall[:, 0], [1, 0, 2]).astype(dtype), tall.T]:
        rows, columns = matrix.shape
        s, u, v = (
            Device(np.zeros(3, real)),
            Device(np.eye(rows, dtype=dtype)),
            Device(np.eye(columns, dtype=dtype)),
        )
        operands = rows, columns, Device(matrix), rows, s, u, rows, v, columns, 0, 0
        if rows > columns:
            solve(f"{letter}gesvd", ord("A"), ord("A"), *operands, 0, info)
            adjoint = v.get()
        else:
            solve(f"{letter}gesvdj", 1, 0, *operands, info, jacobi)
            adjoint = v.get().conj().T
        expect(s, np.linalg.svd(matrix)[1])
        expect(u.get()[:, :3] * s.get() @ adjoint[:3], matrix)
        expect(u.get() @ u.get().conj().T, np.eye(rows))
        expect(adjoint @ adjoint.conj().T, np.eye(columns))


def sparse_products(dtype):
    matrix = random(dtype, 4, 5) * (random(float, 4, 5) > 0)
    rows, columns = (Device(it.astype(np.int32)) for it in matrix.nonzero())
    values, count, kind = Device(matrix[matrix != 0]), int((matrix != 0).sum()), DATA_TYPES[matrix.dtype.name]
    offsets = Device(np.zeros(5, np.int32))
    call("cusparseXcoo2csr", sparse, rows, count, 4, offsets, 0)
    by_columns = Device(values.get()), Device(np.zeros(6, np.int32)), Device(rows.get())
    call("cusparseCsr2cscEx2", sparse, 4, 5, count, values, offsets, columns, *by_columns, kind, 1, 0, 1, 0)
    forms = [
        create("cusparseCreateCoo", 4, 5, count, rows, columns, values, INDEX_32, 0, kind),
        create("cusparseCreateCsr", 4, 5, count, offsets, columns, values, INDEX_32, INDEX_32, 0, kind),
        create("cusparseCreateCsc", 4, 5, count, *by_columns[1:], by_columns[0], INDEX_32, INDEX_32, 0, kind),
    ]
    b, c, alpha, beta = random(dtype, 5, 2), random(dtype, 4, 2), random(dtype), random(dtype)
    by_rows = create("cusparseCreateDnMat", 5, 2, 2, Device(b.T), kind, ROW_ORDER)
    expect([fields("cusparseSpMatGetFormat", form, 1)[0] for form in forms], [3, 1, 2])
    pointers = offsets.address, columns.address, values.address
    expect(fields("cusparseCsrGet", forms[1], 10), [4, 5, count, *pointers, INDEX_32, INDEX_32, 0, kind])
    expect(
        fields("cusparseCooGet", forms[0], 9), [4, 5, count, rows.address, *pointers[1:], INDEX_32, 0, kind]
    )
    expect(fields("cusparseDnMatGet", by_rows, 6)[[0, 1, 2, 4, 5]], [5, 2, 2, kind, ROW_ORDER])
    for form in forms:
        result = Device(c)
        target = create("cusparseCreateDnMat", 4, 2, 4, result, kind, COLUMN_ORDER)
        call("cusparseSpMM", sparse, 0, 0, alpha, form, by_rows, beta, target, kind, 0, 0)
        expect(result, alpha * matrix @ b + beta * c)
        result = Device(b[:, 0])
        x, y = (
            create("cusparseCreateDnVec", 4, Device(c[:, 0]), kind),
            create("cusparseCreateDnVec", 5, result, kind),
        )
        call("cusparseSpMV", sparse, 2, alpha, form, x, beta, y, kind, 0, 0)
        expect(result, alpha * matrix.conj().T @ c[:, 0] + beta * b[:, 0])

    left = create("cusparseCreateDnMat", 4, 2, 4, Device(c), kind, COLUMN_ORDER)
    call("cusparseSDDMM", sparse, 0, 1, alpha, left, by_rows, beta, forms[1], kind, 0, 0)
    result = Device(matrix)
    call(
        "cusparseSparseToDense",
        sparse,
        forms[1],
        create("cusparseCreateDnMat", 4, 5, 4, result, kind, COLUMN_ORDER),
        0,
        0,
    )
    expect(result, alpha * (c @ b.T) * (matrix != 0) + beta * matrix)


def banded_systems(letter, dtype):
    def system(reach, weight):
        """A matrix, and its diagonals. Without any weight on the main one it needs pivots."""
        diagonals = random(dtype, 2 * reach + 1, 6)
        diagonals[reach] = weight
        diagonals[[reach - 1, reach + 1]] += 4
        matrix = sum(np.eye(6, k=k - reach) * diagonals[k][:, None] for k in range(len(diagonals)))
        return matrix, diagonals

    for name, weight in [("gtsv2", 0), ("gtsv2_nopivot", 20)]:
        (matrix, diagonals), b = system(1, weight), random(dtype, 6, 2)
        x = Device(b)
        call(f"cusparse{letter}{name}", sparse, 6, 2, *map(Device, diagonals), x, 6, 0)
        expect(x, np.linalg.solve(matrix, b))

    for name, reach, weight in [
        ("gtsv2Strided", 1, 20),
        ("gtsvInterleaved", 1, 0),
        ("gpsvInterleaved", 2, 0),
    ]:
        matrices, diagonals = zip(system(reach, weight), system(reach, weight), strict=True)
        b = random(dtype, 2, 6)
        expected = np.linalg.solve(np.array(matrices), b[..., None])[..., 0]
        if name == "gtsv2Strided":
            x = Device(b.T)
            call(f"cusparse{letter}{name}Batch", sparse, 6, *map(Device, np.stack(diagonals, 2)), x, 2, 6, 0)
            expect(x, expected.T)
        else:
            x, algorithm = Device(b), 2 - reach
            call(
                f"cusparse{letter}{name}Batch",
                sparse,
                algorithm,
                6,
                *map(Device, np.stack(diagonals, 1)),
                x,
                2,
                0,
            )
            expect(x, expected)


def block_products(letter, dtype):
    blocks, b, c = random(dtype, 3, 2, 2), random(dtype, 6, 2), random(dtype, 4, 2)
    alpha, beta, zeros = random(dtype), random(dtype), np.zeros((2, 2))
    pattern = Device(np.int32([0, 2, 3])), Device(np.int32([0, 2, 1]))
    a = create("cusparseCreateMatDescr"), Device(blocks.ravel()), *pattern, 2
    for direction, (first, second, third) in enumerate([blocks, blocks.transpose(0, 2, 1)]):
        expected = alpha * np.block([[first, zeros, second], [zeros, third, zeros]]) @ b + beta * c
        result = Device(c)
        sizes = direction, 0, 1, 2, 2, 3, 3
        call(f"cusparse{letter}bsrmm", sparse, *sizes, alpha, *a, Device(b.T), 2, beta, result, 4)
        expect(result, expected)
        result = Device(c[:, 0])
        call(
            f"cusparse{letter}bsrmv", sparse, direction, 0, 2, 3, 3, alpha, *a, Device(b[:, 0]), beta, result
        )
        expect(result, expected[:, 0])


def sparse_vectors(dtype):
    values, y, kind = random(dtype, 2), random(dtype, 5), DATA_TYPES[np.dtype(dtype).name]
    indices, stored, result = Device(np.int32([2, 5])), Device(values), np.zeros((), dtype)
    x = create("cusparseCreateSpVec", 5, 2, indices, stored, INDEX_32, 1, kind)
    call("cusparseSpVV", sparse, 2, x, create("cusparseCreateDnVec", 5, Device(y), kind), result, kind, 0)
    expect(result, np.vdot(values, y[[1, 4]]))
    expect(fields("cusparseSpVecGet", x, 7), [5, 2, indices.address, stored.address, INDEX_32, 1, kind])


def fields(name, descriptor, count):
    words = np.zeros(count, int)
    call(name, descriptor, *(words[index:] for index in range(count)))
    return words


def general_eigenvalues(dtype):
    kind = DATA_TYPES[np.dtype(dtype).name]
    awkward = [
        np.roll(np.eye(4), 1, 0),
        np.eye(3),
        np.eye(3) + np.eye(3, k=1),
        np.zeros((2, 2)),
        [[0, 1], [-1, 0]],
    ]
    for matrix in [random(dtype, n, n) for n in (1, 2, 3, 9)] + [np.array(it, dtype) for it in awkward]:
        n, complex_type = len(matrix), np.result_type(dtype, np.complex64)
        w, v = Device(np.zeros(n, complex_type)), Device(matrix)
        operands = kind, Device(matrix), n, DATA_TYPES[complex_type.name], w, kind, 0, 1, kind, v, n
        solve("Xgeev", 0, 0, 1, n, *operands, kind, 0, 0, 0, 0, info)
        values, vectors = w.get(), v.get().astype(complex_type)
        for first in np.flatnonzero(values.imag > 0) if np.isrealobj(matrix) else []:
            vectors[:, first] += 1j * vectors[:, first + 1]
            vectors[:, first + 1] = vectors[:, first].conj()
        expect(abs(values[:, None] - np.linalg.eigvals(matrix)).min(0), 0)
        expect(matrix @ vectors, vectors * values)
        expect(np.linalg.norm(vectors, axis=0), 1)


def indefinite_factors(letter, dtype):
    kind, half, b = DATA_TYPES[np.dtype(dtype).name], np.tril(random(dtype, 6, 6), -1), random(dtype, 6, 2)
    # Without a diagonal it needs blocks of two.
    for matrix in [half + half.T, half + half.T + np.diag(random(dtype, 6))]:
        for fill in range(2):
            a, pivots, x = Device(matrix), Device(np.zeros(6, np.int32)), Device(b)
            solve(f"{letter}sytrf", fill, 6, a, 6, pivots, 0, 0, info)
            solve(
                "Xsytrs",
                fill,
                6,
                2,
                kind,
                a,
                6,
                Device(pivots.get().astype(int)),
                kind,
                x,
                6,
                0,
                0,
                0,
                0,
                info,
            )
            expect(matrix @ x.get(), b)


class Csr:
    def __init__(self, matrix):
        self.shape, self.kind = matrix.shape, DATA_TYPES[matrix.dtype.name]
        self.count = int(np.count_nonzero(matrix))
        offsets = np.cumsum([0, *np.count_nonzero(matrix, axis=1)]).astype(np.int32)
        self.arrays = (
            Device(offsets),
            Device(matrix.nonzero()[1].astype(np.int32)),
            Device(matrix[matrix != 0]),
        )
        self.handle = create(
            "cusparseCreateCsr", *self.shape, self.count, *self.arrays, INDEX_32, INDEX_32, 0, self.kind
        )

    def make_room(self, count=None):
        if count is None:
            sizes = np.zeros(3, int)
            call("cusparseSpMatGetSize", self.handle, sizes[0:], sizes[1:], sizes[2:])
            count = sizes[2]
        self.arrays = self.arrays[0], *(Device(np.zeros(count, it.host.dtype)) for it in self.arrays[1:])
        call("cusparseCsrSetPointers", self.handle, *self.arrays)

    def dense(self):
        offsets, columns, values = (it.get() for it in self.arrays)
        matrix = np.zeros(self.shape, values.dtype)
        matrix[np.repeat(range(self.shape[0]), np.diff(offsets)), columns] = values
        return matrix


def sparse_results(letter, dtype):
    a, b = (random(dtype, 5, 5) * (random(float, 5, 5) > 0) for _ in range(2))
    left, right, result = Csr(a), Csr(b), Csr(np.eye(5, dtype=dtype))
    alpha, beta, kind = random(dtype), random(dtype), left.kind
    size, workspace = np.zeros((), int), Device(np.zeros(1, int))

    product = 0, 0, alpha, left.handle, right.handle, np.zeros((), dtype), result.handle, kind, 0
    plan = create("cusparseSpGEMM_createDescr")
    call("cusparseSpGEMM_compute", sparse, *product, plan, size, workspace)
    result.make_room()
    call("cusparseSpGEMM_copy", sparse, *product, plan)
    expect(result.dense(), alpha * a @ b)

    general, count = create("cusparseCreateMatDescr"), np.zeros((), np.int32)
    patterns = [word for it in (left, right) for word in (general, it.count, *it.arrays[:2])]
    call("cusparseXcsrgeam2Nnz", sparse, 5, 5, *patterns, general, result.arrays[0], count, workspace)
    result.make_room(count)
    terms = [
        word
        for by, it in [(alpha, left), (beta, right)]
        for word in (by, general, it.count, it.arrays[2], *it.arrays[:2])
    ]
    call(
        f"cusparse{letter}csrgeam2",
        sparse,
        5,
        5,
        *terms,
        general,
        result.arrays[2],
        *result.arrays[:2],
        workspace,
    )
    expect(result.dense(), alpha * a + beta * b)

    dense = create("cusparseCreateDnMat", 5, 5, 5, Device(b), kind, COLUMN_ORDER)
    call("cusparseDenseToSparse_analysis", sparse, dense, result.handle, 0, workspace)
    result.make_room()
    call("cusparseDenseToSparse_convert", sparse, dense, result.handle, 0, workspace)
    expect(result.dense(), b)

    whole = a + 4 * np.eye(5, dtype=dtype)
    for is_upper, is_unit, operation in [(0, 0, 0), (1, 0, 2), (1, 1, 0)]:
        matrix, x = Csr(whole), Device(b)
        for attribute, value in enumerate([is_upper, is_unit]):
            call("cusparseSpMatSetAttribute", matrix.handle, attribute, np.array(value, np.int32), 4)
        target = create("cusparseCreateDnMat", 5, 5, 5, x, kind, COLUMN_ORDER)
        plan = create("cusparseSpSM_createDescr")
        call("cusparseSpSM_solve", sparse, operation, 1, alpha, matrix.handle, dense, target, kind, 0, plan)
        triangle = np.triu(whole) if is_upper else np.tril(whole)
        if is_unit:
            np.fill_diagonal(triangle, 1)
        expect(operate(triangle, operation) @ x.get(), alpha * b.T)


transforms()
for letter, dtype in TYPES.items():
    factorizations(letter, dtype)
    general_eigenvalues(dtype)
    indefinite_factors(letter, dtype)
    sparse_products(dtype)
    sparse_vectors(dtype)
    block_products(letter, dtype)
    banded_systems(letter, dtype)
    sparse_results(letter, dtype)
print("ok")
