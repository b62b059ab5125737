"""From a kernel to its backward kernel.

The backward kernel takes the same arrays and scalars, but each OUT array holds that result's
gradient. It also takes an array for each gradient that is wanted, and any scratch memory. From

    Y(BID) = X(BID) * X(BID)        it makes        dX(BID) = 2 * X(BID) * Y(BID)

| Step | Module |
|---|---|
| Rewrite the folds that have no rule | `folds` |
| Find the values that the gradient flows through | `activity`, `shifts` |
| Prove which accesses meet, and decide how gradients reach memory | `sharing`, `placing` |
| Compute the values again, and apply the rules in reverse | `sweep`, `rules`, `memory` |
| Remove what no gradient needs, tapes included | here |

Where blocks share a gradient or need scratch memory, there are only about as many as keep the
device busy. Each walks a *strip* of the forward kernel's blocks.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple

from tilebasic.autodiff import placing
from tilebasic.autodiff.activity import Activity, Read, Write, reading_an_out
from tilebasic.autodiff.folds import expand_folds
from tilebasic.autodiff.memory import GradientArray, GradientWriter
from tilebasic.autodiff.refusal import NotDifferentiable
from tilebasic.autodiff.sharing import Reach, Sharing
from tilebasic.autodiff.sweep import Sweep
from tilebasic.ir import ops
from tilebasic.ir.builder import OpBuilder, block_of
from tilebasic.ir.core import ArrayMemory, Block, Effect, Kernel, Op, Scalar, Type, Value
from tilebasic.ir.deadcode import keep_only, needed_by
from tilebasic.ir.evaluate import evaluate_grid
from tilebasic.ir.passes import optimise
from tilebasic.ir.rewrite import Rewriter, users_of
from tilebasic.ir.simplify import simplify
from tilebasic.ir.verifier import verify
from tilebasic.semantics.dtypes import I64

_INDEX = Type(I64)

Covers = tuple[int | None, ...]  # for each wanted array: which way to read it covers it, if any


class Request(NamedTuple):
    wanted: tuple[ArrayMemory, ...]
    outs: tuple[ArrayMemory, ...]
    seeded: tuple[ArrayMemory, ...]  # the OUT arrays that have a gradient
    kept: tuple[ArrayMemory, ...]  # those whose old elements need a gradient too
    single_axes: tuple[int, ...]  # of the grid, whose extent is 1 in this launch


@dataclass(frozen=True, eq=False)
class Derivative:
    """`kernel` has the forward kernel's scalars, then `blocks`, then its gradients' strides."""

    kernel: Kernel
    gradients: tuple[GradientArray, ...]
    scratch: tuple[ArrayMemory, ...]
    _sizes: Kernel

    def sizes(self, scalars: Sequence[object], blocks: int) -> tuple[int, ...]:
        """The number of strips, if `blocks` keep the device busy, and the scratch arrays' sizes."""
        return evaluate_grid(self._sizes, [*scalars, blocks])


