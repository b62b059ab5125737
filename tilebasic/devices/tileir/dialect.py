"""Tile IR's types, and its ops on shapes and control flow, as methods that append them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tilebasic.devices.tileir.bytecode import (
    AttributeTag,
    Field,
    ModuleWriter,
    Numbered,
    Opcode,
    Region,
    TypeTag,
    encode,
    fixed,
    signed,
)
from tilebasic.ir.core import Number, Shape, with_item
from tilebasic.semantics.dtypes import BOOL, F8E8M0, I32, U8, U16, U32, U64, DType


@dataclass(frozen=True)
class PointerTo:
    target: DType


# Tile IR's integers have no sign, so a `DType` says more than the bytecode does.
Element = DType | PointerTo | TypeTag
TileType = tuple[Element, Shape]
TOKEN: TileType = TypeTag.TOKEN, ()
UNSIGNED = {dtype.bits: dtype for dtype in (U8, U16, U32, U64)}


@dataclass(frozen=True)
class TileValue(Numbered):
    """A tile, or a token that orders accesses to memory."""

    element: Element
    shape: Shape

    @property
    def dtype(self) -> DType:
        assert isinstance(self.element, DType)
        return self.element

    @property
    def type(self) -> TileType:
        return self.element, self.shape


Values = Sequence[TileValue]


class TileWriter(ModuleWriter):
    def element_type(self, element: Element) -> int:
        if isinstance(element, PointerTo):
            return self.types.add(TypeTag.POINTER, 0, self.element_type(element.target))
        if isinstance(element, DType):
            is_float = element.is_float and element is not F8E8M0  # which we hold as its bits
            integer = "I1" if element is BOOL else f"I{element.bits}"
            element = TypeTag[element.name if is_float else integer]
        return self.types.add(element)

    def tile_type(self, element: Element, shape: Shape) -> int:
        kind = self.element_type(element)
        is_token = element is TypeTag.TOKEN
        return kind if is_token else self.types.add(TypeTag.TILE, kind, fixed(8, shape))

    def emit(
        self,
        opcode: Opcode,
        types: Sequence[TileType],
        *fields: Field,
        regions: Sequence[Region] = (),
    ) -> list[TileValue]:
        numbers = self.op(opcode, [self.tile_type(*t) for t in types], *fields, regions=regions)
        return [TileValue(number, *kind) for number, kind in zip(numbers, types, strict=True)]

    def value(self, opcode: Opcode, kind: TileType, *fields: Field) -> TileValue:
        return self.emit(opcode, [kind], *fields)[0]

    # ------------------------------------------------------------ making and moving tiles

    def constant(self, number: Number, dtype: DType = I32, shape: Shape = ()) -> TileValue:
        data = b"\xff" if dtype is BOOL and number else np.asarray(number, dtype.numpy).tobytes()
        return self.value(Opcode.CONSTANT, (dtype, shape), self.constants.add(len(data), data))

    def zeroed_global(self, dtype: DType, count: int) -> TileValue:
        """A pointer to new memory that lasts as long as the module."""
        name = self.strings[f"global{len(self.globals)}".encode()]
        zero = self.constants.add(dtype.size, bytes(dtype.size))
        self.globals.append(encode(name, self.tile_type(dtype, (count,)), zero, 256, 0, 0))
        return self.value(Opcode.GET_GLOBAL, (PointerTo(dtype), ()), name)

    def attribute(self, number: Number, dtype: DType) -> bytes:
        """A number of 32 or 64 bits."""
        data = np.asarray(number, dtype.numpy).tobytes()
        bits = int.from_bytes(data, "little", signed=dtype.is_float and dtype.bits == 64)
        tag = AttributeTag.FLOAT if dtype.is_float else AttributeTag.INTEGER
        return encode(tag, self.element_type(dtype), signed(bits) if dtype.is_float else bits)

    def iota(self, shape: Shape) -> TileValue:
        """Each lane's number, in row-major order."""
        return self.reshape(self.value(Opcode.IOTA, (I32, (math.prod(shape),))), shape)

    def token(self, *earlier: TileValue) -> TileValue:
        """One that comes after all of these."""
        if not earlier:
            return self.value(Opcode.MAKE_TOKEN, TOKEN)
        return self.value(Opcode.JOIN_TOKENS, TOKEN, earlier) if earlier[1:] else earlier[0]

    def assume_multiple(self, x: TileValue, divisor: int) -> TileValue:
        predicate = encode(AttributeTag.DIV_BY, min(divisor, 1 << 30), 0)
        return self.value(Opcode.ASSUME, x.type, predicate, x) if divisor > 1 else x

    def assume_at_least(self, x: TileValue, low: int) -> TileValue:
        return self.value(Opcode.ASSUME, x.type, AttributeTag.BOUNDED, 1, signed(low), x)

    def bitcast(self, x: TileValue, element: Element) -> TileValue:
        if self.element_type(element) == self.element_type(x.element):
            return replace(x, element=element)
        return self.value(Opcode.BITCAST, (element, x.shape), x)

    def reshape(self, x: TileValue, shape: Shape) -> TileValue:
        return x if x.shape == shape else self.value(Opcode.RESHAPE, (x.element, shape), x)

    def broadcast(self, x: TileValue, shape: Shape) -> TileValue:
        x = self.reshape(x, (1,) * (len(shape) - len(x.shape)) + x.shape)
        return x if x.shape == shape else self.value(Opcode.BROADCAST, (x.element, shape), x)

    def permute(self, x: TileValue, order: Sequence[int]) -> TileValue:
        if list(order) == sorted(order):
            return x
        shape = tuple(x.shape[axis] for axis in order)
        return self.value(Opcode.PERMUTE, (x.element, shape), fixed(4, order), x)

    def extract(self, x: TileValue, axis: int, index: TileValue | int) -> TileValue:
        """The lanes at an index along an axis, which stays, with size 1."""
        indices = [self.constant(0)] * len(x.shape)
        indices[axis] = self.constant(index) if isinstance(index, int) else index
        return self.value(Opcode.EXTRACT, (x.element, with_item(x.shape, axis, 1)), [x, *indices])

    def cat(self, a: TileValue, b: TileValue, axis: int) -> TileValue:
        shape = with_item(a.shape, axis, a.shape[axis] + b.shape[axis])
        return self.value(Opcode.CAT, (a.element, shape), axis, a, b)

    def offset(self, pointer: TileValue, elements: TileValue | int) -> TileValue:
        by = self.constant(elements) if isinstance(elements, int) else elements
        return self.value(
            Opcode.OFFSET, (pointer.element, by.shape), self.broadcast(pointer, by.shape), by
        )

    def point_to(self, address: TileValue, dtype: DType) -> TileValue:
        """From a pointer to another type, or from an integer."""
        opcode = Opcode.PTR_TO_PTR if isinstance(address.element, PointerTo) else Opcode.INT_TO_PTR
        kind = PointerTo(dtype)
        return (
            address
            if address.element == kind
            else self.value(opcode, (kind, address.shape), address)
        )

    # ------------------------------------------------------------ control flow

    def build(
        self, types: Sequence[TileType], body: Callable[[Values], Values], end: Opcode
    ) -> tuple[Region, list[TileType]]:
        """A region whose `end` passes on what `body` returns, and the types of that."""
        with self.region([self.tile_type(*kind) for kind in types]) as region:
            pairs = zip(region.arguments, types, strict=True)
            results = body([TileValue(number, *kind) for number, kind in pairs])
            self.emit(end, [], results)
        return region, [x.type for x in results]

    def branch(
        self, condition: TileValue, then: Callable[[], Values], otherwise: Callable[[], Values]
    ) -> Values:
        first, types = self.build([], lambda _: then(), Opcode.YIELD)
        second, _ = self.build([], lambda _: otherwise(), Opcode.YIELD)
        return self.emit(Opcode.IF, types, condition, regions=[first, second])

    def count(
        self, start: TileValue, stop: TileValue, inits: Values, body: Callable[[Values], Values]
    ) -> Values:
        """`body` takes the counter and the carried values, and returns their next values."""
        step = self.constant(1, start.dtype)
        region, types = self.build([x.type for x in (start, *inits)], body, Opcode.CONTINUE)
        return self.emit(Opcode.FOR, types, 0, [start, stop, step, *inits], regions=[region])

    def repeat(
        self, condition: TileValue, inits: Values, body: Callable[[Values], Values]
    ) -> Values:
        """`body` takes the carried values, and returns the next condition and their next values."""

        def iteration(args: Values) -> Values:
            stay, _ = self.build([], lambda _: [], Opcode.YIELD)
            leave, _ = self.build([], lambda _: args[1:], Opcode.BREAK)
            self.emit(Opcode.IF, [], args[0], regions=[stay, leave])
            return body(args[1:])

        carried = [condition, *inits]
        region, types = self.build([x.type for x in carried], iteration, Opcode.CONTINUE)
        return self.emit(Opcode.LOOP, types[1:], carried, regions=[region])
