"""What a thread kernel adds to the IR. Its values are scalars, of which each thread has its own."""

import math
from dataclasses import dataclass, field
from typing import ClassVar

from tilebasic.errors import DoesNotFit
from tilebasic.ir.core import ArrayMemory, Effect, Kernel, Op, Shape, Type, Value
from tilebasic.ir.ops import Check
from tilebasic.semantics.dtypes import BOOL, I64

WARP = 32
MAX_THREADS = 1024
ALIGNMENT = 16  # of each shared array, in bytes


@dataclass(frozen=True, eq=False)
class OwnArray(ArrayMemory):
    """Memory that is the block's if it is shared, and otherwise one thread's."""

    shape: Shape
    is_shared: bool

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def label(self) -> str:
        """Its name, without the number that tells it from others of that name."""
        return self.name.partition("#")[0]


@dataclass(eq=False)
class Declare(Op):
    """Comes before the array's first use. It sets a thread's own to zeros, but no shared one."""

    array: OwnArray

    effect: ClassVar[Effect] = Effect.WRITE


@dataclass(eq=False)
class ThreadIndex(Op):
    """The thread's number in its block, divided by `step`, modulo `extent`."""

    extent: int
    step: int = 1

    def result_types(self) -> tuple[Type, ...]:
        return (Type(I64),)


@dataclass(eq=False)
class Meeting(Op):
    """An op that needs other threads to be at it too."""

    site: int = field(default=0, kw_only=True)  # its place in `reports.check_sites`


@dataclass(eq=False)
class Sync(Meeting):
    """Waits for the block's other threads. The launch fails unless all of them run this op."""

    effect: ClassVar[Effect] = Effect.READ | Effect.WRITE | Effect.REPORT


@dataclass(eq=False)
class Shuffle(Meeting):
    """`value` in a lane (0 to 31) of the same warp. The launch fails unless that runs this op."""

    value: Value
    lane: Value

    effect: ClassVar[Effect] = Effect.READ | Effect.REPORT

    def result_types(self) -> tuple[Type, ...]:
        return (self.value.type,)


def missed(op: Meeting, threads: int, holds: Value | None = None, *numbers: Value) -> Check:
    """The check that a meeting amounts to. It shows a count, or a thread and the lane it reads."""
    holds = holds or Value(Type(BOOL))
    first, *others = numbers or (Value(Type(I64)), Value(Type(I64)))
    message: tuple[str | Value, ...]
    if isinstance(op, Sync):
        message = ("only ", first, f" of the block's {threads} threads reach this SYNC")
        hint = "all of a block's threads must reach each SYNC: no IF, loop or EXIT may skip it"
    else:
        message = ("thread ", first, " reads lane ", *others, ", which does not reach this SHUFFLE")
        hint = "a thread can read only from one that runs the same SHUFFLE"
    return Check(holds, message, hint, span=op.span)


def declared(kernel: Kernel) -> list[OwnArray]:
    return list(dict.fromkeys(op.array for op in kernel.walk() if isinstance(op, Declare)))


def shared_offsets(kernel: Kernel) -> tuple[dict[OwnArray, int], int]:
    """Where each shared array starts, and where the last ends, in bytes."""
    offsets, end = {}, 0
    for array in declared(kernel):
        if array.is_shared:
            offsets[array] = end
            end += -(-array.size * array.dtype.size // ALIGNMENT) * ALIGNMENT
    return offsets, end


def require_shared(kernel: Kernel, room: int, where: str) -> None:
    offsets, needed = shared_offsets(kernel)
    if needed > room:
        sizes = ", ".join(f"{x.label} {x.size * x.dtype.size:,}" for x in offsets)
        spans = [op.span for op in kernel.walk() if isinstance(op, Declare) and op.array.is_shared]
        raise DoesNotFit(
            f"{kernel.name} needs {needed:,} bytes of shared memory ({sizes}), "
            f"and a block {where} has {room:,}",
            spans[-1],
            "make the SHARED arrays smaller, or of a narrower type",
        )
