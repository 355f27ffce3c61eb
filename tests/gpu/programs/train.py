"""train.py LIBCUDA (KERNEL | callback | host)"""

import ctypes
import sys
import threading

cuda, work = ctypes.CDLL(sys.argv[1]), sys.argv[2]
lock = threading.Lock()
take_lock = ctypes.CFUNCTYPE(None)(lambda: lock.acquire())


ERROR = "CUDA error: an illegal memory access was encountered"


cuda.cuInit(0)
with open("checkpoint", "a") as file:
    file.write("ran\n")
lock.acquire()
if work == "callback":
    cuda.cuLaunchHostFunc(take_lock)
elif work == "host":
    lock.acquire()
elif cuda.cuLaunchKernel(work.encode()):  # the launch
    raise RuntimeError(ERROR)  # after the launch
if cuda.cuStreamSynchronize():  # the wait
    raise RuntimeError(ERROR)
