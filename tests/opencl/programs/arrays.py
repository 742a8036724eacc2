"""pyopencl's array, reduction, scan and random operations, against numpy."""

import numpy as np
import pyopencl as cl
import pyopencl.array
from pyopencl.clrandom import PhiloxGenerator

context = cl.create_some_context(interactive=False)
queue = cl.CommandQueue(context)
host = np.arange(3000, dtype=np.int32) % 17
device = cl.array.to_device(queue, host)

assert ((2 * device + device).get() == 3 * host).all()
assert cl.array.dot(device, device).get() == host @ host
assert cl.array.sum(device).get() == host.sum()
assert (cl.array.cumsum(device).get() == host.cumsum()).all()
noise = PhiloxGenerator(context, seed=1).uniform(queue, 3000, np.float32).get()
assert 0.45 < noise.mean() < 0.55
print("ok")
