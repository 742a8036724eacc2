"""Has arrays of many layouts. With arguments, it checks files that the debugger has saved of these expressions."""

import sys

import numpy as np

base = np.arange(60, dtype=np.float32).reshape(3, 4, 5) / 4
base[1, 2, 3] = np.nan
base[2, 0, 0] = -np.inf
arrays = {
    "turned": base.transpose(2, 0, 1)[::-2],
    "half": np.array([65504, 6e-8, -0.0, np.inf], np.float16),
    "wide": np.array([-(2**63), 2**63 - 1]),
    "spread": np.broadcast_to(np.array([True, False]), (3, 2)),
    "empty": np.zeros((2, 0), np.uint8),
}
for number, expression in enumerate(sys.argv[1:]):  # ready
    saved = np.load(f"{number}.npy")
    np.testing.assert_array_equal(saved, eval(expression), strict=True)
