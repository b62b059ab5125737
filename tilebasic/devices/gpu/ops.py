"""The ops that the GPU's passes add to the tile IR. An address in shared memory is an I32."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import ClassVar

from tilebasic.devices.gpu.layouts import Layout, SharedLayout
from tilebasic.devices.gpu.units import Unit
from tilebasic.ir import ops
from tilebasic.ir.core import Effect, Op, Shape, Type, Value
from tilebasic.semantics.dtypes import I32, DType

SHARED_ALIGNMENT = 1024  # the period of the widest swizzle
_ADDRESS = (Type(I32),)


@dataclass(eq=False)
class NumberedCheck(ops.Check):
    site: int = 0


@dataclass(eq=False)
class NumberedPrint(ops.Print):
    site: int = 0
    shapes: tuple[Shape, ...] = ()  # of its values, before they were rounded up


@dataclass(eq=False)
class QuickDivide(Op):
    """F32 division to within two units in the last place."""

    args: tuple[Value, Value]

    def result_types(self) -> tuple[Type, ...]:
        return (self.args[0].type,)


@dataclass(eq=False)
class ShiftedExp(Op):
    """`function(x * scale - shift)` in F32, for "exp" or "exp2". Many lanes share each shift."""

    args: tuple[Value, Value]  # x and shift
    scale: float
    function: str

    def result_types(self) -> tuple[Type, ...]:
        return (self.args[0].type,)


ARITHMETIC = (QuickDivide, ShiftedExp)  # elementwise, as `ops.Map` is


@dataclass(eq=False)
class Convert(Op):
    """The same tile in another layout."""

    source: Value

    def result_types(self) -> tuple[Type, ...]:
        return (self.source.type,)


@dataclass(eq=False)
class Barrier(Op):
    """All the threads that compute wait for each other."""


# ---------------------------------------------------------------- multiplying


@dataclass(eq=False)
class Fetch(ops.Load):
    """A load into shared memory, which gives the address. Scheduling decides how and when."""

    layout: SharedLayout

    def result_types(self) -> tuple[Type, ...]:
        return _ADDRESS


@dataclass(eq=False)
class Spill(Op):
    """Puts a tile in new shared memory, for all to read, and gives the address."""

    source: Value
    layout: SharedLayout

    def result_types(self) -> tuple[Type, ...]:
        return _ADDRESS


@dataclass(eq=False)
class Multiply(Op):
    """An `Mma` on its unit. `b` is an address, and so is `a` if its layout is a shared one.

    On `Unit.WGMMA` it only starts the work: see `Await`.
    """

    a: Value
    b: Value
    acc: Value
    unit: Unit
    dtype: DType
    depth: int
    a_layout: Layout | SharedLayout
    b_layout: SharedLayout
    layout: Layout

    def result_types(self) -> tuple[Type, ...]:
        return (self.acc.type,)

    @property
    def a_shape(self) -> Shape:
        return (*self.acc.shape[:-1], self.depth)

    @property
    def b_shape(self) -> Shape:
        return (*self.acc.shape[:-2], self.depth, self.acc.shape[-1])


@dataclass(eq=False)
class Await(Op):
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
class TakeTurn(Op):
    """Waits until the other warpgroup has passed the turn."""


@dataclass(eq=False)
class PassTurn(Op):
    pass


# ---------------------------------------------------------------- copies by the computing threads


@dataclass(eq=False)
class Allocate(Op):
    size: int

    def result_types(self) -> tuple[Type, ...]:
        return _ADDRESS


@dataclass(eq=False)
class Free(Op):
    address: Value


@dataclass(eq=False)
class Copy(ops.Load):
    """Starts a `Fetch` to a given address."""

    layout: SharedLayout
    address: Value
    when: Value
    is_interleaved: bool = False  # its instructions go among those of the multiply that follows

    effect: ClassVar[Effect] = Effect.READ

    def result_types(self) -> tuple[Type, ...]:
        return ()


@dataclass(eq=False)
class CommitCopies(Op):
    """Closes a group of copies."""


@dataclass(eq=False)
class AwaitCopies(Op):
    """Waits for all but the latest `pending` groups, and for the other threads to do so."""

    pending: int


# ---------------------------------------------------------------- copies by TMA


@dataclass(eq=False)
class Ring:
    """Slots of shared memory that the producer fills and the consumers empty, in turn."""

    slot_bytes: int
    filled_bytes: int
    stages: int
    is_multicast: bool  # each block of a cluster fills a part of the others' slots too

    def __str__(self) -> str:
        return f"ring[{self.stages}x{self.slot_bytes}]"


@dataclass(eq=False)
class NextSlot(Op):
    """Waits for the ring's next slot to be full or, in the producer, empty.

    Gives the slot's number and its address.
    """

    ring: Ring

    def result_types(self) -> tuple[Type, ...]:
        return _ADDRESS * 2


@dataclass(eq=False)
class Release(Op):
    """Hands a slot back to the producer, unless its number is negative."""

    ring: Ring
    slot: Value


@dataclass(frozen=True)
class Boxes:
    """How TMA moves a tile: by a tensor map whose axes are these of the view, a box at a time."""

    tensor_map: int  # its place in the program's
    axes: tuple[int, ...]
    box: Shape  # an extent for each axis of the view


@dataclass(eq=False)
class BulkLoad(Op):
    boxes: Boxes
    origin: tuple[Value, ...]
    shape: Shape
    layout: SharedLayout
    address: Value
    ring: Ring
    slot: Value
    is_multicast: bool


@dataclass(eq=False)
class BulkStore(ops.Store):
    """Each warp passes its part of the tile through shared memory of its own, a box at a time."""

    boxes: Boxes


def pack(tiles: Sequence[SharedLayout]) -> tuple[list[int], int]:
    """Where each of some tiles starts in a slot that holds them all, and the slot's size."""
    ends = list(accumulate(max(tile.size, SHARED_ALIGNMENT) for tile in tiles))
    return [0, *ends[:-1]], ends[-1]
