"""tinygrad trains a two-layer network through its PTX path, against the same steps in numpy."""

import numpy as np
from tinygrad import Tensor

random = np.random.default_rng(0)
x, y, first, second = (
    random.normal(size=shape).astype(np.float32) for shape in [(16, 4), (16, 1), (4, 8), (8, 1)]
)
weights = [Tensor(first), Tensor(second)]
for _ in range(3):
    loss = ((Tensor(x) @ weights[0]).relu() @ weights[1] - Tensor(y)).square().mean()
    weights = [
        (it - 0.01 * slope).realize() for it, slope in zip(weights, loss.gradient(*weights), strict=True)
    ]

    hidden = np.maximum(x @ first, 0)
    error = 2 * (hidden @ second - y) / len(x)
    first, second = first - 0.01 * x.T @ (error @ second.T * (hidden > 0)), second - 0.01 * hidden.T @ error

assert np.allclose(weights[0].numpy(), first, atol=1e-4)
assert np.allclose(weights[1].numpy(), second, atol=1e-4)
print("ok")
