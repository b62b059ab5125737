"""The ops that the GPU's passes add to the tile IR."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from itertools import accumulate
from typing import ClassVar

from tilebasic.devices.gpu.layouts import RegisterLayout, SharedLayout, permuting
from tilebasic.devices.gpu.scheduled import Ring, SharedTile, shared_type
from tilebasic.devices.gpu.units import Unit
from tilebasic.ir import ops
from tilebasic.ir.core import Effect, Op, Shape, Type, Value
from tilebasic.semantics.dtypes import I32, DType

_ADDRESS = (Type(I32),)


@dataclass(eq=False)
class Action(Op):
    """An op that stays even if nothing uses its results."""

    effect: ClassVar[Effect] = Effect.REPORT


@dataclass(eq=False)
class Identity(Op):
    """An op whose result has its source's type."""

    source: Value

    def result_types(self) -> tuple[Type, ...]:
        return (self.source.type,)


@dataclass(eq=False)
class QuickDivide(Op):
    """F32 division to within two units in the last place."""

    args: tuple[Value, Value]

    def result_types(self) -> tuple[Type, ...]:
        return (self.args[0].type,)


@dataclass(eq=False)
class ShiftedExp(Op):
    """`function(x * scale - shift)` in F32, for "exp" or "exp2". Many lanes share each shift."""

    args: tuple[Value, ...]  # x, shift and, if it is not a constant, the scale in every lane
    scale: float | None
    function: str

    def result_types(self) -> tuple[Type, ...]:
        return (self.args[0].type,)


@dataclass(eq=False)
class RoundToTf32(Identity):
    """`TF32()`."""


@dataclass(eq=False)
class Packed(Op):
    """add, sub, mul, min or max on F16 or BF16 themselves, two lanes to an instruction."""

    args: tuple[Value, Value]
    function: str

    def result_types(self) -> tuple[Type, ...]:
        return (self.args[0].type,)


@dataclass(eq=False)
class IntegerField(Op):
    """`width` bits of an integer from `shift` on, plus `addend`, as an exact F32, F16 or BF16."""

    source: Value
    shift: Value  # I32, with the source's shape
    width: int
    is_signed: bool
    addend: int
    dtype: DType

    def result_types(self) -> tuple[Type, ...]:
        return (Type(self.dtype, self.source.shape),)


ARITHMETIC = (
    Packed,
    IntegerField,
    QuickDivide,
    ShiftedExp,
    RoundToTf32,
)  # elementwise, as `ops.Map` is


@dataclass(eq=False)
class Convert(Identity):
    """The same tile in another layout."""


@dataclass(eq=False)
class Ahead(Identity):
    """Asks for a loop's value to be computed `distance` iterations before it is used."""

    distance: int


@dataclass(eq=False)
class Barrier(Action):
    """All the consumers wait for each other."""

    fences: bool = False  # what they wrote to shared memory is for `wgmma`, in the async proxy
    orders_memory: bool = False  # it is for global memory's sake
    between_blocks: bool = False  # it is needed only if this CUDA block takes another block


# ---------------------------------------------------------------- global memory


@dataclass(eq=False)
class HintedLoad(ops.Load):
    eviction: str  # "first" or "last", from the caches


@dataclass(eq=False)
class HintedStore(ops.Store):
    eviction: str


@dataclass(frozen=True)
class Shift:
    """A lane's index along one axis is a function of the lane's position plus `by`."""

    function: int  # a number, which stands for one function throughout the kernel
    by: int
    aligned: int  # most runs of this many positions, from a multiple on, are aligned neighbours
    unbroken: int | None  # all runs of this many are. None if indices only count up.

    def __str__(self) -> str:
        return f"f{self.function}{self.by:+}"


@dataclass(eq=False)
class Window(ops.Access):
    """Several gathers that share elements. Each has an index and a shift for each axis.

    An index is a scalar, or a tile whose only long axis is its own.
    """

    indices: tuple[tuple[Value, ...], ...]
    shifts: tuple[tuple[Shift, ...], ...]
    pad: Value

    effect: ClassVar[Effect] = Effect.READ

    @property
    def shape(self) -> Shape:
        return tuple(index.size for index in self.indices[0])

    def result_types(self) -> tuple[Type, ...]:
        return (Type(self.view.array.dtype, self.shape),) * len(self.indices)


