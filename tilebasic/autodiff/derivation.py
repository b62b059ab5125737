"""From a kernel to its backward kernel.

The backward kernel takes the same arrays and scalars, but each OUT array holds that result's
gradient. It also takes an array for each gradient that is wanted, and any scratch memory. From

    Y(BID) = X(BID) * X(BID)        it makes        dX(BID) = 2 * X(BID) * Y(BID)

| Step | Modules |
|---|---|
| Rewrite the folds and loops that have no rule | `folds`, `exits` |
| Find the values that the gradient flows through | `activity`, `shifts` |
| Prove which accesses meet, and decide how gradients reach memory | `sharing`, `placing` |
| Lay out the blocks | `grid`, `guesses` |
| Compute the values again, and apply the rules in reverse | `sweep`, `rules`, `memory` |
| Remove what no gradient needs, tapes included | here |
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from tilebasic.autodiff.activity import Write, reading_an_out
from tilebasic.autodiff.analysis import Analysis, Covers, Request
from tilebasic.autodiff.exits import count_iterations
from tilebasic.autodiff.folds import expand_folds
from tilebasic.autodiff.grid import Grid
from tilebasic.autodiff.guesses import without_rare_branches
from tilebasic.autodiff.memory import GradientArray
from tilebasic.autodiff.placing import Placing, depends_on_layout
from tilebasic.autodiff.refusal import NotDifferentiable
from tilebasic.autodiff.scratch import BackwardBuilder
from tilebasic.autodiff.sweep import Sweep
from tilebasic.ir import ops
from tilebasic.ir.core import ArrayMemory, Block, Effect, Hints, Kernel, Op, Scalar, Type, Value
from tilebasic.ir.deadcode import keep_only, needed_by
from tilebasic.ir.evaluate import evaluate_grid
from tilebasic.ir.passes import optimise
from tilebasic.ir.rewrite import Rewriter
from tilebasic.ir.simplify import simplify
from tilebasic.ir.verifier import verify
from tilebasic.semantics.dtypes import I64

_WARPS_PER_SM = 16  # which leaves each thread 128 registers
_LANES_PER_WARP = 512
_STRIP_STAGES = 3  # so few warps cannot hide their loads unless these start early


class Circumstances(NamedTuple):
    """What a backward kernel rests on, of a launch's sizes."""

    covers: Covers
    guessed_covers: Covers | None  # if its rare branches are left out
    small: bool  # no gradient has 2**31 elements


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
        kernel = optimise(_WithSingleAxes(kernel, request.single_axes).run())
        kernel = expand_folds(count_iterations(kernel))
        self._strides, self._full = strides, Analysis(kernel, request)
        self.consumed = self._full.consumed
        usual = None if self.consumed else without_rare_branches(kernel)
        self._usual = Analysis(usual, request) if usual else None
        # The wanted arrays whose gradients must have the same strides.
        self.rigid = [
            array
            for array, reads in self._full.reads.items()
            if depends_on_layout(self._full.sharing, reads, strides[array])
        ]

    def circumstances(
        self, scalars: Sequence[object], sizes: Sequence[int], sms: int
    ) -> Circumstances:
        """Of a launch, in which the wanted arrays have these numbers of elements."""
        guessed = self._usual.covers(scalars, sizes, sms) if self._usual else None
        small = all(size < 1 << 30 for size in sizes)  # with room for its parts
        return Circumstances(self._full.covers(scalars, sizes, sms), guessed, small)

    def derive(self, circumstances: Circumstances) -> Derivative:
        strips, every = self._full.strip_axes(circumstances.covers), self._full.sharing.axes
        derivative = self._build(circumstances, strips)
        needs_strips = derivative.scratch and every and not strips
        return self._build(circumstances, every) if needs_strips else derivative

    def _build(self, circumstances: Circumstances, strips: frozenset[int]) -> Derivative:
        forward, b, blocks = self._full.kernel, BackwardBuilder(), Value(Type(I64), name="blocks")
        placings = self._full.placings(circumstances.covers, strips)
        gradients = [
            GradientArray.of(
                array, placed, self._strides[array], len(forward.arrays) + at, circumstances.small
            )
            for at, (array, placed) in enumerate(zip(self._full.reads, placings, strict=True))
        ]
        sweep, guessing = Sweep(b, self._full, gradients), None
        if self._usual and (guessed := self._guessed(circumstances, strips, placings)):
            pairs = zip(gradients, guessed, strict=True)
            guessing = Sweep(b, self._usual, [replace(x, placing=placed) for x, placed in pairs])
        grid = Grid(b, sweep.extents, strips, blocks)
        body, hints = (
            grid.body(sweep, guessing),
            _hints(forward, bool(strips) and not self._full.multiplies),
        )
        scalars = (*forward.scalars, Scalar(blocks, 1, (1 << 31) - 1))
        kernel = Kernel(f"{forward.name}_backward", (), scalars, b.setup, body, hints, forward.span)

        all_setup = list(b.setup.ops)
        _remove_unneeded(kernel, b)
        used = {op.view.array for op in kernel.walk() if isinstance(op, ops.Access)}
        scratch = {array: size for array, size in b.sizes.items() if array in used}
        sizes = replace(kernel, setup=Block((), all_setup, (b.strips, *scratch.values())))
        arrays = (*forward.arrays, *(gradient.memory for gradient in gradients), *scratch)
        own = [Scalar(x) for it in gradients for x in (*it.strides.values(), it.part_stride)]
        kernel = replace(
            kernel, arrays=tuple(x for x in arrays if x in used), scalars=(*scalars, *own)
        )
        verify(kernel)
        return Derivative(simplify(kernel), tuple(gradients), tuple(scratch), sizes)

    def _guessed(
        self, circumstances: Circumstances, strips: frozenset[int], full: Sequence[Placing]
    ) -> list[Placing] | None:
        """Those with no rare branches, if a second walk would replace all that they store."""
        assert self._usual and circumstances.guessed_covers is not None
        guessed = self._usual.placings(circumstances.guessed_covers, strips)
        pairs = zip(guessed, full, strict=True)
        agree = all(a.mode is b.mode and not (a.is_zeroed or b.is_zeroed) for a, b in pairs)
        return guessed if agree and not self._usual.consumed else None


