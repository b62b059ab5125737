"""The element types."""

from collections.abc import Callable
from enum import Enum
from functools import cached_property

import numpy as np


class DType(Enum):
    """An element type: its kind (bool, signed, unsigned or float), bits and NumPy name."""

    BOOL = ("b", 8, "bool")
    I8 = ("i", 8, "int8")
    I16 = ("i", 16, "int16")
    I32 = ("i", 32, "int32")
    I64 = ("i", 64, "int64")
    U8 = ("u", 8, "uint8")
    U16 = ("u", 16, "uint16")
    U32 = ("u", 32, "uint32")
    U64 = ("u", 64, "uint64")
    F8E4M3 = ("f", 8, "float8_e4m3fn")
    F8E5M2 = ("f", 8, "float8_e5m2")
    F16 = ("f", 16, "float16")
    BF16 = ("f", 16, "bfloat16")
    F32 = ("f", 32, "float32")
    F64 = ("f", 64, "float64")
    F8E8M0 = ("f", 8, "float8_e8m0fnu")  # a scale of the MX formats: a power of two, or NaN

    __hash__ = object.__hash__  # Enum's own hashes the name, in Python, on every launch

    def __init__(self, kind: str, bits: int, numpy_name: str) -> None:
        self.bits = bits
        self.size = bits // 8
        self.numpy_name = numpy_name
        self.is_float = kind == "f"
        self.is_integer = kind in "iu"
        self.is_signed = kind == "i"
        self.is_narrow = bits < 32

    def __repr__(self) -> str:
        return self.name

    __str__ = __repr__

    @cached_property
    def numpy(self) -> np.dtype:
        if not hasattr(np, self.numpy_name):
            import ml_dtypes  # noqa: F401  (teaches NumPy the name)
        return np.dtype(self.numpy_name)

    @cached_property
    def scalar(self) -> Callable[[float], np.generic]:
        """Makes a NumPy scalar of this type."""
        kind: type[np.number] = self.numpy.type
        return kind

    @property
    def widened(self) -> "DType":
        """The type in which arithmetic on this one is done."""
        if not self.is_narrow:
            return self
        return DType.F32 if self.is_float else DType.I32

    @property
    def limits(self) -> tuple[int, int]:
        """The least and greatest values of BOOL or an integer type."""
        if self is DType.BOOL:
            return 0, 1
        if self.is_signed:
            return -(1 << self.bits - 1), (1 << self.bits - 1) - 1
        return 0, (1 << self.bits) - 1


BOOL, I8, I16, I32, I64 = DType.BOOL, DType.I8, DType.I16, DType.I32, DType.I64
U8, U16, U32, U64 = DType.U8, DType.U16, DType.U32, DType.U64
F8E4M3, F8E5M2, F16, BF16 = DType.F8E4M3, DType.F8E5M2, DType.F16, DType.BF16
F32, F64, F8E8M0 = DType.F32, DType.F64, DType.F8E8M0

BY_NUMPY_NAME = {dtype.numpy_name: dtype for dtype in DType}
F8_LARGEST = {F8E4M3: 448.0, F8E5M2: 57344.0}
