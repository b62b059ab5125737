"""Splits a kernel into one for each precomputed operand, and the main one that loads them.

An operand's part of the workspace is its tiles, one after another in the row-major order of its
space's variables. That part is the last array of its own kernel, and the main one has them all.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from tilebasic.devices.gpu.layouts import VECTOR_BYTES, axis_step
from tilebasic.devices.gpu.ops import transposing
from tilebasic.devices.gpu.passes.dependences import Read
from tilebasic.devices.gpu.precomputing.candidates import Candidate
from tilebasic.devices.gpu.precomputing.offers import MOST_BYTES
from tilebasic.ir import ops
from tilebasic.ir.builder import block_of
from tilebasic.ir.core import ArrayMemory, Block, Kernel, Op, Shape, Type, Value, View
from tilebasic.ir.rewrite import Rewriter
from tilebasic.ir.simplify import simplify
from tilebasic.semantics.dtypes import I64


class Split(NamedTuple):
    earlier: list[Kernel]
    main: Kernel


class _Part(NamedTuple):
    candidate: Candidate
    array: ArrayMemory

    @property
    def order(self) -> tuple[int, ...]:
        """From the operand's axes to those of its stored tile, and back."""
        shape = self.candidate.operand.shape
        return transposing(shape) if self.candidate.is_transposed else tuple(range(len(shape)))

    @property
    def box(self) -> Shape:
        return (1, *(self.candidate.operand.shape[axis] for axis in self.order))


def split(kernel: Kernel, chosen: Sequence[Candidate]) -> Split:
    first_group = 1 + max(array.group for array in kernel.arrays)
    parts = [
        _Part(x, ArrayMemory(name_of(x), x.operand.dtype, group, VECTOR_BYTES, small=True))
        for group, x in enumerate(chosen, first_group)
    ]
    earlier = [simplify(_Filling(kernel).run_for(part)) for part in parts]
    main = replace(kernel, arrays=(*kernel.arrays, *(part.array for part in parts)))
    return Split(earlier, simplify(_Loading(main, parts).run()))


def name_of(candidate: Candidate) -> str:
    reads = [
        inner for op in candidate.space.steps for inner in op.walk() if isinstance(inner, Read)
    ]
    largest = max(reads, key=lambda read: read.result.size, default=None)
    return f"the operand from {largest.view.array.name}" if largest else "a computed operand"


class _Addressing(Rewriter):
    def place(self, part: _Part) -> tuple[View, tuple[Value, ...]]:
        """The part, and the origin of the tile that the variables' values name."""
        b, found, box = self.b, part.candidate, part.box
        number = zero = b.constant(0)
        for value, first, count in (map(self.new, x) for x in found.space.variables):
            number = b.map("add", b.map("mul", number, count), b.map("sub", value, first))
        number = b.map("and", number, MOST_BYTES - 1)  # it is less anyway, and now fits 32 bits
        tiles = b.map("min", b.map("max", self.new(found.space.tiles), 0), found.offer.most_tiles)
        extents = (tiles, *map(b.constant, box[1:]))
        strides = tuple(b.constant(axis_step(box, axis)) for axis in range(len(box)))
        return View(part.array, zero, extents, strides), (number, *[zero] * (len(box) - 1))


class _Filling(_Addressing):
    def run_for(self, part: _Part) -> Kernel:
        b, kernel, (operand, _, space, *_) = self.b, self.kernel, part.candidate
        with b.inside(Block()) as setup:
            self.inline(kernel.setup, ())
            setup.yields = tuple(self.new(variable.length) for variable in space.variables)
        with b.inside(block_of(*[Type(I64)] * len(space.variables))) as body:
            for variable, coordinate in zip(space.variables, body.args, strict=True):
                self.replacements[variable.value] = b.map(
                    "add", coordinate, self.new(variable.first)
                )
            (tile,) = self.inline(Block(ops=space.steps, yields=(operand,)), ())
            stored = b.reshape(b.permute(tile, part.order), part.box)
            b.emit(ops.Store(*self.place(part), stored))
        arrays = (*kernel.arrays, part.array)
        return Kernel(kernel.name, arrays, kernel.scalars, setup, body, span=kernel.span)


class _Loading(_Addressing):
    def __init__(self, kernel: Kernel, parts: Sequence[_Part]) -> None:
        super().__init__(kernel)
        self.parts = {part.candidate.operand: part for part in parts}

    def rewrite(self, op: Op) -> Sequence[Value]:
        if not isinstance(op, ops.Mma):
            return self.copy(op)
        left, right = map(self._operand, (op.a, op.b))
        return self.b.emit(ops.Mma(left, right, self.new(op.acc), op.tf32))

    def _operand(self, old: Value) -> Value:
        if not (part := self.parts.get(old)):
            return self.new(old)
        b = self.b
        tile = b.value(ops.Load(*self.place(part), part.box, b.constant(0, old.dtype)))
        return b.permute(b.reshape(tile, part.box[1:]), part.order)
