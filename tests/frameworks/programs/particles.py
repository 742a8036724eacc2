"""Moves particles with NVIDIA Warp, whose library holds a stripped runtime and a compiler of its own."""

import numpy as np
import warp as wp


@wp.kernel
def move(positions: wp.array(dtype=wp.vec3), velocities: wp.array(dtype=wp.vec3), time: float):
    index = wp.tid()
    positions[index] = positions[index] + velocities[index] * time


start, velocities = np.random.default_rng(0).standard_normal((2, 40, 3), np.float32)
positions = wp.array(start, dtype=wp.vec3)
assert positions.device.is_cuda
wp.launch(move, len(start), [positions, wp.array(velocities, dtype=wp.vec3), 0.5])
np.testing.assert_allclose(positions.numpy(), start + velocities * 0.5, rtol=1e-6)
print("ok")
