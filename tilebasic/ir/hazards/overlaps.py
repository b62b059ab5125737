"""Decides what a launch does about two arguments that share memory, one of them written.

    Scale(A, A)      no block touches what another writes: it runs as it is
    Flip(A, A)       one does, but each block reads before it stores: the input is copied first
    otherwise        an error, since neither the old elements nor the new would be read for sure

The first is proved by `ownership`. Where that fails and a copy would not do, the elements of each
block are counted out, so that no launch is refused only because its indices are hard to prove.
"""

import math
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from tilebasic.errors import Race
from tilebasic.ir import ops
from tilebasic.ir.core import ArrayMemory, Block, Effect, Kernel, Shape, Value
from tilebasic.ir.hazards.dependence import Dependence, accesses_of, address_of, box_of
from tilebasic.ir.hazards.footprints import OUTSIDE, Footprints, Lanes
from tilebasic.ir.hazards.ownership import Ownership
from tilebasic.ir.threads import Meeting

_MOST_WORK = 1 << 16  # for NumPy's exact test, which may take exponential time
_LANES_AT_ONCE = 1 << 20
_MOST_LANES = 1 << 27  # that are counted out for one access, in a few seconds
_MOST_TRIPS = 1 << 14
_SAMPLE = 8
_SEVERAL = -1  # in place of the block that writes an element


class Placed(NamedTuple):
    """Where an argument lies. Only distances between addresses count."""

    address: int
    shape: Shape
    strides: tuple[int, ...]
    is_out: bool


class _Uncountable(Exception):
    """An address depends on the data, or there are too many."""


def inputs_to_copy(
    kernel: Kernel,
    dependence: Dependence,
    setup: Mapping[Value, Lanes],
    placed: Mapping[ArrayMemory, Placed],
) -> set[ArrayMemory]:
    accesses = {x: [op for op in accesses_of(kernel) if op.view.array is x] for x in placed}
    writes = {x: [op for op in accesses[x] if Effect.WRITE in op.effect] for x in placed}
    # Threads that never meet are in no order either.
    by_thread = not any(isinstance(op, Meeting) for op in kernel.walk())
    ownership, copied = Ownership(kernel, setup, by_thread), set()
    for array, place in placed.items():
        outs = [
            out
            for out in placed
            if out is not array and writes[out] and _share_memory(array, out, placed)
        ]
        clashes = [
            (op, write, distance)
            for out in outs
            for distance in [placed[out].address - place.address]
            for write in writes[out]
            for op in accesses[array]
            if not (isinstance(op, ops.Atomic) and isinstance(write, ops.Atomic))
            and not ownership.is_private(op, write, distance)
        ]
        if not clashes:
            continue
        late = _read_after_store(kernel.body, array, outs)
        if not (late or place.is_out):
            copied.add(array)
            continue
        for op, write, distance in clashes:
            try:
                ways = (partial(_touched, kernel, dependence, setup, x) for x in (True, False))
                meet = any(_blocks_meet(touched, op, write, distance) for touched in ways)
            except _Uncountable:
                # A block that writes just what it reads meets another only if their writes do.
                meet = not any(ownership.is_same(op, x, distance) for x in writes[write.view.array])
            if meet:
                raise _refusal(kernel, op if place.is_out else late or op, write, place.is_out)
    return copied


def _share_memory(a: ArrayMemory, b: ArrayMemory, placed: Mapping[ArrayMemory, Placed]) -> bool:
    def outline(array: ArrayMemory) -> Lanes:
        """It is at a made-up address, half way up memory, and is never read."""
        address, shape, strides, _ = placed[array]
        interface = {
            "version": 3,
            "data": (sys.maxsize + address - placed[a].address, True),
            "shape": shape,
            "strides": tuple(stride * array.dtype.size for stride in strides),
            "typestr": f"|V{array.dtype.size}",
        }
        return np.asarray(SimpleNamespace(__array_interface__=interface))

    try:
        return a.group == b.group and np.shares_memory(outline(a), outline(b), _MOST_WORK)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def _read_after_store(
    body: Block, array: ArrayMemory, outs: Collection[ArrayMemory]
) -> ops.Access | None:
    late: list[ops.Access] = []

    def stores(op: object) -> bool:
        return isinstance(op, ops.Access) and Effect.WRITE in op.effect and op.view.array in outs

    def look(block: Block, has_stored: bool) -> None:
        for op in block.ops:
            if has_stored and isinstance(op, ops.Access) and op.view.array is array:
                late.append(op)
            is_storing = any(map(stores, op.walk()))
            for inner in op.blocks:  # a loop's body comes after itself
                look(inner, has_stored or (is_storing and not isinstance(op, ops.If)))
            has_stored |= is_storing

    look(body, False)
    return late[0] if late else None


