"""Finds stores at which two blocks are sure to race.

`suspect_stores` looks at the kernel once, for stores whose address does not plainly move with some
axis of the grid. Most kernels have none. At a launch in which such an axis is longer than 1,
`check_races` runs the index arithmetic of a few blocks, and reports only two that really meet:

    T[0] += SUM(X(BID))      blocks 0 and 1 update T[0]: a race
    Y[BID \\ 2] = X[BID]      blocks 0 and 1 store values from different places: a race
    Y[BID \\ 2] = X[BID \\ 2]  they store the same value, which is harmless
"""

import math
from collections.abc import Mapping
from functools import reduce
from operator import or_

import numpy as np

from tilebasic.errors import Race
from tilebasic.ir import ops
from tilebasic.ir.core import Block, Effect, Kernel, Shape, Value
from tilebasic.ir.hazards.dependence import Dependence, accesses_of, address_of, indices_of
from tilebasic.ir.hazards.footprints import OUTSIDE, Footprints, Lanes
from tilebasic.ir.threads import OwnArray

_Store = ops.Store | ops.Scatter

_MOST_BLOCKS = 1024  # that are tried
_MOST_LANES = 1 << 17  # in one value, over all of those
_KEEPS_APART = ("add", "sub", "mul", "neg", "shl", "select")


def suspect_stores(kernel: Kernel) -> dict[_Store, list[int]]:
    """Each with the axes of the grid along which blocks may share its address."""
    rank = len(kernel.grid)
    every = (1 << rank) - 1
    # Three sets of axes, as bits: those that a value moves with, those of whose quotient it does,
    # and those of whose remainder. The last two together tell blocks apart, as the first does.
    moves = {value: 1 << axis for axis, value in enumerate(kernel.body.args)}
    picks: dict[Value, int] = {}  # the axes along which a condition holds in just one block
    found: dict[_Store, list[int]] = {}
    has_waited = False

    def moving(*values: Value) -> int:
        return reduce(or_, [moves.get(value, 0) for value in values], 0)

    def look(block: Block, alone: int) -> None:
        nonlocal has_waited
        for op in block.ops:
            bits = moving(*op.operands)
            match op:
                case ops.Store() | ops.Scatter():
                    bits = moving(*address_of(op))
                    apart = alone | bits | (bits >> rank & bits >> 2 * rank)
                    axes = [axis for axis in range(rank) if not apart >> axis & 1]
                    if axes and not has_waited and not isinstance(op.view.array, OwnArray):
                        found[op] = axes
                case ops.Map("floordiv" | "mod" as function):
                    bits = (bits & every) << rank * (1 + (function == "mod")) | bits & ~every
                case ops.Map(function) if function not in _KEEPS_APART:
                    if function in ("eq", "and"):
                        own = bits & every if function == "eq" else 0
                        picks[op.result] = own | picks.get(op.args[0], 0) | picks.get(op.args[1], 0)
                    bits = 0
                case ops.If(condition, then, otherwise):
                    look(then, alone | picks.get(condition, 0))
                    look(otherwise, alone)
                    bits = moving(*then.yields, *otherwise.yields)
                case ops.For() | ops.While():
                    if isinstance(op, ops.For):
                        moves[op.body.args[0]] = moving(op.start)
                    else:  # a loop on an atomic may be a lock, which orders all that follows
                        has_waited |= any(isinstance(x, ops.Atomic) for x in op.walk())
                    moves.update({now: moving(init) for init, now, _, _ in ops.carried_by(op)})
                    look(op.body, alone)
            if bits:
                moves.update(dict.fromkeys(op.results, bits))

    look(kernel.body, sum(1 << a for a, n in enumerate(kernel.grid) if ops.constant_of(n) == 1))
    return found


