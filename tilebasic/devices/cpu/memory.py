"""Addresses, and tiles that lie in memory."""

import ctypes
import math
import operator
from dataclasses import dataclass
from itertools import accumulate
from typing import Protocol

from tilebasic.devices.cpu.transpose import side_by_side
from tilebasic.devices.llvm.text import Writer
from tilebasic.devices.llvm.vectors import Operand, Ramp, Vector, constant, mangled, type_name
from tilebasic.ir.axes import replaced
from tilebasic.ir.core import Shape, Type
from tilebasic.semantics.dtypes import BOOL, I64, U8, DType

Index = tuple[Vector, ...]
LINE = 64  # bytes in a cache line
_MOST_INTERLEAVED = 4  # the longest step at which lanes are picked out of one plain load
_LOCAL_BYTES, _MOST_LOCALS = 128, 8


@dataclass(frozen=True)
class Pointer:
    """The address of an element. Only atomics, and stores around the cache, need it aligned."""

    code: Writer
    name: str
    dtype: DType
    group: int | None = None  # of arrays that may overlap, if LLVM is to know that no others do

    @staticmethod
    def at(address: Vector, dtype: DType = I64) -> "Pointer":
        return Pointer(address.code, address.code.assign(f"inttoptr {address} to ptr"), dtype)

    def __str__(self) -> str:
        return f"ptr {self.name}"

    @property
    def address(self) -> Vector:
        return Vector(self.code, I64, 1, self.code.assign(f"ptrtoint {self} to i64"))

    @property
    def stored(self) -> DType:
        return U8 if self.dtype is BOOL else self.dtype

    @property
    def _tag(self) -> str:
        if self.group is None:
            return ""
        kind = f'!{{!"group {self.group}", !{{!"arrays"}}, i64 0}}'
        return f", !tbaa !{{{kind}, {kind}, i64 0}}"

    def to(self, dtype: DType) -> "Pointer":
        return Pointer(self.code, self.name, dtype)

    def __add__(self, elements: Vector | int) -> "Pointer":
        offset = elements if isinstance(elements, Vector) else constant(self.code, elements)
        if offset.number == 0:
            return self
        name = self.code.assign(f"getelementptr {type_name(self.stored)}, {self}, {offset}")
        return Pointer(self.code, name, self.dtype, self.group)

    def _loaded(self, name: str, width: int) -> Vector:
        value = Vector(self.code, self.stored, width, name)
        return value.differs(0) if self.dtype is BOOL else value

    def _storable(self, value: Operand, width: int = 1) -> Vector:
        value = value if isinstance(value, Vector) else constant(self.code, value, self.dtype)
        return (value.bits if self.dtype is BOOL else value).spread(max(width, value.width))

    def load(self, width: int = 1) -> Vector:
        kind = type_name(self.stored, width)
        return self._loaded(self.code.assign(f"load {kind}, {self}, align 1{self._tag}"), width)

    def store(self, value: Operand, width: int = 1, around_cache: bool = False) -> None:
        how, value = (
            "align 16, !nontemporal !0" if around_cache else "align 1",
            self._storable(value, width),
        )
        if value.width == 3 and self.stored.size == 1:  # LLVM aborts on some of these, for Arm
            for lane in range(3):
                self.code.write(f"store {value.lane(lane)}, {self + lane}, align 1{self._tag}")
            return
        self.code.write(f"store {value}, {self}, {how}{self._tag}")

    def read(self, offsets: Vector) -> Vector:
        width = offsets.width
        if width == 1:
            return (self + offsets).load()
        if isinstance(offsets, Ramp) and offsets.step == 1:
            return (self + offsets.first).load(width)
        if isinstance(offsets, Ramp) and offsets.step == -1:
            return (self + offsets.last).load(width).pick(range(width)[::-1])
        if isinstance(offsets, Ramp) and 1 < offsets.step <= _MOST_INTERLEAVED:
            span = offsets.step * (width - 1) + 1
            return (self + offsets.first).load(span).pick(range(0, span, offsets.step))
        if isinstance(offsets, Ramp):
            return (self + offsets.first).read_apart(offsets.like(offsets.step), width)
        every = constant(self.code, True, BOOL)
        return self.gather(offsets, every, constant(self.code, 0, self.dtype))

    def read_apart(self, step: Vector, width: int) -> Vector:
        """Scalar addresses cost less than a vector of them, which would be taken apart."""
        places = accumulate([step] * (width - 1), operator.add, initial=self)
        return side_by_side([place.load() for place in places])

    def load_some(self, mask: Vector, pad: Vector) -> Vector:
        """Neighbours. The lanes that the mask leaves out are not touched."""
        name, pad = (
            f"llvm.masked.load.{mangled(self.stored, mask.width)}.p0",
            pad.spread(mask.width),
        )
        return self._loaded(self.code.call(pad.type, name, self, "i32 1", mask, pad), mask.width)

    def write(self, offsets: Vector, value: Vector) -> None:
        """A scalar goes to every lane's place. At one place, the last lane wins."""
        if offsets.width == 1:
            (self + offsets).store(value.lane(value.width - 1))
        elif isinstance(offsets, Ramp) and offsets.step == 1:
            (self + offsets.first).store(value, offsets.width)
        elif isinstance(offsets, Ramp):
            first = self + offsets.first
            for lane in range(offsets.width):
                (first + offsets.like(offsets.step) * lane).store(value.lane(lane))
        else:
            self.scatter(offsets, constant(self.code, True, BOOL), value)

    def gather(self, offsets: Vector, mask: Vector, pad: Vector) -> Vector:
        width = offsets.width
        suffix, *places = self._masked(offsets, mask, pad)
        kind, pad = type_name(self.stored, width), self._storable(pad, width)
        return self._loaded(
            self.code.call(kind, f"llvm.masked.gather.{suffix}", *places, pad), width
        )

    def scatter(self, offsets: Vector, mask: Vector, value: Vector) -> None:
        suffix, *places = self._masked(offsets, mask)
        value = self._storable(value, offsets.width)
        self.code.call("void", f"llvm.masked.scatter.{suffix}", value, *places)

    def _masked(self, offsets: Vector, mask: Vector, pad: Vector | None = None) -> tuple[str, ...]:
        """The end of a masked intrinsic's name, and its addresses, alignment and mask.

        Most CPUs would take a branch for each lane of a mask, so those lanes get a spare element.
        """
        code, width, element = self.code, offsets.width, type_name(self.stored)
        places = code.assign(f"getelementptr {element}, {self}, {offsets}")
        if mask.number is None:
            spare, kind = Pointer(code, code.slot(element), self.dtype), f"<{width} x ptr>"
            if pad:
                spare.store(pad)
            nowhere = code.assign(f"getelementptr i8, {spare}, <{width} x i64> zeroinitializer")
            places = code.assign(f"select {mask}, {kind} {places}, {kind} {nowhere}")
            mask = constant(code, True, BOOL)
        suffix = f"{mangled(self.stored, width)}.v{width}p0"
        return suffix, f"<{width} x ptr> {places}", "i32 1", str(mask.spread(width))

    def copy_from(self, source: "Pointer", elements: Vector) -> None:
        size = elements * self.dtype.size
        self.code.call("void", "llvm.memcpy.p0.p0.i64", self, source, size, "i1 false")

    def prefetch(self) -> None:
        """Into the second-level cache. Any address will do: a prefetch never faults."""
        self.code.call("void", "llvm.prefetch.p0", self, "i32 0", "i32 2", "i32 1")

    # ------------------------------------------------------------ shared between threads

    def observe(self) -> Vector:
        kind, size = type_name(self.dtype), self.dtype.size
        return self._loaded(
            self.code.assign(f"load atomic {kind}, {self} seq_cst, align {size}"), 1
        )

    def update(self, operation: str, value: Operand) -> Vector:
        """An atomic read-modify-write, by LLVM's name for it. Gives the old value."""
        text = f"atomicrmw {operation} {self}, {self._storable(value)} seq_cst"
        return self._loaded(self.code.assign(text), 1)

    def exchange_if(self, expected: Vector, new: Vector) -> Vector:
        """Compare-and-swap of integers. Gives the old value."""
        pair = self.code.assign(f"cmpxchg {self}, {expected}, {new} seq_cst seq_cst")
        return self._loaded(self.code.assign(f"extractvalue {{{new.type}, i1}} {pair}, 0"), 1)


