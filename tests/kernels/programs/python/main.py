import sys

import filters
import numpy as np
import pyopencl as cl
import pyopencl.array

context = cl.Context(cl.get_platforms()[0].get_devices())
queue = cl.CommandQueue(context)
image = cl.array.to_device(queue, np.ones(64, np.float32))
if sys.argv[1:] == ["take"]:
    cl.array.take(image, cl.array.to_device(queue, np.array([1 << 40]))).get()
program = cl.Program(context, filters.SOURCE).build()
program.scale_rows(queue, (2,), None, image.data, np.int64(1 << 40)).wait()