@dataclass(eq=False)
class Transfer(ops.Access):
    """Reads global memory into shared memory. `at` is a box's origin, or a gather's indices."""

    at: tuple[Value, ...]
    shape: Shape
    pad: Value
    stepped: ops.Stepped | None = field(default=None, kw_only=True)

    @property
    def part_names(self) -> tuple[str, ...]:
        return self.__match_args__ + ("stepped",) * bool(self.stepped)

    @property
    def is_gather(self) -> bool:
        return bool(self.at[0].shape)

    @property
    def read(self) -> ops.Load | ops.Gather:
        """The op that would read the same elements into registers."""
        if self.is_gather:
            return ops.Gather(self.view, self.at, self.pad, span=self.span)
        load = ops.Load(self.view, self.at, self.shape, self.pad, span=self.span)
        return replace(load, stepped=self.stepped)


class Engine(Enum):
    CONSUMERS = "consumers"  # the threads that compute, by cp.async where they can
    PRODUCER = "producer"  # its threads, by cp.async
    TMA = "tma"

    def __str__(self) -> str:
        return self.value


@dataclass(eq=False)
class Fetch(Transfer):
    """Gives the tile in shared memory. Later passes decide how and when it gets there."""

    layout: SharedLayout
    rounds: bool = False  # to TF32
    engine: Engine = Engine.CONSUMERS

    effect: ClassVar[Effect] = Effect.READ

    @classmethod
    def of(cls, read: ops.Load | ops.Gather, layout: SharedLayout, rounds: bool = False) -> "Fetch":
        at, stepped = (
            (read.origin, read.stepped) if isinstance(read, ops.Load) else (read.indices, None)
        )
        shape = read.result_types()[0].shape
        return cls(read.view, at, shape, read.pad, layout, rounds, span=read.span, stepped=stepped)

    def result_types(self) -> tuple[Type, ...]:
        return (SharedTile.of(Type(self.view.array.dtype, self.shape), self.layout),)


@dataclass(eq=False)
class Copy(Transfer):
    """Starts a transfer by cp.async, if `when` holds."""

    buffer: Value
    when: Value
    is_deferred: bool = False  # it starts inside the `Multiply` or `FillSlot` that follows

    effect: ClassVar[Effect] = Effect.READ | Effect.REPORT


@dataclass(eq=False)
class CommitCopies(Action):
    """Closes a group of copies."""


@dataclass(eq=False)
class AwaitCopies(Action):
    """Waits for all but this thread's latest `pending` groups."""

    pending: int


# ---------------------------------------------------------------- shared memory


@dataclass(eq=False)
class Allocate(Op):
    size: int
    offset: int | None = None

    def result_types(self) -> tuple[Type, ...]:
        return _ADDRESS


@dataclass(eq=False)
class Free(Action):
    address: Value


@dataclass(eq=False)
class ScratchSpace(Action):
    """The shared memory through which the next op's threads exchange values."""

    size: int
    offset: int


@dataclass(eq=False)
class TileAt(Op):
    """The tile that starts `offset` bytes after an address."""

    base: Value
    offset: int
    kind: SharedTile

    def result_types(self) -> tuple[Type, ...]:
        return (self.kind,)


@dataclass(eq=False)
class ToShared(Op):
    """Gives a tile of registers in shared memory, for all to read."""

    source: Value
    layout: SharedLayout

    def result_types(self) -> tuple[Type, ...]:
        return (SharedTile.of(self.source.type, self.layout),)


@dataclass(eq=False)
class StoreShared(Action):
    source: Value
    buffer: Value


@dataclass(eq=False)
class LoadShared(Op):
    buffer: Value

    def result_types(self) -> tuple[Type, ...]:
        return (shared_type(self.buffer).tile,)


def pack(tiles: Sequence[Value]) -> tuple[list[int], int]:
    """Where each of some shared tiles starts in a slot that holds them all, and the slot's size."""
    starts = [0, *accumulate(shared_type(tile).room for tile in tiles)]
    return starts[:-1], starts[-1]


# ---------------------------------------------------------------- multiplying


def transposing(shape: Shape) -> tuple[int, ...]:
    """The order of axes that swaps the last two."""
    return (*range(len(shape) - 2), len(shape) - 1, len(shape) - 2)


