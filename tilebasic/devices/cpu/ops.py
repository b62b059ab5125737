"""The ops that only the cpu compiler's own passes make."""

from dataclasses import dataclass
from typing import ClassVar

from tilebasic.ir import ops
from tilebasic.ir.core import Effect, Op, Shape, Type, Value
from tilebasic.semantics.dtypes import I64

SHORT_LOOP = 1 << 20  # iterations, which can run with no look for Ctrl-C


@dataclass(eq=False)
class RowGather(ops.Access):
    """A `Gather` whose rows lie along the view's last axis, and are mostly runs of neighbours.

    `rows` has the indices for the other axes: scalars, or tiles that broadcast to `shape` and are
    the same along a row. `columns` has those for the last axis, which are the same in every row.
    From position `low` to just below `high`, they are `start` plus the position, and are inside.
    `straight` has two such positions for each of `rows`, between which it too steps by 1 inside.
    """

    rows: tuple[Value, ...]
    columns: Value
    start: Value
    low: Value
    high: Value
    straight: tuple[tuple[Value, Value], ...]
    shape: Shape
    pad: Value

    effect: ClassVar[Effect] = Effect.READ

    def result_types(self) -> tuple[Type, ...]:
        return (Type(self.view.array.dtype, self.shape),)


@dataclass(eq=False)
class SteppedGather(ops.Gather):
    """From position `low` of a row to just below `high`, the last index is `start + step * it`."""

    start: Value
    step: int
    low: Value
    high: Value


@dataclass(eq=False)
class InBoundsGather(ops.Gather):
    """Of one element, which is known to be inside the view."""


@dataclass(eq=False)
class InBoundsScatter(ops.Scatter):
    """The same, for a write."""


def in_bounds(op: ops.Gather | ops.Scatter) -> InBoundsGather | InBoundsScatter:
    kind = InBoundsGather if isinstance(op, ops.Gather) else InBoundsScatter
    return kind(**op.parts(), span=op.span)


@dataclass(eq=False)
class InteriorFor(ops.For):
    """The part of a scalar loop in which subscripts that follow the counter need no check."""

    is_short: bool  # it has at most SHORT_LOOP iterations


@dataclass(eq=False)
class Extreme(ops.Map):
    """A running MIN or MAX of float scalars, in the form that LLVM can vectorise."""


@dataclass(frozen=True)
class Step:
    """How the blocks along one axis of the grid are merged."""

    axis: int  # of the tile
    length: int  # one block's lanes
    most: int  # blocks


@dataclass(eq=False)
class MergedStore(ops.Store):
    """The stores of neighbouring blocks.

    How many blocks there are is known only at run time. The rest of the tile is not stored.
    """

    steps: tuple[Step, ...]  # for the grid's last axis, and perhaps the one before


@dataclass(eq=False)
class MergedFold(ops.Reduce):
    """The same, for a fold of a whole tile. It takes no lanes of the rest."""

    steps: tuple[Step, ...]


@dataclass(eq=False)
class MergedCount(Op):
    """How many blocks of a kernel on single elements are running as one."""

    steps: tuple[Step, ...]
    is_over_blocks: bool  # every loop's counter is then the last coordinate of a block

    def result_types(self) -> tuple[Type, ...]:
        return (Type(I64),)


Merged = MergedStore | MergedFold | MergedCount


@dataclass(eq=False)
class Shuffle(Op):
    """Rearranges rows in groups of `len(order)` lanes. Lane i of a group gets lane `order[i]`."""

    source: Value
    order: tuple[int, ...]

    def result_types(self) -> tuple[Type, ...]:
        return (self.source.type,)


@dataclass(eq=False)
class Interleave(Op):
    """The columns of some pixels' channels. With 2 of each, (5, 9) gives (10, 11, 18, 19)."""

    source: Value  # I64, with one axis
    count: int

    def result_types(self) -> tuple[Type, ...]:
        return (Type(self.source.dtype, (self.source.size * self.count,)),)
