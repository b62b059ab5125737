"""`Take`, which Tile IR lacks.

A `Rearrange` is done by reshaping the tile so that each run of bits of the index is an axis, and
then extracting, swapping, permuting and broadcasting axes. For 8 elements:

    x[4 TO 7]             as 2 x 4, extract row 1
    x[ARANGE(8) XOR 2]    as 2 x 2 x 2, swap the halves of axis 1

Any other `Take` stores the tile to global memory, and gathers from there. Tile IR's `alloca` calls
`malloc` and may trap, so the module has slots of its own instead, and a block locks one briefly.
"""

from itertools import groupby

from tilebasic.devices.cuda.rearranging import Rearrange
from tilebasic.devices.tileir.dialect import TileValue, Values
from tilebasic.devices.tileir.memory import atomic, load, store, stored_as
from tilebasic.devices.tileir.state import KernelWriter
from tilebasic.ir import ops
from tilebasic.semantics.dtypes import BOOL, I32, U32, U64

LOCKED = "locked"  # the variable for the token of the last use of a slot
_MOST_SLOTS, _SCRATCH_BYTES = 1024, 4 << 20


def rearrange(w: KernelWriter, op: Rearrange) -> TileValue:
    # For each bit of the source's index, the bit of the result's that it follows.
    follows = {image.bit_length() - 1: bit for bit, image in enumerate(op.images) if image}

    def kind(bit: int) -> tuple[str, int]:
        """The same for neighbouring bits that can be one axis."""
        if bit not in follows:
            return "fixed", 0
        return ("swapped", bit) if op.offset >> bit & 1 else ("moved", follows[bit] - bit)

    bits = reversed(range(op.source.size.bit_length() - 1))
    runs = [list(run) for _, run in groupby(bits, kind)]
    x = w.reshape(w.held[op.source], tuple(1 << len(run) for run in runs))
    for axis, run in enumerate(runs):
        if run[0] not in follows:
            x = w.extract(x, axis, (op.offset >> run[-1]) % (1 << len(run)))
        elif op.offset >> run[0] & 1:
            x = w.cat(w.extract(x, axis, 1), w.extract(x, axis, 0), axis)
    kept = [run for run in runs if run[0] in follows]
    x = w.reshape(x, tuple(1 << len(run) for run in kept))
    x = w.permute(x, sorted(range(len(kept)), key=lambda axis: -follows[kept[axis][0]]))
    spans = [(moves, 1 << len(list(run))) for moves, run in groupby(reversed(op.images), bool)]
    x = w.reshape(x, tuple(n if moves else 1 for moves, n in spans))
    return w.reshape(w.broadcast(x, tuple(n for _, n in spans)), op.shape)


class Scratch:
    """The slots, each of which holds the largest tile that a `Take` reads."""

    def __init__(self, w: KernelWriter) -> None:
        self.w = w
        sources = [op.source for op in w.kernel.walk() if isinstance(op, ops.Take)]
        if sources:
            words = max(-(-x.size * x.dtype.size // 16) * 2 for x in sources)
            count = min(_MOST_SLOTS, max(_SCRATCH_BYTES // 8 // words, 1))
            slot = w.map("and", w.block_number, count - 1)
            w.variables[LOCKED] = w.token()
            self.lock = w.offset(w.zeroed_global(U32, count), slot)
            self.slot = w.offset(w.zeroed_global(U64, count * words), w.map("mul", slot, words))

    def take(self, op: ops.Take) -> TileValue:
        w, f, source = self.w, self.w.map, self.w.held[op.source]
        places = w.constant(0, I32, op.result.shape)
        for index, extent in zip(op.indices, source.shape, strict=True):
            clamped = w.cast(f("max", f("min", w.held[index], extent - 1), 0), I32)
            places = f("add", f("mul", places, extent), clamped)

        def try_lock(carried: Values) -> Values:
            holder, token = atomic(w, "swap", self.lock, [w.constant(1, U32)], carried[0])
            return f("ne", holder, 0), token

        (token,) = w.repeat(w.constant(True, BOOL), [w.variables[LOCKED]], try_lock)
        stored = w.cast(source, stored_as(source.dtype))
        slot = w.assume_multiple(w.point_to(self.slot, stored.dtype), 16)
        token = store(w, w.offset(slot, w.iota(source.shape)), stored, token)
        taken, token = load(w, w.offset(slot, places), token)
        _, w.variables[LOCKED] = atomic(w, "swap", self.lock, [w.constant(0, U32)], token)
        return w.cast(taken, source.dtype)