@dataclass(eq=False)
class Multiply(Op):
    """An `Mma` on its unit. Each operand is in shared memory or in registers, as its layout says.

    On `Unit.WGMMA` it only starts the work: see `Await`.
    """

    a: Value
    b: Value
    acc: Value
    unit: Unit
    dtype: DType
    depth: int
    a_layout: RegisterLayout | SharedLayout
    b_layout: RegisterLayout | SharedLayout
    layout: RegisterLayout  # of `a @ b`
    is_flipped: bool = False  # it adds the transpose of `a @ b` to `acc`
    used: tuple[int, int] | None = field(default=None, kw_only=True)  # as an `Mma`'s, of `acc`

    def result_types(self) -> tuple[Type, ...]:
        return (self.acc.type,)

    @property
    def shape(self) -> Shape:
        """Of `a @ b`."""
        shape = self.acc.shape
        return tuple(shape[axis] for axis in transposing(shape)) if self.is_flipped else shape

    @property
    def a_shape(self) -> Shape:
        return (*self.shape[:-1], self.depth)

    @property
    def b_shape(self) -> Shape:
        return (*self.shape[:-2], self.depth, self.shape[-1])

    @property
    def to_acc(self) -> tuple[int, ...]:
        """From the bits of `a @ b` to those of `acc`."""
        order = transposing(self.shape) if self.is_flipped else range(len(self.shape))
        return permuting(self.shape, order)

    @property
    def acc_layout(self) -> RegisterLayout:
        return self.layout.mapped(self.to_acc)


@dataclass(eq=False, kw_only=True)
class LaggingMultiply(Multiply):
    """On `mma.sync`, one step along the sum behind its reads of shared memory.

    It first does the step whose fragments are `held`, and gives its own last step's in their place.
    """

    held: Value
    only_finishes: bool  # after the loop, so it reads nothing

    @property
    def part_names(self) -> tuple[str, ...]:
        return (*self.__match_args__, "held", "only_finishes")

    def result_types(self) -> tuple[Type, ...]:
        return self.acc.type, self.held.type


def is_wgmma(op: Op) -> bool:
    return isinstance(op, Multiply) and op.unit is Unit.WGMMA


@dataclass(eq=False)
class Await(Action):
    """Waits for all but the latest `pending` multiplies. Only then may `values` be read."""

    values: tuple[Value, ...]
    pending: int


@dataclass(eq=False)
class OverlappedFor(ops.For):
    """Multiplies run on from one iteration into the next, and are awaited after the last.

    That wait cannot be an `Await` after the loop: `ptxas` serialises `wgmma` if the path of a loop
    that ran zero times leads into it.
    """

    running: tuple[int, ...]  # the places of their results among the carried values


@dataclass(eq=False)
class PingPongWait(Action):
    """Waits until the other warpgroup has signalled that the tensor cores are free."""


@dataclass(eq=False)
class PingPongSignal(Action):
    pass


# ---------------------------------------------------------------- rings and TMA


@dataclass(eq=False)
class Receive(Op):
    """Gives the tile that the producer puts at `offset` in a slot. Its waits are not placed yet."""

    ring: Ring
    offset: int
    kind: SharedTile

    def result_types(self) -> tuple[Type, ...]:
        return (self.kind,)


@dataclass(eq=False)
class NextSlot(Action):
    """Waits for the ring's next slot to be full or, in the producer, empty.

    Gives the slot's number and its address. If there is a `FillSlot`, the wait is left to that.
    """

    ring: Ring
    fences: bool = False  # cp.async wrote it, and `wgmma` will read it

    def result_types(self) -> tuple[Type, ...]:
        return _ADDRESS * 2


@dataclass(eq=False)
class FillSlot(Action):
    """Waits for a slot to be empty, starts the deferred copies, and has them mark it as full."""

    ring: Ring
    slot: Value


@dataclass(eq=False)
class Release(Action):
    """Hands a slot back to the producer, unless its number is negative."""

    ring: Ring
    slot: Value
    by_lanes: bool  # lanes have read it on their own, and not only by `wgmma`


@dataclass(frozen=True)
class Boxes:
    """How TMA moves a tile: by a tensor map whose first axes are these of the tile."""

    tensor_map: int  # its place in the program's
    axes: tuple[int, ...]
    shape: Shape  # of the tile, with an extent for each axis of the view
    box: Shape  # the part of it that one instruction moves
    steps: Shape  # between its elements, along each axis of the view

    def __str__(self) -> str:
        return f"map{self.tensor_map} axes={self.axes} box={self.box}"


@dataclass(eq=False)
class BulkLoad(Action):
    boxes: Boxes
    corner: tuple[Value, ...]  # a coordinate for each axis of the tensor map
    buffer: Value
    ring: Ring
    slot: Value
    is_multicast: bool


@dataclass(eq=False)
class BulkStore(ops.Access):
    """Each warp passes its part of the tile through shared memory of its own, a box at a time."""

    value: Value
    boxes: Boxes
    corner: tuple[Value, ...]
    extents: tuple[Value, ...]  # of the tensor map
    layout: SharedLayout  # of a box, by the bits of the tile
    adds: bool  # atomically, to what is there

    effect: ClassVar[Effect] = Effect.WRITE