def check_races(kernel: Kernel, dependence: Dependence, setup: Mapping[Value, Lanes]) -> None:
    grid = tuple(int(setup[extent]) for extent in kernel.grid)
    written = {op.view.array.group for op in accesses_of(kernel) if Effect.WRITE in op.effect}
    stores = [
        store
        for store, axes in suspect_stores(kernel).items()
        if any(grid[axis] > 1 for axis in axes)
        # What is read from memory that changes may differ from block to block.
        and not any(
            isinstance(value.op, ops.Access) and value.op.view.array.group in written
            for value in dependence.slice(address_of(store))
        )
    ]
    if not stores:
        return
    needed = dependence.slice([*dependence.steering, *(x for op in stores for x in op.operands)])
    lanes = max(value.size for value in needed) * (kernel.threads or 1)
    footprints = Footprints(kernel, setup, _some_blocks(grid, lanes), needed, most_trips=1)
    for store, active, is_certain in footprints.visits(set(stores)):
        assert isinstance(store, _Store)
        if is_certain and (race := _race_at(store, active, footprints, dependence)):
            what, *runners = race
            first, second = (_name(int(footprints.blocks[at]), grid) for at in runners)
            name = store.view.array.name
            raise Race(
                f"race between blocks: blocks {first} and {second} {what} element of {name}",
                store.span,
                "blocks run in any order, or at once; combine their values with ATOMIC_ADD, "
                f"or give each block its own elements of {name}, by BID",
            )


def _some_blocks(grid: Shape, lanes: int) -> Lanes:
    """The first, its neighbour along each axis, the last two, and as many more as are cheap."""
    total, count = math.prod(grid), min(_MOST_BLOCKS, _MOST_LANES // lanes)
    steps = [math.prod(grid[axis + 1 :]) for axis, n in enumerate(grid) if n > 1]
    return np.unique([0, *steps, total - 2, total - 1, *range(min(count, total))])


def _race_at(
    store: _Store, active: Lanes, footprints: Footprints, dependence: Dependence
) -> tuple[str, int, int] | None:
    """What two runners of different blocks do, and which they are."""
    known, blocks, offsets = footprints.known, footprints.blocks, footprints.offsets(store)

    def inputs(*roots: Value) -> list[Lanes]:
        """All the known values that the roots are made from, with a row for each runner."""
        ends = [known[value] for value in dependence.slice(roots, known) if value in known]
        rows = [np.ascontiguousarray(x).reshape(len(x), -1) for x in ends if len(x) > 1]
        return [x.view(np.uint8) for x in rows]

    # Sort the runners by where they store, so that those which meet are neighbours.
    hidden = inputs(*(value for value in address_of(store) if value not in known))
    runners = np.flatnonzero(active & (offsets != OUTSIDE).any(axis=1))
    keys = [offsets.max(axis=1), *(np.unique(x, axis=0, return_inverse=True)[1] for x in hidden)]
    runners = runners[np.lexsort([key.ravel()[runners] for key in keys])]
    a, b = runners[:-1], runners[1:]
    meet = reduce(np.logical_and, [key.ravel()[a] == key.ravel()[b] for key in keys])
    a, b = (x[meet & (blocks[a] != blocks[b])] for x in (a, b))
    if not a.size:
        return None
    for value in dependence.slice([store.value]):
        read = value.op
        if not isinstance(read, ops.Access) or read.view.array is not store.view.array:
            continue
        if all(x in known for x in (*address_of(read), *address_of(store))):
            updates = (footprints.offsets(read)[b] == keys[0][b, None]).any(axis=1)
        else:
            updates = np.array([(read.view, indices_of(read)) == (store.view, indices_of(store))])
        if updates.any():
            return "both update the same", a[updates.argmax()], b[updates.argmax()]
    # Tiles that only partly coincide may well agree where they do, and so may different threads.
    threads = len(blocks) // len(np.unique(blocks))
    alike = (offsets[a] == offsets[b]).all(axis=1) & (a % threads == b % threads)
    differs = np.zeros_like(alike)
    for rows in inputs(store.value):
        differs |= alike & (rows[a] != rows[b]).any(axis=1)
    if differs.any():
        return "each store their own value in the same", a[differs.argmax()], b[differs.argmax()]
    return None


def _name(block: int, grid: Shape) -> str:
    return str(block if len(grid) == 1 else tuple(map(int, np.unravel_index(block, grid))))
