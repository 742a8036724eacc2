"""Fits a small network with JAX on the device and on the CPU, and compares the losses."""

import jax
import jax.numpy as jnp
import numpy as np


def loss(weights: list[jax.Array], x: jax.Array, labels: jax.Array) -> jax.Array:
    logits = jnp.tanh(x @ weights[0]) @ weights[1]
    return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], 1).mean()


@jax.jit
def step(weights: list[jax.Array], x: jax.Array, labels: jax.Array) -> tuple[jax.Array, list[jax.Array]]:
    value, gradients = jax.value_and_grad(loss)(weights, x, labels)
    return value, [it - 0.1 * gradient for it, gradient in zip(weights, gradients, strict=True)]


def losses(platform: str) -> list[float]:
    random = np.random.default_rng(0)
    arrays = [random.standard_normal(shape, np.float32) for shape in [(32, 8), (8, 16), (16, 4)]]
    x, *weights, labels = jax.device_put([*arrays, random.integers(4, size=32)], jax.devices(platform)[0])
    found = []
    for _ in range(3):
        value, weights = step(weights, x, labels)
        found.append(float(value))
    return found


assert jax.default_backend() == "gpu"
found = losses("gpu")
# JAX multiplies in TF32 by default.
np.testing.assert_allclose(found, losses("cpu"), rtol=2e-3)
assert found[-1] < found[0]
print("ok")