class Derivation:
    """What holds for all launches of one kernel. `strides` are each array's among its scalars."""

    def __init__(
        self, kernel: Kernel, request: Request, strides: Mapping[ArrayMemory, Sequence[Value]]
    ) -> None:
        if kernel.threads:
            raise NotDifferentiable("a THREAD KERNEL", kernel.span)
        kernel = expand_folds(optimise(_WithSingleAxes(kernel, request.single_axes).run()))
        self._kernel, self._request, self._strides = kernel, request, strides
        self._activity = activity = Activity(kernel, request.wanted, request.seeded, request.outs)
        self._sharing = sharing = Sharing(kernel)
        reads = {x: [op for op in activity.reads if op.view.array is x] for x in request.wanted}
        self._ways = {array: placing.ways_to_read(sharing, found) for array, found in reads.items()}
        # The wanted arrays whose gradients must have the same strides.
        self.rigid = [x for x in reads if placing.depends_on_layout(sharing, reads[x], strides[x])]
        # The OUT arrays that the backward kernel writes: it leaves zeros where they were stored.
        self.consumed: list[ArrayMemory] = []
        self._overwriters: dict[Write, list[Write]] = {}
        for array in request.seeded:
            writes = [op for op in activity.writes if op.view.array is array]
            is_summed = all(isinstance(op, ops.Atomic) for op in writes)
            later = (
                None
                if array in request.kept and not is_summed
                else placing.overwriters(sharing, writes)
            )
            if later is None and array.dtype.bits == 8:
                raise NotDifferentiable(
                    f"an F8 store that may overwrite {array.name}", writes[0].span
                )
            self._overwriters |= later or {}
            self.consumed += [array] * (later is None)

    def covers(self, scalars: Sequence[object], sizes: Sequence[int]) -> Covers:
        """For a launch, in which the wanted arrays have these numbers of elements."""

        def holds(reads: placing.Reads, size: int) -> bool:
            if reads.cover is None:
                return False
            b = OpBuilder(Block(ops=list(self._kernel.setup.ops)))
            extents = reads.main[0].view.extents
            b.block.yields = (*extents, *(_slack(b, reach) for reach in reads.cover))
            numbers = evaluate_grid(replace(self._kernel, setup=b.block), scalars)
            is_whole = math.prod(numbers[: len(extents)]) == size
            return is_whole and all(slack >= 0 for slack in numbers[len(extents) :])

        return tuple(
            next((at for at, reads in enumerate(ways) if holds(reads, size)), None)
            for ways, size in zip(self._ways.values(), sizes, strict=True)
        )

    def derive(self, covers: Covers, small: bool) -> Derivative:
        """`small` promises that no gradient has 2**31 elements."""
        pairs = zip(self._ways.values(), covers, strict=True)
        chosen = [(ways[-1 if at is None else at], at is not None) for ways, at in pairs]
        strips = placing.strip_axes(self._sharing, (reads for reads, _ in chosen))
        derivative = self._build(chosen, strips, small)
        if derivative.scratch and not strips and self._sharing.axes:
            return self._build(chosen, self._sharing.axes, small)
        return derivative

    def _build(
        self, chosen: Sequence[tuple[placing.Reads, bool]], strips: frozenset[int], small: bool
    ) -> Derivative:
        forward, request, sharing = self._kernel, self._request, self._sharing
        sweep = Sweep(sharing, self._activity, request.outs, self._overwriters)
        b, gradients, blocks = sweep.b, [], Value(_INDEX, name="blocks")
        for group, (array, way) in enumerate(
            zip(request.wanted, chosen, strict=True), len(forward.arrays)
        ):
            placed = placing.place(sharing, *way, strips)
            gradients.append(GradientArray.of(array, placed, self._strides[array], group, small))
            sweep.writers[array] = GradientWriter(b, sharing, gradients[-1], sweep.new)
        grid = _Grid(sweep, sweep.inline(forward.setup, ()), strips, blocks)
        body = grid.walk(self._may_keep_checks(), is_reversed=bool(self.consumed))
        scalars = (*forward.scalars, Scalar(blocks, 1, (1 << 31) - 1))
        hints = replace(forward.hints, occupancy=None)
        kernel = Kernel(f"{forward.name}_backward", (), scalars, b.setup, body, hints, forward.span)
        all_setup = list(b.setup.ops)
        _remove_unneeded(kernel, sweep)
        used = {op.view.array for op in kernel.walk() if isinstance(op, ops.Access)}
        scratch = tuple(array for array in b.sizes if array in used)
        sizes = replace(
            kernel, setup=Block((), all_setup, (grid.strips, *map(b.sizes.__getitem__, scratch)))
        )
        arrays = (*forward.arrays, *(gradient.memory for gradient in gradients), *scratch)
        own = [Scalar(x) for it in gradients for x in (*it.strides.values(), it.part_stride)]
        kernel = replace(
            kernel, arrays=tuple(x for x in arrays if x in used), scalars=(*scalars, *own)
        )
        verify(kernel)
        return Derivative(simplify(kernel), tuple(gradients), scratch, sizes)

    def _may_keep_checks(self) -> bool:
        """Not if one might rest on what an OUT array holds, or on a WHILE that waits for it."""
        users = users_of(self._kernel)
        return not any(
            isinstance(op, ops.Access) and op.view.array in self._request.outs and users[result]
            for op in self._kernel.walk()
            for result in op.results
        )


class _WithSingleAxes(Rewriter):
    def __init__(self, kernel: Kernel, axes: Collection[int]) -> None:
        super().__init__(kernel)
        self._ones = {kernel.grid[axis] for axis in axes}

    def new(self, old: Value) -> Value:
        return self.b.constant(1) if old in self._ones else super().new(old)


def _slack(b: OpBuilder, reach: Reach) -> Value:
    count = reach.steps or b.constant(1)
    if isinstance(count, tuple):
        count = b.map("sub", count[1], count[0])
    return b.map("sub", b.map("mul", count, reach.step), reach.extent)


