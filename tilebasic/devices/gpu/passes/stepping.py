"""Gives whole vectors to loads and stores that step along memory, as `X[0 TO 127 STEP 2]` does.

A load takes the elements in between too, and picks its own, which costs nothing in registers.
Stores whose elements interleave become one:

    even = X[0 TO 127 STEP 2]                 all = X[0 TO 127]
    Y[0 TO 127 STEP 2] = a           ->       even = all[0 TO 127 STEP 2]
    Y[1 TO 127 STEP 2] = b                    Y[0 TO 127] = a and b, interleaved
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

from tilebasic.devices.gpu.addressing import contiguity, shape_of
from tilebasic.devices.gpu.layouts import VECTOR_BYTES
from tilebasic.ir import ops
from tilebasic.ir.builder import OpBuilder
from tilebasic.ir.core import Block, Kernel, Op, Value, View, with_item
from tilebasic.ir.facts import Facts, Linear
from tilebasic.ir.rewrite import Rewriter, written_groups
from tilebasic.ir.simplify import simplify


class _Stepped(NamedTuple):
    axis: int
    step: int
    aligned: Linear  # the part of the view's offset that is a multiple of a vector
    rest: Linear  # which is less than the step


def widen_stepped(kernel: Kernel) -> Kernel:
    boxes = [op for op in kernel.walk() if isinstance(op, ops.Load | ops.Store) and _step_of(op)]
    return simplify(_Densifying(kernel, boxes).run()) if boxes else kernel


def _step_of(op: ops.Load | ops.Store) -> tuple[int, int] | None:
    """An axis whose elements are a few apart, and how many, if no axis has neighbours."""
    vector, shape = VECTOR_BYTES // op.view.array.dtype.size, shape_of(op)
    steps = {ops.constant_of(x): axis for axis, x in enumerate(op.view.strides) if shape[axis] > 1}
    fitting = (n for n in (2, 4) if n in steps and n < vector <= n * shape[steps[n]])
    return None if 1 in steps else next(((steps[n], n) for n in fitting), None)


class _Densifying(Rewriter):
    def __init__(self, kernel: Kernel, boxes: Sequence[ops.Load | ops.Store]) -> None:
        super().__init__(kernel)
        self.facts, self.written = Facts.of(kernel), written_groups(kernel)
        self.stepped: dict[Op, _Stepped] = {op: x for op in boxes if (x := self._split(op))}
        groups = [group for block in kernel.body.all_blocks() for group in self._groups(block)]
        self.groups = {store: group for group in groups for store in group}

    def _split(self, op: ops.Load | ops.Store) -> _Stepped | None:
        (axis, step), facts = _step_of(op) or (0, 0), self.facts
        vector = VECTOR_BYTES // op.view.array.dtype.size
        aligned, rest, low, high = Linear(), Linear(), 0, 0
        for term, factor in facts.linear(op.view.offset).items():
            if term is None:
                aligned[None], rest[None] = factor - factor % vector, factor % vector
                low, high = low + rest[None], high + rest[None]
            elif factor * facts.range(term).divisor % vector == 0:
                aligned[term] = factor
            else:
                rest[term], ends = factor, [factor * end for end in facts.range(term)[:2]]
                low, high = low + min(ends), high + max(ends)
        found, b = _Stepped(axis, step, aligned, rest), OpBuilder()
        shape = with_item(shape_of(op), axis, shape_of(op)[axis] * step)
        view, origin = _dense(b, op, found, _total(b, aligned), op.view.extents[axis])
        run = contiguity(ops.Load(view, origin, shape, view.offset), facts)
        return found if run and run.vector == vector and 0 <= low <= high < step else None

    def _groups(self, block: Block) -> list[list[ops.Store]]:
        """Stores that fill each other's gaps, with no other access to that memory among them."""
        groups: list[list[ops.Store]] = []
        waiting: dict[int, list[ops.Store]] = {}
        for op in block.ops:
            touched = {x.view.array.group for x in op.walk() if isinstance(x, ops.Access)}
            earlier = [store for group in touched for store in waiting.pop(group, ())]
            if isinstance(op, ops.Store) and self._place(op) is not None:
                fits = all(self._is_beside(op, other) for other in earlier)
                group = waiting[op.view.array.group] = [*earlier, op] if fits else [op]
                groups += [group] * (len(group) == self.stepped[op].step)
        return groups

    def _place(self, store: ops.Store) -> int | None:
        """Which of each few neighbours it writes."""
        found = self.stepped.get(store)
        return found.rest.get(None, 0) if found and not any(found.rest) else None

    def _is_beside(self, store: ops.Store, other: ops.Store) -> bool:
        def key(op: ops.Store) -> tuple[object, ...]:
            view, (axis, _, aligned, _) = op.view, self.stepped[op]
            terms = {term: factor for term, factor in aligned.items() if factor}
            extents = view.extents[:axis], view.extents[axis + 1 :]
            return view.array, terms, extents, view.strides, op.origin, op.value.shape

        return key(store) == key(other) and self._place(store) != self._place(other)

    def rewrite(self, op: Op) -> Sequence[Value]:
        if isinstance(op, ops.Store) and op in self.groups:
            if op is self.groups[op][-1]:
                self._store(self.groups[op])
            return ()
        if isinstance(op, ops.Load) and op in self.stepped:
            array = op.view.array
            # What lies between its elements must be the array's, and no other block's to write.
            if array.is_in_vectors and array.group not in self.written:
                return (self._load(op.with_operands(self.new), self.stepped[op]),)
        return self.copy(op)

    def _sum(self, terms: Linear) -> Value:
        return _total(self.b, {x and self.new(x): factor for x, factor in terms.items()})

    def _load(self, load: ops.Load, found: _Stepped) -> Value:
        b, (axis, step, aligned, rest), shape = self.b, found, load.shape
        each = VECTOR_BYTES // load.view.array.dtype.size // step  # of a vector's elements
        count = load.view.extents[axis]
        whole = b.map("mul", b.map("floordiv", b.map("add", count, each - 1), each), each)
        view, origin = _dense(b, load, found, self._sum(aligned), whole)
        wide = b.value(ops.Load(view, origin, with_item(shape, axis, shape[axis] * step), load.pad))
        lanes, which = tuple(b.iota(shape, at) for at in range(len(shape))), self._sum(rest)

        def pick(first: int) -> Value:
            along = b.map("add", b.map("mul", lanes[axis], step), first)
            return b.value(ops.Take(wide, with_item(lanes, axis, along)))

        tile = pick(0)
        for first in range(1, step):
            tile = b.map("select", b.map("eq", which, first), pick(first), tile)
        is_inside = b.map("lt", lanes[axis], b.map("sub", count, load.origin[axis]))
        return b.map("select", is_inside, tile, load.pad)

    def _store(self, group: list[ops.Store]) -> None:
        """Views of different lengths, as at the end of an odd row, keep their own stores."""
        b, found = self.b, self.stepped[group[0]]
        stores = {self._place(op): op.with_operands(self.new) for op in group}
        (axis, step, aligned, _), first = found, stores[0]
        count, shape = first.view.extents[axis], first.value.shape
        with b.inside(Block()) as together:
            wide = with_item(shape, axis, shape[axis] * step)
            lanes = tuple(b.iota(wide, at) for at in range(len(wide)))
            indices = with_item(lanes, axis, b.map("floordiv", lanes[axis], step))
            tile, *others = (b.value(ops.Take(stores[at].value, indices)) for at in range(step))
            for at, other in enumerate(others, 1):
                tile = b.map(
                    "select", b.map("eq", b.map("mod", lanes[axis], step), at), other, tile
                )
            b.emit(ops.Store(*_dense(b, first, found, self._sum(aligned), count), tile))
        with b.inside(Block()) as apart:
            for store in stores.values():
                b.emit(store)
        tests = [b.map("eq", store.view.extents[axis], count) for store in stores.values()]
        b.emit(ops.If(reduce(lambda x, y: b.map("and", x, y), tests), together, apart))


def _total(b: OpBuilder, terms: Linear) -> Value:
    parts = (b.map("mul", x, factor) if x else b.constant(factor) for x, factor in terms.items())
    return reduce(lambda x, y: b.map("add", x, y), parts, b.constant(0))


def _dense(
    b: OpBuilder, op: ops.Load | ops.Store, found: _Stepped, offset: Value, count: Value
) -> tuple[View, tuple[Value, ...]]:
    """The view that has every element along the stepped axis, and the tile's origin in it."""
    axis, step, *_ = found
    extents = with_item(op.view.extents, axis, b.map("mul", count, step))
    strides = with_item(op.view.strides, axis, b.constant(1))
    origin = with_item(op.origin, axis, b.map("mul", op.origin[axis], step))
    return replace(op.view, offset=offset, extents=extents, strides=strides), origin
