"""Addresses, and tiles that lie in memory."""

import ctypes
import math
from dataclasses import dataclass
from typing import Protocol

from tilebasic.devices.cpu.code import Code
from tilebasic.devices.cpu.lanes import Lanes, Operand, Ramp, mangled, type_name
from tilebasic.ir.core import Shape
from tilebasic.semantics.dtypes import BOOL, I64, U8, DType

Index = tuple[Lanes, ...]
LINE = 64  # bytes in a cache line


@dataclass(frozen=True)
class Pointer:
    """The address of an element. Only atomics, and stores around the cache, need it aligned."""

    code: Code
    name: str
    dtype: DType

    @staticmethod
    def at(address: Lanes, dtype: DType = I64) -> "Pointer":
        return Pointer(address.code, address.code.assign(f"inttoptr {address} to ptr"), dtype)

    def __str__(self) -> str:
        return f"ptr {self.name}"

    @property
    def address(self) -> Lanes:
        return Lanes(self.code, I64, 1, self.code.assign(f"ptrtoint {self} to i64"))

    @property
    def _stored(self) -> DType:
        return U8 if self.dtype is BOOL else self.dtype

    def to(self, dtype: DType) -> "Pointer":
        return Pointer(self.code, self.name, dtype)

    def __add__(self, elements: Lanes | int) -> "Pointer":
        offset = self.code.index(elements)
        if offset.number == 0:
            return self
        name = self.code.assign(f"getelementptr {type_name(self._stored)}, {self}, {offset}")
        return Pointer(self.code, name, self.dtype)

    def _loaded(self, name: str, width: int) -> Lanes:
        value = Lanes(self.code, self._stored, width, name)
        return value.differs(0) if self.dtype is BOOL else value

    def _storable(self, value: Operand, width: int = 1) -> Lanes:
        value = value if isinstance(value, Lanes) else self.code.constant(value, self.dtype)
        return (value.bits if self.dtype is BOOL else value).spread(max(width, value.width))

    def load(self, width: int = 1) -> Lanes:
        kind = type_name(self._stored, width)
        return self._loaded(self.code.assign(f"load {kind}, {self}, align 1"), width)

    def store(self, value: Operand, width: int = 1, around_cache: bool = False) -> None:
        how = "align 16, !nontemporal !0" if around_cache else "align 1"
        self.code.write(f"store {self._storable(value, width)}, {self}, {how}")

    def read(self, offsets: Lanes) -> Lanes:
        width = offsets.width
        if width == 1:
            return (self + offsets).load()
        if isinstance(offsets, Ramp) and offsets.step == 1:
            return (self + offsets.first).load(width)
        if isinstance(offsets, Ramp) and offsets.step == -1:
            return (self + offsets.last).load(width).pick(range(width)[::-1])
        every = self.code.constant(True, BOOL)
        return self.gather(offsets, every, self.code.constant(0, self.dtype))

    def write(self, offsets: Lanes, value: Lanes) -> None:
        """A scalar goes to every lane's place. At one place, the last lane wins."""
        if offsets.width == 1:
            (self + offsets).store(value.lane(value.width - 1))
        elif isinstance(offsets, Ramp) and offsets.step == 1:
            (self + offsets.first).store(value, offsets.width)
        else:
            self.scatter(offsets, self.code.constant(True, BOOL), value)

    def gather(self, offsets: Lanes, mask: Lanes, pad: Lanes) -> Lanes:
        width = offsets.width
        suffix, *places = self._masked(offsets, mask)
        kind, pad = type_name(self._stored, width), self._storable(pad, width)
        return self._loaded(
            self.code.call(kind, f"llvm.masked.gather.{suffix}", *places, pad), width
        )

    def scatter(self, offsets: Lanes, mask: Lanes, value: Lanes) -> None:
        suffix, *places = self._masked(offsets, mask)
        value = self._storable(value, offsets.width)
        self.code.call("void", f"llvm.masked.scatter.{suffix}", value, *places)

    def _masked(self, offsets: Lanes, mask: Lanes) -> tuple[str, ...]:
        """The end of a masked intrinsic's name, and its addresses, alignment and mask."""
        width, element = offsets.width, type_name(self._stored)
        places = self.code.assign(f"getelementptr {element}, {self}, {offsets}")
        suffix = f"{mangled(self._stored, width)}.v{width}p0"
        return suffix, f"<{width} x ptr> {places}", "i32 1", str(mask.spread(width))

    def copy_from(self, source: "Pointer", elements: Lanes) -> None:
        size = elements * self.dtype.size
        self.code.call("void", "llvm.memcpy.p0.p0.i64", self, source, size, "i1 false")

    def prefetch(self) -> None:
        """Into the second-level cache. Any address will do: a prefetch never faults."""
        self.code.call("void", "llvm.prefetch.p0", self, "i32 0", "i32 2", "i32 1")

    # ------------------------------------------------------------ shared between threads

    def observe(self) -> Lanes:
        kind, size = type_name(self.dtype), self.dtype.size
        return self._loaded(
            self.code.assign(f"load atomic {kind}, {self} seq_cst, align {size}"), 1
        )

    def update(self, operation: str, value: Operand) -> Lanes:
        """An atomic read-modify-write, by LLVM's name for it. Gives the old value."""
        text = f"atomicrmw {operation} {self}, {self._storable(value)} seq_cst"
        return self._loaded(self.code.assign(text), 1)

    def exchange_if(self, expected: Lanes, new: Lanes) -> Lanes:
        """Compare-and-swap of integers. Gives the old value."""
        pair = self.code.assign(f"cmpxchg {self}, {expected}, {new} seq_cst seq_cst")
        return self._loaded(self.code.assign(f"extractvalue {{{new.type}, i1}} {pair}, 0"), 1)