def _blocks_meet(
    touched: Callable[[ops.Access], Iterator[tuple[Lanes, Lanes]]],
    op: ops.Access,
    write: ops.Access,
    distance: int,
) -> bool:
    """Whether some block's `op` touches a byte that another block's `write` does."""
    unit = math.gcd(op.view.array.dtype.size, write.view.array.dtype.size, distance)

    def cells(access: ops.Access, start: int) -> Iterator[tuple[Lanes, Lanes]]:
        """Units of memory, and the block that touches each, counted from 1."""
        size = access.view.array.dtype.size
        for offsets, blocks in touched(access):
            for part in range(0, size, unit):
                yield (start + offsets * size + part) // unit, blocks + 1

    ends = [end for at, _ in cells(write, distance) for end in (at.min(), at.max())]
    low, high = min(ends, default=0), max(ends, default=0)
    if high - low > 2 * _MOST_LANES:
        raise _Uncountable
    writers = np.zeros(high - low + 1, np.int32)
    for at, blocks in cells(write, distance):
        at -= low
        before = writers[at]
        writers[at] = blocks
        writers[at[(writers[at] != blocks) | ((before != 0) & (before != blocks))]] = _SEVERAL
    for at, blocks in cells(op, 0):
        near = (at >= low) & (at <= high)
        found = writers[at[near] - low]
        if ((found != 0) & (found != blocks[near])).any():
            return True
    return False


def _touched(
    kernel: Kernel,
    dependence: Dependence,
    setup: Mapping[Value, Lanes],
    is_sample: bool,
    op: ops.Access,
) -> Iterator[tuple[Lanes, Lanes]]:
    """Offsets that an access may touch, and the block of each, a batch at a time.

    A sample has only the first blocks and trips, which is where most clashes show.
    """
    address, room = address_of(op), _MOST_LANES
    needed = dependence.slice([*dependence.steering, *address])
    lanes = max(math.prod(box_of(op) or ()), *(value.size for value in needed))
    count = math.prod(int(setup[extent]) for extent in kernel.grid)
    batch = max(_LANES_AT_ONCE // (lanes * (kernel.threads or 1)), 1)
    count, trips = (min(count, _SAMPLE), _SAMPLE) if is_sample else (count, _MOST_TRIPS)
    for first in range(0, count, batch):
        blocks = np.arange(first, min(first + batch, count), dtype=np.int64)
        footprints = Footprints(kernel, setup, blocks, needed, trips)
        for _, active, is_certain in footprints.visits([op]):
            if is_sample and not is_certain:
                return
            offsets = footprints.offsets(op)
            room -= max(offsets.size, 1 << 10)
            if room < 0 or not all(value in footprints.known for value in address):
                raise _Uncountable
            inside = (offsets != OUTSIDE) & active[:, None]
            if inside.any():
                yield offsets[inside], np.repeat(footprints.blocks, inside.sum(axis=1))


def _refusal(kernel: Kernel, op: ops.Access, write: ops.Access, both_are_out: bool) -> Race:
    name, out = op.view.array.name, write.view.array.name
    start = f"the arrays given to {kernel.name} for {name} and {out} overlap, and one block may"
    notes = ((f"{out} is written here", write.span),) if write.span else ()
    if both_are_out:
        verb = "write" if Effect.WRITE in op.effect else "read"
        message = f"{start} {verb} what another writes"
        return Race(message, op.span, "give each OUT an array of its own", notes)
    hint = f"a block reads {name} after it has stored in {out}; pass a copy for {name}"
    return Race(f"{start} read what another writes", op.span, hint, notes)
