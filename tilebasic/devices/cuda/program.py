"""What the compiler hands to the launcher, and the conventions that the two share.

The entry point is named `ENTRY`. Its parameters are, in order: a 128-byte tensor map for each of
`Program.tensor_maps`; a pointer for each of the kernel's arrays; 8 bytes for each of its scalars,
the value in the low ones; a pointer to the launch's `Status`; and the launch's number, in 8 bytes.

The CUDA grid has one axis. Each CUDA block loops over the kernel's blocks, from its own number
and in steps of the CUDA grid's size, so any count from 1 up to the kernel's blocks is right.
A thread kernel or a cubin does not loop, and needs a CUDA block for each of its own.
"""

import ctypes
from dataclasses import dataclass

from tilebasic.devices.reports import MAX_CHECK_VALUES
from tilebasic.ir.evaluate import Formula
from tilebasic.semantics.dtypes import DType

ENTRY = "kernel"
PRINT_BYTES = 4 << 20


class Status(ctypes.Structure):
    """Where kernels report, in device memory. Each host thread has its own.

    A failed check takes `lock`, and fills the fields from `failed` to `values` unless they hold an
    earlier launch's failure or a lower block's. `site` is the op's place among the `Check` ops of
    the kernel given to the compiler, in the order of `walk`. `values` are its message's values,
    8 bytes each with the value in the low ones.

    A PRINT adds its record's size to `printed`, and writes the record if it fits `prints`. A record
    is the block's number and the op's place among the `Print` ops, 8 bytes each, and then each
    value's elements in row-major order, each value padded to a multiple of 8 bytes.
    """

    _fields_ = (
        ("signals", ctypes.c_uint64),  # the address of `Signals`, set by the host
        ("stop", ctypes.c_uint32),  # set by the host or by a failed check; ends every WHILE
        ("lock", ctypes.c_uint32),
        ("failed", ctypes.c_uint64),  # 1 once a check has failed
        ("launch", ctypes.c_uint64),
        ("block", ctypes.c_uint64),  # row-major
        ("site", ctypes.c_uint64),
        ("values", ctypes.c_uint64 * MAX_CHECK_VALUES),
        ("printed", ctypes.c_uint64),
        ("prints", ctypes.c_uint64),  # the address of PRINT_BYTES bytes, set by the host
    )


class Signals(ctypes.Structure):
    """In pinned host memory, so that the host can look without waiting for the GPU."""

    _fields_ = (("failed", ctypes.c_uint32),)  # a kernel sets it to 1 after filling in `Status`


@dataclass(frozen=True)
class TensorMap:
    """A tiled TMA descriptor to encode at launch. Axes are listed innermost first.

    An extent of 0 or less cannot be encoded. The launcher then describes zeros of its own instead.
    """

    array: int  # its place in the kernel's arrays
    dtype: DType
    offset: Formula  # in elements, as are the rest
    extents: tuple[Formula, ...]
    strides: tuple[Formula, ...]  # of every axis but the innermost, whose stride is 1
    box: tuple[int, ...]
    swizzle: int  # 0, 32, 64 or 128 bytes
    # The driver's name for the type, such as "TFLOAT32", if TMA rounds or adds the elements.
    number_type: str = ""
    # The GPU may prefetch from it, which some drivers allow even where its memory has gaps.
    prefetches: bool = False
    steps: tuple[int, ...] = ()  # if given, a box has elements this far apart along each axis


@dataclass(frozen=True)
class Program:
    ptx: str
    threads: int
    shared_bytes: int  # all of it dynamic
    tensor_maps: tuple[TensorMap, ...] = ()
    # It is best launched with no more CUDA blocks than run at once.
    persistent: bool = False
    # If this axis of the kernel's grid is even, CUDA blocks may be launched in clusters of two.
    cluster_axis: int | None = None
    # Work varies along this axis. Each CUDA block takes blocks in pairs, one from each end of it.
    uneven_axis: int | None = None
    # It runs this many neighbouring blocks as one, and so has work for fewer CUDA blocks.
    merged: int = 1
    # Its blocks end faster than the GPU can start them, unless each CUDA block takes this many.
    repeats: int = 1
    # Machine code from `tileiras`, in place of PTX. The driver finds its true block size in it.
    cubin: bytes | None = None

    @property
    def starts_early(self) -> bool:
        """Whether it is launched while the kernel before it ends, and then waits for that one.

        A kernel that uses TMA but is not persistent leaves the GPU to place its blocks evenly.
        """
        return self.persistent or ("griddepcontrol.wait" in self.ptx and not self.tensor_maps)
