"""Links exports into a shared library, and calls them as C would."""

import ctypes
import itertools
import shutil
import subprocess
import sys

import numpy as np
import pytest

from tilebasic.runtime.dlpack import _Tensor

needs_c = pytest.mark.skipif(
    sys.platform != "linux" or not shutil.which("cc"), reason="needs Linux and a C compiler"
)
_CODES = {"i": 0, "u": 1, "f": 2, "b": 6}
_numbers = itertools.count()


def tensor(array, **changes):
    """The DLTensor of a NumPy array, or of a torch tensor on a GPU."""
    if isinstance(array, np.ndarray):
        data, device, dtype = array.ctypes.data, 1, array.dtype
        strides = [stride // array.itemsize for stride in array.strides]
    else:
        data, device, strides = array.data_ptr(), 2, array.stride()
        dtype = np.dtype(str(array.dtype).removeprefix("torch."))
    axes = ctypes.c_int64 * array.ndim
    fields = {"data": data, "device_type": device, "ndim": array.ndim, "lanes": 1}
    fields |= {"code": _CODES[dtype.kind], "bits": 8 * dtype.itemsize}
    fields |= {"shape": axes(*array.shape), "strides": axes(*strides)}
    return ctypes.pointer(_Tensor(**fields | changes))


class Exported:
    def __init__(self, path):
        library = path.with_name(f"lib{next(_numbers)}.so")
        link = ["cc", "-shared", "-Wl,--no-undefined", f"{path}.o", "-o", library]
        subprocess.run([*link, "-pthread", "-ldl", "-lm"], check=True)
        loaded = ctypes.CDLL(library)
        self._function, self._error = loaded[path.name], loaded[f"{path.name}_error"]
        self._error.restype = ctypes.c_char_p

    def attempt(self, *arguments, stream=0):
        """The status and the message."""
        status = self._function(*map(_for_c, arguments), ctypes.c_void_p(stream))
        return status, self._error().decode()

    def __call__(self, *arguments, stream=0):
        outcome = self.attempt(*arguments, stream=stream)
        assert outcome == (0, ""), outcome


def _for_c(value):
    if isinstance(value, int | float):
        return (ctypes.c_int64 if isinstance(value, int) else ctypes.c_double)(value)
    return tensor(value) if hasattr(value, "ndim") else value


def exported(function, folder, *arguments, name="work", **options):
    function.export(*arguments, to=folder / name, **options)
    return Exported(folder / name)
