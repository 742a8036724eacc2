"""Fits a small model with CuPy, and compares what else it takes from NVIDIA's libraries with numpy."""

import cupy
import numpy as np


def fit(xp, x, y):
    weights = xp.zeros(x.shape[1], xp.float32)
    for _ in range(3):
        weights -= 0.1 * x.T @ (xp.tanh(x @ weights) - y)
    return weights


def same(function, *arrays):
    found = function(cupy, *map(cupy.asarray, arrays))
    np.testing.assert_allclose(found.get(), function(np, *arrays), rtol=1e-4, atol=1e-5)


x = cupy.random.RandomState(1).standard_normal((8, 3), cupy.float32).get()
y = np.sign(x[:, 0])
same(fit, x, y)
same(lambda xp, x: xp.linalg.solve(x.T @ x, x[0]), x)
same(lambda xp, x: xp.linalg.svd(x, compute_uv=False), x)
same(lambda xp, x: xp.fft.rfft(x, axis=0), x)
print("ok")
