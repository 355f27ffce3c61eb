"""train.py LIBRARY crash|deadlock"""

import ctypes
import sys
import threading

library = ctypes.CDLL(sys.argv[1])
both = threading.Barrier(2)


def work(first):
    library.take(first)
    if both.wait():
        print("ready", flush=True)
    library.take(1 - first)


if sys.argv[2] == "crash":
    library.store()
threading.Thread(target=work, args=(1,)).start()
work(0)