class _Grid:
    """The backward kernel's grid: the strips, and then the forward axes that are not walked."""

    def __init__(
        self, sweep: Sweep, extents: Sequence[Value], axes: frozenset[int], blocks: Value
    ) -> None:
        b, self._sweep, self._extents, self._axes = sweep.b, sweep, extents, sorted(axes)
        others = [extent for axis, extent in enumerate(extents) if axis not in axes]
        self._count, across = (
            _product(b, [extents[axis] for axis in self._axes]),
            _product(b, others),
        )
        wanted = b.map("floordiv", blocks, b.map("max", across, 1))
        self.strips = b.map("max", b.map("min", self._count, wanted), 1)
        b.setup.yields, b.slots = (self.strips, *others), b.map("mul", self.strips, across)

    def walk(self, keeps_checks: bool, is_reversed: bool) -> Block:
        sweep, b = self._sweep, self._sweep.b
        with b.inside(block_of(*[_INDEX] * len(b.setup.yields))) as body:
            strip, *others = body.args
            b.slot = strip
            for coordinate, extent in zip(others, b.setup.yields[1:], strict=True):
                b.slot = b.map("add", b.map("mul", b.slot, extent), coordinate)
            if not self._axes:
                self._block(self._coordinates(strip, others, is_reversed), keeps_checks)
                return body
            with b.inside(block_of(_INDEX)) as trip:
                number = b.map("add", strip, b.map("mul", trip.args[0], self.strips))
                number = b.map("min", number, b.map("max", b.map("sub", self._count, 1), 0))
                shares = self._block(self._coordinates(number, others, is_reversed), keeps_checks)
                totals = tuple(Value(share.type) for _, share in shares)
                trip.args += totals
                trip.yields = tuple(
                    b.map("add", x, y) for x, (_, y) in zip(totals, shares, strict=True)
                )
            left = b.map("add", b.map("sub", self._count, strip), b.map("sub", self.strips, 1))
            zeros = tuple(b.constant(0, x.dtype, x.shape) for x in totals)
            sums = b.emit(ops.For(b.constant(0), b.map("floordiv", left, self.strips), zeros, trip))
            # The shared tiles' addresses are the same at every place along the strip.
            sweep.forward(sweep.kernel.body, self._coordinates(b.constant(0), others, is_reversed))
            for (op, _), total in zip(shares, sums, strict=True):
                sweep.writers[op.view.array].write(op, total, (strip, self.strips))
        return body

    def _coordinates(
        self, number: Value, others: Sequence[Value], is_reversed: bool
    ) -> list[Value]:
        """In reverse, the last block to store to an element is the first to take its gradient."""
        b, walked, rest = self._sweep.b, {}, iter(others)
        for axis in reversed(self._axes[1:]):
            walked[axis] = b.map("mod", number, self._extents[axis])
            number = b.map("floordiv", number, self._extents[axis])
        walked |= dict.fromkeys(self._axes[:1], number)
        found = [walked.get(axis) or next(rest) for axis in range(len(self._extents))]
        pairs = zip(found, self._extents, strict=True)
        return [b.map("sub", b.map("sub", n, 1), x) for x, n in pairs] if is_reversed else found

    def _block(self, coordinates: Sequence[Value], keeps_checks: bool) -> list[tuple[Read, Value]]:
        sweep = self._sweep
        sweep.forward(sweep.kernel.body, coordinates, keeps_checks)
        for writer in sweep.writers.values():
            writer.start()
        sweep.backward(sweep.kernel.body)
        return [share for writer in sweep.writers.values() for share in writer.finish()]


def _product(b: OpBuilder, extents: Sequence[Value]) -> Value:
    return reduce(lambda x, y: b.map("mul", x, y), extents, b.constant(1))


def _remove_unneeded(kernel: Kernel, sweep: Sweep) -> None:
    """In place. A write to scratch memory is needed only if a read of that array is."""
    stale, scratch = set(sweep.stale_reads), sweep.b.sizes
    writes = [op for op in kernel.walk() if isinstance(op, Write) and op not in stale]
    checks: list[Op] = [op for op in kernel.walk() if isinstance(op, ops.Check)]
    read: set[ArrayMemory] = set()
    while True:
        roots = [op for op in writes if op.view.array not in scratch or op.view.array in read]
        live = needed_by(kernel, [*checks, *roots], kernel.grid)
        found = {
            op.view.array for op in live if isinstance(op, ops.Access) and op.effect is Effect.READ
        }
        if found <= read:
            break
        read |= found
    for op in sweep.stale_reads:
        if op in live:
            raise reading_an_out(op)
    keep_only(kernel.setup, live)
    keep_only(kernel.body, live)
