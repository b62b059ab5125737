"""Gives a stencil a second body, for the blocks whose whole halo is inside the arrays.

There a clamped or wrapped gather is a plain box, and no load needs a mask. So

    Y(BID) = X[(BID * 256 + ARANGE(256) + 1) MOD N] - X(BID)

is two loads at constant distances from one address, in every block but the last. In that body each
box gets a view of its own that fits it exactly, from which later passes see that it is inside.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from tilebasic.devices.gpu.addressing import contiguity
from tilebasic.devices.gpu.scheduled import ScheduledKernel, ScheduledRewriter
from tilebasic.ir import ops
from tilebasic.ir.affine import Limits, Line, Lines, lines_along, unbroadcast
from tilebasic.ir.core import Block, Op, Shape, Value, View
from tilebasic.ir.evaluate import SCALAR_OPS
from tilebasic.ir.facts import Facts

_LEAST_READS = 3  # of one array
_MOST_AXES = 2  # that have a halo. With more, too many blocks are at some edge.


class _Box(NamedTuple):
    origin: tuple[Value, ...]  # in the new kernel
    shape: Shape


def split_interiors(kernel: ScheduledKernel) -> ScheduledKernel:
    body = kernel.body.ops
    reads = [op for op in body if isinstance(op, ops.Load | ops.Gather) and op.result.size > 1]
    counts = Counter((op.view, op.result.size) for op in reads)
    has_much_else = any(op.blocks or isinstance(op, ops.Mma | ops.Print | ops.Take) for op in body)
    if has_much_else or max(counts.values(), default=0) < _LEAST_READS:
        return kernel
    splitter = _Splitter(kernel)
    split = splitter.run()
    return split if splitter.is_stencil else kernel


def unaligned_stencils(kernel: ScheduledKernel, facts: Facts) -> set[int]:
    """The sizes of tiles that are read several times from one array, not all of them in vectors."""
    reads: dict[tuple[object, int], list[bool]] = defaultdict(list)
    for block in kernel.body.all_blocks():
        for op in block.ops:
            if isinstance(op, ops.Load | ops.Gather) and op.result.size > 1:
                run = contiguity(op, facts)
                reads[(block, op.view.array), op.result.size].append(bool(run and run.vector > 1))
    return {size for (_, size), x in reads.items() if len(x) >= _LEAST_READS and not all(x)}


class _Splitter(ScheduledRewriter):
    def __init__(self, kernel: ScheduledKernel) -> None:
        super().__init__(kernel)
        self.early = {*kernel.body.args, *kernel.setup.own_values()}  # scalars that read no memory
        self.early.update(scalar.value for scalar in kernel.scalars)
        self.boxes: dict[Op, _Box] = {}
        self.tests: list[Value] = []
        self.is_stencil = False

    def inline(self, old: Block, args: Sequence[Value]) -> tuple[Value, ...]:
        if old is not self.kernel.body:
            return super().inline(old, args)
        b, first, rest = self.b, Block(old.args), Block()
        for op in old.ops:
            is_early = isinstance(op, SCALAR_OPS) and self.early.issuperset(op.operands)
            (first if is_early else rest).ops.append(op)
            self.early.update(op.results if is_early else ())
        super().inline(first, args)
        boxes: dict[Op, _Box] = {
            op: box for op in rest.ops if isinstance(op, ops.Access) and (box := self._box(op))
        }
        self.is_stencil = self._overlap(boxes)
        is_interior = self.tests[0] if self.tests else b.constant(False)
        for test in self.tests[1:]:
            is_interior = b.map("and", is_interior, test)
        sides = Block(), Block()
        for side, self.boxes in zip(sides, (boxes, {}), strict=True):
            with b.inside(side):
                super().inline(rest, ())
        return b.emit(ops.If(is_interior, *sides))

    def _overlap(self, boxes: dict[Op, _Box]) -> bool:
        """Whether several boxes of one array are read, and some starts off its tile's edge."""
        reads = [op for op in boxes if isinstance(op, ops.Load | ops.Gather)]
        counts = Counter(op.view for op in reads)
        for view in counts:
            starts = zip(*(boxes[op].origin for op in reads if op.view == view), strict=True)
            if sum(len(set(along)) > 1 for along in starts) > _MOST_AXES:
                return False
        return any(counts[op.view] >= _LEAST_READS and _is_shifted(op) for op in reads)

    def _box(self, op: ops.Access) -> _Box | None:
        """Where the access is in an interior block. Adds the tests that it is there."""
        view = op.view
        if not self.early.issuperset((view.offset, *view.extents, *view.strides)):
            return None
        axes: list[tuple[Lines, Line | None, int]] = []
        if isinstance(op, ops.Gather) and op.result.size > 1:
            indices = list(map(unbroadcast, op.indices))
            long = [
                x.shape.index(x.size) if x.size in x.shape else -1 for x in indices if x.size > 1
            ]
            if long != [axis for axis, n in enumerate(op.result.shape) if n > 1]:
                return None
            for index in indices:
                lines = lines_along(self, index.size, self.early.__contains__)
                line = lines.of_lanes(index)
                is_run = line and line.slope == (index.size > 1)
                axes.append((lines, line if is_run else None, index.size))
        elif isinstance(op, ops.Load | ops.Store) and self.early.issuperset(op.origin):
            shape = op.shape if isinstance(op, ops.Load) else op.value.shape
            lines = lines_along(self, 1, self.early.__contains__)
            axes = [(lines, Line(self.new(x), 1), n) for x, n in zip(op.origin, shape, strict=True)]
        found = [line for _, line, _ in axes if line]
        if len(found) < len(view.extents):
            return None
        for (lines, _, length), line, extent in zip(axes, found, view.extents, strict=True):
            self._require(lines.within(line, self.new(extent)), length)
        return _Box(tuple(line.start for line in found), tuple(n for _, _, n in axes))

    def _require(self, limits: Limits, length: int) -> None:
        for position, is_end in limits:
            order = (length, position) if is_end else (position, 0)
            self.tests.append(self.b.map("le", *order))

    def rewrite(self, op: Op) -> Sequence[Value]:
        if not (isinstance(op, ops.Access) and (box := self.boxes.get(op))):
            return self.copy(op)
        b, new = self.b, op.with_operands(self.new)
        offset = new.view.offset
        for start, stride in zip(box.origin, new.view.strides, strict=True):
            offset = b.map("add", offset, b.map("mul", start, stride))
        view = View(new.view.array, offset, tuple(map(b.constant, box.shape)), new.view.strides)
        origin = tuple(b.constant(0) for _ in box.shape)
        if isinstance(new, ops.Store):
            return b.emit(ops.Store(view, origin, new.value))
        assert isinstance(new, ops.Load | ops.Gather)
        return (b.reshape(b.value(ops.Load(view, origin, box.shape, new.pad)), op.result.shape),)


def _is_shifted(op: ops.Load | ops.Gather) -> bool:
    if isinstance(op, ops.Gather):
        return True
    sums = (
        (x.op, n) for x, n in zip(op.origin, op.shape, strict=True) if isinstance(x.op, ops.Map)
    )
    return any(x.function == "add" and (ops.constant_of(x.args[1]) or 0) % n for x, n in sums)
