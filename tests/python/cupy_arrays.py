"""Takes the logarithm of an array in CuPy until that has a NaN. The argument is its last element."""

import sys

import cupy

grid = cupy.asarray([[1.0, 2.0, 3.0], [4.0, 5.0, float(sys.argv[1])]], cupy.float32)
views = {"turned": grid.T[::-1]}
for _ in range(3):
    cupy.log(grid, out=grid)  # log
    shape = grid.shape  # after
