"""What only the threads of a THREAD KERNEL can ask."""

from tilebasic.builtins.declaration import builtin
from tilebasic.operations.builder import Builder
from tilebasic.values.core import Numeric, Term


@builtin(
    "Threads",
    "TID[(axis)]",
    "The thread's coordinate along an axis of THREADS. Alone, its number in the block, in which "
    "axis 0 runs fastest.",
    "THREAD KERNEL Count(OUT Y(2, 3) AS I64)\n  GRID 1\n  THREADS 3, 2\n"
    "  Y[TID(1), TID(0)] = TID\nEND KERNEL\nPRINT Count()",
    "0  1  2\n3  4  5",
    only="kernel",
    bare=True,
)
def tid(b: Builder, axis: Term | None = None) -> Numeric:
    return b.thread_index(None if axis is None else b.integer(axis, "TID's axis"))


@builtin(
    "Threads",
    "SHUFFLE(x, lane)",
    "A warp shuffle: the value that x has in the thread with index lane MOD 32 in the same warp.",
    "THREAD KERNEL Swap(OUT Y(4) AS I64)\n  GRID 1\n  THREADS 4\n"
    "  Y[TID] = SHUFFLE(10 * TID, TID XOR 1)\nEND KERNEL\nPRINT Swap()",
    "10  0  30  20",
    only="kernel",
)
def shuffle(b: Builder, x: Term, lane: Term) -> Numeric:
    return b.shuffle(b.scalar(x, "what SHUFFLE reads"), b.extent(lane, "a lane"))
