"""ONNX Runtime is given a buffer that is shorter than its shape says."""

import ctypes
import mmap

import onnxruntime
import onnxruntime.datasets


def infer():
    session = onnxruntime.InferenceSession(onnxruntime.datasets.get_example("sigmoid.onnx"))
    pages = mmap.mmap(-1, 2 * mmap.PAGESIZE)
    end = ctypes.addressof(ctypes.c_char.from_buffer(pages)) + mmap.PAGESIZE
    ctypes.CDLL(None).mprotect(ctypes.c_void_p(end), mmap.PAGESIZE, 0)
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, 1, (3, 4, 5), end - 64)
    binding.bind_output("y")
    session.run_with_iobinding(binding)  # reads past the end


infer()
