"""A CPU device whose kernels find each array between two pages that may not be touched."""

import ctypes
import mmap

from tilebasic.devices.base import Executable
from tilebasic.devices.cpu.device import CpuDevice
from tilebasic.runtime.strides import reach

_ALIGNMENT = 16  # a kernel may be compiled for an address's remainder by this
_CANARY = b"\xa5"
_mprotect = ctypes.CDLL(None).mprotect
_mprotect.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)


class _Fenced:
    """A copy of some memory that touches the guard page after it, or else the one before."""

    def __init__(self, start, end, at_end):
        self.start, self.size = start, end - start
        self.room = -(-(self.size + _ALIGNMENT) // mmap.PAGESIZE) * mmap.PAGESIZE
        self.pages = mmap.mmap(-1, self.room + 2 * mmap.PAGESIZE)
        self.first = ctypes.addressof(ctypes.c_char.from_buffer(self.pages)) + mmap.PAGESIZE
        for guard in (self.first - mmap.PAGESIZE, self.first + self.room):
            assert _mprotect(guard, mmap.PAGESIZE, 0) == 0
        self.lead = self.room - self.size - -end % _ALIGNMENT if at_end else start % _ALIGNMENT
        ctypes.memset(self.first, _CANARY[0], self.room)
        ctypes.memmove(self.first + self.lead, start, self.size)

    def copy_back(self):
        inside = self.first + self.lead
        ctypes.memmove(self.start, inside, self.size)
        after = ctypes.string_at(inside + self.size, self.room - self.lead - self.size)
        margins = ctypes.string_at(self.first, self.lead) + after
        assert not margins.strip(_CANARY), "a kernel wrote beside an array"


def _bytes_of(array):
    low, high = reach(array.shape, array.strides)
    return array.pointer + low * array.dtype.size, array.pointer + high * array.dtype.size


class _Guarded(Executable):
    def __init__(self, executable, at_end):
        self.executable, self.at_end = executable, at_end

    def launch(self, arrays, scalars, stream=0):
        stretches = []  # arrays that overlap must go on overlapping
        for start, end in sorted(map(_bytes_of, arrays)):
            if stretches and start < stretches[-1][1]:
                stretches[-1][1] = max(stretches[-1][1], end)
            else:
                stretches.append([start, end])
        copies = [_Fenced(start, end, self.at_end) for start, end in stretches]
        moved = []
        for array in arrays:
            copy = [copy for copy in copies if copy.start <= _bytes_of(array)[0]][-1]
            moved.append(
                array._replace(pointer=array.pointer - copy.start + copy.first + copy.lead)
            )
        try:
            self.executable.launch(moved, scalars, stream)
        finally:
            for copy in copies:
                copy.copy_back()


class GuardedCpu(CpuDevice):
    def __init__(self, at_end):
        super().__init__(threads=1)
        self.at_end = at_end

    def compile(self, kernel):
        return _Guarded(super().compile(kernel), self.at_end)
