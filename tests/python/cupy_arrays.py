"""Takes the logarithm of an array in CuPy until that has a NaN."""

import cupy

grid = cupy.asarray([[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]], cupy.float32)
views = {"turned": grid.T[::-1]}
for _ in range(3):
    cupy.log(grid, out=grid)  # log
    shape = grid.shape  # after