class Struct:
    """A ctypes structure of 64-bit fields, as compiled code sees it: `record.name` is a Pointer."""

    def __init__(self, layout: type[ctypes.Structure], address: Vector) -> None:
        self.address = address
        self._layout = layout

    def __getattr__(self, field: str) -> Pointer:
        offset: int = getattr(self._layout, field).offset
        return Pointer.at(self.address) + offset // 8


class Writable(Protocol):
    def write(self, index: Index, value: Vector) -> None: ...


@dataclass(frozen=True)
class MemRef:
    """A tile, or a whole view, in memory. Strides count elements."""

    start: Pointer
    strides: tuple[Vector, ...]

    @staticmethod
    def packed(start: Pointer, shape: Shape) -> "MemRef":
        steps = (math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        return MemRef(start, tuple(constant(start.code, step) for step in steps))

    def offset(self, index: Index) -> Vector:
        total = constant(self.start.code, 0)
        for position, stride in zip(index, self.strides, strict=True):
            if position.number != 0:
                total += position * stride
        return total

    def read(self, index: Index) -> Vector:
        match [axis for axis, at in enumerate(index) if at.width > 1]:
            case [axis] if (
                isinstance(at := index[axis], Ramp) and self.strides[axis].number is None
            ):
                first = self.start + self.offset(replaced(index, axis, at.first))
                return first.read_apart(self.strides[axis] * at.step, at.width)
        return self.start.read(self.offset(index))

    def write(self, index: Index, value: Vector) -> None:
        self.start.write(self.offset(index), value)


class ScratchAllocator:
    """Lays out a thread's scratch memory. Freed stretches are used again, while still in cache."""

    def __init__(self, start: Pointer) -> None:
        self._start = start.to(U8)
        self._taken: dict[object, range] = {}
        self.size = 0
        self._locals = 0

    def local(self, kind: Type) -> Pointer | None:
        """Room on the stack for a tile of a few vectors, which LLVM can then keep in registers."""
        if kind.size * kind.dtype.size > _LOCAL_BYTES or self._locals == _MOST_LOCALS:
            return None
        self._locals += 1
        code = self._start.code
        return Pointer(code, code.slot(f"[{_LOCAL_BYTES} x i8], align 16"), kind.dtype)

    def take(self, owner: object, dtype: DType, elements: int) -> Pointer:
        size = -(-elements * dtype.size // LINE) * LINE
        if size % 4096 == 0:
            size += 3 * LINE  # tiles a multiple of the page size apart would collide in the cache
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
