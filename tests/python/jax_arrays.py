"""Has arrays of JAX on the CPU. They are put there and not computed, since compiling is slow."""

import jax
import numpy as np

grid = np.arange(6).reshape(2, 3)
arrays = {name: jax.device_put(grid.astype(name)) for name in ("bfloat16", "float8_e4m3fn", "float32")}
gone = jax.device_put(grid)
jax.block_until_ready([arrays, gone])
gone.delete()
print("ready")  # ready
