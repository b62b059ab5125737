"""The backward kernel's grid, and what each of its blocks does.

Where blocks share a gradient or need scratch memory, there are only about as many as keep the
device busy. Each walks a *strip* of the forward kernel's blocks. With 1,000 rows and 4 strips,

    block 1 takes rows 1, 5, 9 ... 997, and then stores its sum of the gain's gradients as part 1
"""

from collections.abc import Sequence
from functools import reduce

from tilebasic.autodiff.activity import Read
from tilebasic.autodiff.scratch import BackwardBuilder
from tilebasic.autodiff.sweep import Sweep
from tilebasic.ir import ops
from tilebasic.ir.builder import OpBuilder, block_of
from tilebasic.ir.core import Block, Type, Value
from tilebasic.semantics.dtypes import BOOL, I64

_INDEX = Type(I64)


class Grid:
    """Its first axis is the strips, and the others are the forward axes that are not walked."""

    def __init__(
        self, b: BackwardBuilder, extents: Sequence[Value], axes: frozenset[int], blocks: Value
    ) -> None:
        """`axes` are those that are walked, by about `blocks` blocks."""
        self._b, self._extents, self._axes = b, extents, sorted(axes)
        others = [extent for axis, extent in enumerate(extents) if axis not in axes]
        self._count = _product(b, [extents[axis] for axis in self._axes])
        across = _product(b, others)
        wanted = b.map("floordiv", blocks, b.map("max", across, 1))
        b.strips = b.map("max", b.map("min", self._count, wanted), 1)
        b.setup.yields, b.slots = (b.strips, *others), b.map("mul", b.strips, across)
        self._body = block_of(*[_INDEX] * len(b.setup.yields))
        b.strip = self._body.args[0]

    def body(self, sweep: Sweep, guessing: Sweep | None) -> Block:
        b = self._b
        with b.inside(self._body):
            b.slot, *others = self._body.args
            for coordinate, extent in zip(others, b.setup.yields[1:], strict=True):
                b.slot = b.map("add", b.map("mul", b.slot, extent), coordinate)
            if guessing:
                with b.branch(b.map("not", self._walk(guessing))):
                    self._walk(sweep)
            elif self._axes:
                self._walk(sweep)
            else:
                sweep.block(self._coordinates(sweep, b.constant(0)))
        return self._body

    def _walk(self, sweep: Sweep) -> Value:
        """Gives whether all its guesses were right."""
        b, strip = self._b, self._b.strip
        with b.inside(block_of(_INDEX, Type(BOOL))) as trip:
            number = b.map("add", strip, b.map("mul", trip.args[0], b.strips))
            last = b.map("max", b.map("sub", self._count, 1), 0)  # which tells passes its range
            shares = sweep.block(self._coordinates(sweep, b.map("min", number, last)))
            totals = tuple(Value(share.type) for _, share in shares)
            sums = (b.map("add", x, y) for x, (_, y) in zip(totals, shares, strict=True))
            is_right = reduce(lambda x, y: b.map("and", x, y), sweep.guesses, trip.args[1])
            trip.args, trip.yields = (*trip.args, *totals), (is_right, *sums)
        left = b.map("add", b.map("sub", self._count, strip), b.map("sub", b.strips, 1))
        inits = (b.constant(True, BOOL), *(b.constant(0, x.dtype, x.shape) for x in totals))
        loop = ops.For(b.constant(0), b.map("floordiv", left, b.strips), inits, trip)
        were_right, *results = b.emit(loop)
        self._write_parts(sweep, [op for op, _ in shares], results)
        return were_right

    def _write_parts(self, sweep: Sweep, reads: Sequence[Read], totals: Sequence[Value]) -> None:
        """The shared tiles' addresses are the same at every place along the strip."""
        sweep.inline(sweep.kernel.body, self._coordinates(sweep, self._b.constant(0)))
        for op, total in zip(reads, totals, strict=True):
            sweep.writers[op.view.array].write(op, total)

    def _coordinates(self, sweep: Sweep, number: Value) -> list[Value]:
        b, walked, others = self._b, {}, iter(self._body.args[1:])
        for axis in reversed(self._axes[1:]):
            walked[axis] = b.map("mod", number, self._extents[axis])
            number = b.map("floordiv", number, self._extents[axis])
        walked |= dict.fromkeys(self._axes[:1], number)
        found = [walked.get(axis) or next(others) for axis in range(len(self._extents))]
        if not sweep.takes_gradients_out:
            return found
        # The last block to store to an element is then likeliest to be the first to get there.
        pairs = zip(found, self._extents, strict=True)
        return [b.map("sub", b.map("sub", extent, 1), x) for x, extent in pairs]


def _product(b: OpBuilder, extents: Sequence[Value]) -> Value:
    return reduce(lambda x, y: b.map("mul", x, y), extents, b.constant(1))