class Record:
    """A ctypes structure of 64-bit fields, as compiled code sees it: `record.name` is a Pointer."""

    def __init__(self, layout: type[ctypes.Structure], address: Lanes) -> None:
        self.address = address
        self._layout = layout

    def __getattr__(self, field: str) -> Pointer:
        offset: int = getattr(self._layout, field).offset
        return Pointer.at(self.address) + offset // 8


class Writable(Protocol):
    def write(self, index: Index, value: Lanes) -> None: ...


@dataclass(frozen=True)
class Strided:
    """A tile, or a whole view, in memory. Strides count elements."""

    start: Pointer
    strides: tuple[Lanes, ...]

    @staticmethod
    def packed(start: Pointer, shape: Shape) -> "Strided":
        steps = (math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        return Strided(start, tuple(map(start.code.constant, steps)))

    def offset(self, index: Index) -> Lanes:
        total = self.start.code.zero
        for position, stride in zip(index, self.strides, strict=True):
            if position.number != 0:
                total += position * stride
        return total

    def read(self, index: Index) -> Lanes:
        return self.start.read(self.offset(index))

    def write(self, index: Index, value: Lanes) -> None:
        self.start.write(self.offset(index), value)


class Scratch:
    """Lays out a thread's scratch memory. Freed stretches are used again, while still in cache."""

    def __init__(self, start: Pointer) -> None:
        self._start = start.to(U8)
        self._taken: dict[object, range] = {}
        self.size = 0

    def take(self, owner: object, dtype: DType, elements: int) -> Pointer:
        size = -(-elements * dtype.size // LINE) * LINE
        if size % 4096 == 0:
            size += 3 * LINE  # tiles an integer of pages apart would collide in the cache
        start = 0
        for stretch in sorted(self._taken.values(), key=lambda stretch: stretch.start):
            if stretch.start >= start + size:
                break
            start = stretch.stop
        self._taken[owner] = range(start, start + size)
        self.size = max(self.size, start + size)
        return (self._start + start).to(dtype)

    def free(self, owner: object) -> None:
        self._taken.pop(owner, None)