class _WithSingleAxes(Rewriter):
    def __init__(self, kernel: Kernel, axes: Collection[int]) -> None:
        super().__init__(kernel)
        self._ones = {kernel.grid[axis] for axis in axes}

    def new(self, old: Value) -> Value:
        return self.b.constant(1) if old in self._ones else super().new(old)


def _hints(forward: Kernel, has_strips: bool) -> Hints:
    """Strips must all be resident at once, so their blocks per SM are settled here."""
    if not has_strips:
        return replace(forward.hints, occupancy=None)
    largest = max((x.size for op in forward.walk() for x in op.results), default=1)
    warps = min(1 << (max(largest // _LANES_PER_WARP, 2) - 1).bit_length(), _WARPS_PER_SM)
    stages = _STRIP_STAGES if largest <= _LANES_PER_WARP * _WARPS_PER_SM else None  # or it spills
    return Hints(warps, forward.hints.stages or stages, _WARPS_PER_SM // warps)


def _remove_unneeded(kernel: Kernel, b: BackwardBuilder) -> None:
    """In place. A write to scratch memory is needed only if a read of that array is."""
    stale = set(b.stale_reads)
    writes = [op for op in kernel.walk() if isinstance(op, Write) and op not in stale]
    checks: list[Op] = [op for op in kernel.walk() if isinstance(op, ops.Check)]
    read: set[ArrayMemory] = set()
    while True:
        roots = [op for op in writes if op.view.array not in b.sizes or op.view.array in read]
        live = needed_by(kernel, [*checks, *roots], kernel.grid)
        reads = (op for op in live if isinstance(op, ops.Access) and op.effect is Effect.READ)
        if (found := {op.view.array for op in reads}) <= read:
            break
        read |= found
    for op in b.stale_reads:
        if op in live:
            raise reading_an_out(op)
    keep_only(kernel.setup, live)
    keep_only(kernel.body, live)
