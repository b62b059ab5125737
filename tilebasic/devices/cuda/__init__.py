"""What the devices for NVIDIA's GPUs share: the driver, memory, launching and the first passes."""

import sys

LIBRARY = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
FORKED = (
    "the GPU cannot be used after a fork from a process that has used it:"
    " start processes with the 'spawn' method, or use the cpu device"
)
