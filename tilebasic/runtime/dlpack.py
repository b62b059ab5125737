"""Reads and makes DLPack capsules, as `dlpack.h` of version 1.1 lays them out."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from tilebasic.devices.base import ArrayRef
from tilebasic.errors import TileBasicError
from tilebasic.runtime.storage import bytes_at
from tilebasic.runtime.strides import dense_strides, reach
from tilebasic.semantics.dtypes import BF16, BOOL, F8E4M3, F8E5M2, F8E8M0, U8, DType

CPU, CUDA, CUDA_HOST, CUDA_MANAGED = 1, 2, 3, 13
_VERSION = (1, 1)
_READ_ONLY, _IS_COPIED = 1, 2
_LEGACY_STREAM = 1  # DLPack's name for CUDA's stream 0
_UNDER_JAX = "only a call of a KERNEL or a FUNCTION can be traced; put this in jax.pure_callback"

_SPECIAL_CODES = {BF16: 4, BOOL: 6, F8E4M3: 10, F8E5M2: 12, F8E8M0: 14}
TYPE_CODES = {
    dtype: _SPECIAL_CODES.get(dtype, 2 if dtype.is_float else 0 if dtype.is_signed else 1)
    for dtype in DType
}
_TYPES = {(code, dtype.bits, 1): dtype for dtype, code in TYPE_CODES.items()}
_TYPES[17, 4, 2] = U8  # pairs of 4-bit floats, for UNPACK


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager_ctx", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


# Prototypes of our own, since those on `ctypes.pythonapi` are shared with every other library.
_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _open(capsule: object) -> tuple[_Tensor, int]:
    """The tensor and its flags."""
    name = _capsule_name(capsule)
    address = _capsule_pointer(capsule, name)
    if name == b"dltensor":
        return _Tensor.from_address(address), 0
    managed = _Versioned.from_address(address)
    if name != b"dltensor_versioned" or managed.major != _VERSION[0]:
        raise TileBasicError("this array uses a version of DLPack that TileBASIC does not support")
    return managed.tensor, managed.flags


@contextmanager
def _asking(array: object) -> Iterator[None]:
    try:
        yield
    except (AttributeError, BufferError, RuntimeError, TypeError, ValueError) as refusal:
        kind, reason = type(array).__name__, str(refusal).partition("\n")[0]
        hint = _UNDER_JAX if kind.endswith("Tracer") else ""
        message = f"this {kind} will not share its memory: {reason}"
        raise TileBasicError(message, hint=hint) from None


def device_of(array: Any) -> tuple[int, int]:
    """The device's type and number."""
    with _asking(array):
        kind, ordinal = array.__dlpack_device__()
    return kind, ordinal


def borrow(array: Any, stream: int | None) -> ArrayRef:
    """`stream` is the one that will use an array on a GPU.

    The capsule is left unconsumed, so that its producer's destructor frees it with the `owner`.
    """
    options = {} if stream is None else {"stream": stream or _LEGACY_STREAM}
    with _asking(array):
        try:
            capsule = array.__dlpack__(max_version=_VERSION, **options)
        except TypeError:  # a producer from before version 1
            capsule = array.__dlpack__(**options)
    tensor, flags = _open(capsule)
    dtype = _TYPES.get((tensor.code, tensor.bits, tensor.lanes))
    if dtype is None:
        name = getattr(array, "dtype", f"DLPack's code {tensor.code}")
        raise TileBasicError(f"TileBASIC has no type for elements of {name}")
    shape = tuple(tensor.shape[: tensor.ndim])
    strides = tuple(tensor.strides[: tensor.ndim]) if tensor.strides else dense_strides(shape)
    # CuPy divides a negative stride in bytes as if it were unsigned, so -1 comes as 2 ** 62 - 1.
    strides = tuple(ctypes.c_int64(step * dtype.size).value // dtype.size for step in strides)
    address = (tensor.data or 0) + tensor.byte_offset
    low, high = (address + end * dtype.size for end in reach(shape, strides))
    if min(shape, default=0) < 0 or low < 0 or high >= 1 << 63:
        raise TileBasicError(f"no memory holds an array of shape {shape} and strides {strides}")
    return ArrayRef(
        address, dtype, shape, strides, capsule, bool(flags & (_READ_ONLY | _IS_COPIED))
    )


class Exported:
    """Offers finished work, with no negative strides, to any library's `from_dlpack`."""

    def __init__(self, array: ArrayRef, gpu: int | None) -> None:
        self._array = array
        self._device = (CPU, 0) if gpu is None else (CUDA, gpu)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._device

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        if copy or tuple(dl_device or self._device) != self._device:
            raise BufferError("this array can be shared where it is, but not copied")
        # NumPy makes the capsule and its deleter, and never looks at the elements. So it can be
        # given any address and a stand-in type, which are then corrected.
        address, dtype, shape, strides, owner, _ = self._array
        memory = bytes_at(address, reach(shape, strides)[1] * dtype.size, owner)
        steps = [stride * dtype.size for stride in strides]
        stand_in: Any = np.ndarray(shape, f"u{dtype.size}", memory, 0, steps)
        capsule = stand_in.__dlpack__(max_version=max_version)
        tensor, _flags = _open(capsule)
        tensor.code = TYPE_CODES[dtype]
        tensor.device_type, tensor.device_id = self._device
        return capsule
