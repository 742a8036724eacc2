"""Calls NVIDIA's libraries through ctypes, with numpy's arrays."""

import ctypes
import functools

import numpy as np

TYPES = {"S": np.float32, "D": np.float64, "C": np.complex64, "Z": np.complex128}
DATA_TYPES = {"float32": 0, "float64": 1, "float16": 2, "int8": 3, "complex64": 4, "complex128": 5, "int32": 10}
SONAMES = {
    "cublasLt": "libcublasLt.so.13",
    "cublas": "libcublas.so.13",
    "cudnn": "libcudnn.so.9",
    "cufft": "libcufft.so.12",
    "cusolver": "libcusolver.so.12",
    "cusparse": "libcusparse.so.12",
    "cuda": "libcudart.so.13",
}
ANY_DIRECTION = 4

generator = np.random.default_rng(0)


@functools.cache
def function(name):
    soname = next(soname for prefix, soname in SONAMES.items() if name.startswith(prefix))
    library = ctypes.CDLL(soname)
    return getattr(library, f"{name}_v2", None) or getattr(library, name)


def word(argument):
    if isinstance(argument, Device):
        return ctypes.c_void_p(argument.address)
    if isinstance(argument, np.ndarray):
        return ctypes.c_void_p(argument.ctypes.data)
    if isinstance(argument, float):
        return ctypes.c_double(argument)
    return ctypes.c_int64(argument) if isinstance(argument, int) else argument


def status(name, *arguments):
    return function(name)(*map(word, arguments))


def call(name, *arguments):
    returned = status(name, *arguments)
    assert returned == 0, f"{name} returned {returned}"


def create(name, *arguments):
    handle = np.zeros(1, np.int64)
    call(name, handle, *arguments)
    return int(handle[0])


class Device:
    """A copy of an array, in an allocation of exactly its size. The first axis varies fastest."""

    def __init__(self, array):
        self.host = np.array(array, order="F")
        self.address = create("cudaMalloc", self.host.nbytes)
        call("cudaMemcpy", self, self.host, self.host.nbytes, ANY_DIRECTION)

    def get(self):
        call("cudaMemcpy", self.host, self, self.host.nbytes, ANY_DIRECTION)
        return self.host.copy()


def pointers(arrays):
    return Device(np.array([it.address for it in arrays]))


def random(dtype, *shape):
    values = generator.standard_normal(shape)
    if np.issubdtype(dtype, np.complexfloating):
        values = values + 1j * generator.standard_normal(shape)
    return np.asarray(values).astype(dtype)


def operate(matrix, operation):
    return [matrix, matrix.T, matrix.conj().T][operation]


def expect(found, expected):
    found = found.get() if isinstance(found, Device) else np.asarray(found)
    if np.issubdtype(found.dtype, np.integer):
        np.testing.assert_array_equal(found, expected)
    else:
        tolerance = np.finfo(found.dtype).eps * (4 if found.dtype == np.float16 else 500)
        np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)
