"""Arrays in assorted layouts, each cut from a larger block so that a stray access shows."""

import ctypes
import math
import mmap
import os
from dataclasses import dataclass

import numpy as np

from tilebasic.semantics.dtypes import BOOL, DType

LARGEST = 4  # of the values in an input, which every type holds exactly
_MARGIN = 256  # elements, which keeps the alignment
_LAYOUTS = {"rows": 10, "columns": 3, "padded": 2, "shifted": 1, "stepped": 1, "reversed": 1}


@dataclass
class Argument:
    name: str
    dtype: DType
    shape: tuple[int, ...]
    layout: str
    is_output: bool
    tolerance: float = 0

    def __str__(self):
        return f"{self.name}: {self.dtype} {' x '.join(map(str, self.shape))}, {self.layout}"

    def declaration(self):
        sizes = ", ".join(f"{self.name}s{axis}" for axis in range(len(self.shape)))
        return f"{'OUT ' * self.is_output}{self.name}({sizes})"

    def make(self, rng, fence=None):
        """The whole block, and the array in it. A fence, "before" or "after", has no margin."""
        *outer, last = self.shape[::-1] if self.layout == "columns" else self.shape
        row = {"padded": last + 16 - last % 16, "stepped": 2 * last}.get(self.layout, last)
        count, start = math.prod(outer) * row, _MARGIN + (self.layout == "shifted")
        if fence:
            block, start = fenced(count, self.dtype.numpy, fence), 0
        else:
            block = _aligned(count + 3 * _MARGIN, self.dtype)
        block[:] = np.array(np.nan if self.dtype.is_float else 77).astype(block.dtype)
        array = block[start : start + count].reshape(*outer, row)
        array = array[..., ::2] if self.layout == "stepped" else array[..., :last]
        array = {"columns": array.T, "reversed": array[::-1]}.get(self.layout, array)
        low = -LARGEST if self.dtype.is_float or self.dtype.is_signed else 0
        choices = np.arange(low, 2 if self.dtype is BOOL else LARGEST + 1).astype(block.dtype)
        array[...] = choices[rng.integers(0, len(choices), self.shape, np.uint8)]
        if self.layout == "repeated":
            array = np.broadcast_to(array[:1], self.shape)
        return block, array


def random_layout(random, is_output):
    if not is_output and random.random() < 0.03:
        return "repeated"
    return random.choices(list(_LAYOUTS), list(_LAYOUTS.values()))[0]


def fenced(count, dtype, side):
    """Elements that touch a page which ends the process if it is read or written."""
    size, page = count * dtype.itemsize, mmap.PAGESIZE
    inside = math.ceil(size / page) * page
    memory = np.frombuffer(mmap.mmap(-1, inside + 2 * page), np.uint8)
    for offset in (0, page + inside) if os.name == "posix" else ():
        address = ctypes.c_void_p(memory.ctypes.data + offset)
        assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(page), 0) == 0
    start = page if side == "before" else page + inside - size
    return memory[start : start + size].view(dtype)


def _aligned(count, dtype):
    memory = np.zeros(count * dtype.size + 256, np.uint8)
    return memory[-memory.ctypes.data % 256 :][: count * dtype.size].view(dtype.numpy)
