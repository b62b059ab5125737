"""The scheduled IR: a kernel with all that the GPU's passes have decided.

It is the tile IR with the ops of `ops.py`, two more kinds of type, and a second body. A tile in
registers has its layout in its type. A tile in shared memory is an address, whose type says what is
there. A warp-specialised kernel has a body for the producer, which fills rings of buffers, and its
own body is the consumers'.
"""

from dataclasses import dataclass, field, fields, replace
from enum import IntEnum
from typing import NamedTuple, cast

from tilebasic.devices.cuda.program import TensorMap
from tilebasic.devices.cuda.target import Target
from tilebasic.devices.gpu.layouts import RegisterLayout, SharedLayout
from tilebasic.errors import Span
from tilebasic.ir.core import Block, Kernel, Op, Type, Value
from tilebasic.ir.rewrite import Rewriter
from tilebasic.ir.threads import OwnArray
from tilebasic.semantics.dtypes import I32

SHARED_ALIGNMENT = 1024  # the period of the widest swizzle
MBARRIER_BYTES = 8


@dataclass(frozen=True, kw_only=True)
class RegisterTile(Type):
    layout: RegisterLayout

    def __str__(self) -> str:
        return f"{Type(self.dtype, self.shape)}{self.layout}"


@dataclass(frozen=True, kw_only=True)
class SharedTile(Type):
    """The address of a tile in shared memory."""

    tile: Type
    layout: SharedLayout

    @classmethod
    def of(cls, tile: Type, layout: SharedLayout) -> "SharedTile":
        return cls(I32, tile=Type(tile.dtype, tile.shape), layout=layout)

    @property
    def room(self) -> int:
        """The bytes that it takes among other tiles."""
        return max(self.layout.size, SHARED_ALIGNMENT)

    def __str__(self) -> str:
        return f"shared {self.tile}{self.layout}"


def shared_type(address: Value) -> SharedTile:
    assert isinstance(address.type, SharedTile)
    return address.type


class Note(NamedTuple):
    """A decision in words, above all why a fast path was not taken."""

    span: Span | None
    text: str


@dataclass(frozen=True)
class BlockOrder:
    """The order in which blocks start, by axes of the grid. It is row-major unless this says."""

    banded: tuple[int, int] | None = None  # bands of the first axis are walked along the second
    cluster_axis: int | None = None  # neighbours on it may run as a cluster
    uneven_axis: int | None = None  # the work changes along it, so its two ends are paired
    follows_data: bool = False  # a block's work depends on what it loads
    column_major: bool = False


class Signal(IntEnum):
    """Each slot of a ring has an mbarrier for each of these."""

    FULL = 0  # waits for the copies
    EMPTY = 1  # waits for each warp that reads
    OTHER_EMPTY = 2  # waits for the cluster's other producer, which has seen its own EMPTY


@dataclass(eq=False)
class Ring:
    """Slots of shared memory that the producer fills and the consumers release, in rotation."""

    number: int
    slot_bytes: int
    tma_bytes: int  # that TMA brings to each slot; 0 if the producer's threads fill it by cp.async
    is_multicast: bool = False  # each block of a cluster fills a part of the other's slots too
    stages: int = 1
    offset: int = 0  # of its slots in shared memory
    mbarriers: int = 0  # the offset of those

    def __str__(self) -> str:
        return f"ring{self.number}"


@dataclass(eq=False)
class Producer:
    """The warps that run ahead of the consumers, and load tiles for them."""

    body: Block
    copying_warps: int  # that run the body together; with none, one thread of a warp runs it
    issuing_warps: int  # that run it at all. They start TMA for the slots in rotation.
    warps: int  # that are launched
    registers: tuple[int, int] | None  # for each of its threads and each consumer, by setmaxnreg
    rings: list[Ring]


@dataclass(eq=False, kw_only=True)
class ScheduledKernel(Kernel):
    target: Target
    warps: int = 1  # that run `body`
    producer: Producer | None = None
    order: BlockOrder = field(default_factory=BlockOrder)
    tensor_maps: list[TensorMap] = field(default_factory=list)
    is_persistent: bool = False  # each CUDA block stays, and takes one block after another
    merged: int = 1  # how many of the launch's blocks each of its own stands for
    has_detours: bool = False  # some operand may be worth precomputing
    stages: int = 1  # of the deepest pipeline
    occupancy: int | None = None  # how many blocks an SM must have registers for
    atomics_order: bool = False  # whether atomics must acquire and release
    store_buffers: int = 0  # the offset of the shared memory that TMA stores pass through
    shared_arrays: dict[OwnArray, int] = field(default_factory=dict)  # a thread kernel's offsets
    shared_bytes: int = 0
    notes: list[Note] = field(default_factory=list)

    @classmethod
    def of(cls, kernel: Kernel, target: Target) -> "ScheduledKernel":
        parts = {part.name: getattr(kernel, part.name) for part in fields(Kernel)}
        return cls(**parts, target=target)

    @property
    def rings(self) -> list[Ring]:
        return self.producer.rings if self.producer else []

    @property
    def roles(self) -> list["ScheduledKernel"]:
        """This kernel, and then the producer's part of it as a kernel."""
        if not self.producer:
            return [self]
        warps = self.producer.copying_warps or 1
        return [self, replace(self, body=self.producer.body, warps=warps)]

    def layout(self, value: Value) -> RegisterLayout:
        if isinstance(value.type, RegisterTile):
            return value.type.layout
        return RegisterLayout.uniform(self.warps)

    def note(self, op: Op, text: str) -> None:
        if (note := Note(op.span, text)) not in self.notes:
            self.notes.append(note)


class ScheduledRewriter(Rewriter):
    """For the passes that come before layouts are assigned and the producer is split off."""

    kernel: ScheduledKernel

    def run(self) -> ScheduledKernel:
        return cast(ScheduledKernel, super().run())
