"""Reductions and scans, a bit of the index at a time: in registers, in a warp, between warps.

Summing 1,024 elements on 4 warps folds 3 bits by additions in each thread, and 5 by shuffles. The 4
partial sums then go through shared memory, and every thread adds them up. When that would give each
thread too many, the threads share them out, and exchange their results afterwards.
"""

from collections.abc import Callable, Sequence

from tilebasic.devices.gpu.emit import elements, exchange
from tilebasic.devices.gpu.emit.code import BIT, TRUE, Register
from tilebasic.devices.gpu.emit.state import HeldTile, State
from tilebasic.devices.gpu.layouts import (
    LANE_BITS,
    RegisterLayout,
    apply,
    axis_mask,
    bits_of,
    shrinking,
    union,
)
from tilebasic.ir import ops
from tilebasic.semantics.dtypes import DType

Item = list[Register]  # one element of each of the tiles
Combine = Callable[[Item, Item], Item]
_FALSE = BIT(0)
_MOST_GATHERED = 32  # registers


class _Folding:
    """Tiles of one layout, from which bits are folded away."""

    def __init__(self, s: State, op: ops.Reduce | ops.Scan, combine: Combine) -> None:
        self.s, self.combine, self.commutes = s, combine, isinstance(op.combine, str)
        self.dtypes = [arg.dtype for arg in op.args]
        self.adds_floats = op.combine == "add" and self.dtypes[0].is_float
        self._hold([s.tiles[arg] for arg in op.args])

    def _hold(self, tiles: Sequence[HeldTile]) -> None:
        self.layout = tiles[0].layout
        self.items = {
            index: [tile.registers[index] for tile in tiles] for index in tiles[0].registers
        }

    def tiles(self) -> list[HeldTile]:
        return _unzip(self.layout, self.dtypes, self.items)

    def is_upper(self, layout: RegisterLayout, bit: int) -> Register:
        place = 1 << layout.threads.index(bit)
        return self.s.code.masked_is(self.s.thread, place, place)

    def choose(self, condition: Register, yes: Item, no: Item) -> Item:
        return [self.s.code.select(condition, a, b) for a, b in zip(yes, no, strict=True)]

    def gather_warps(self, bits: int) -> None:
        """Bring together what the warps that differ in `bits` hold."""
        layout = self.layout.with_registers(union(self.layout.warps) & bits)
        if len(self.dtypes) << layout.registers.bit_count() > _MOST_GATHERED:
            # The threads that would hold copies take a share instead: first of the other axes.
            threads = list(layout.threads)
            others, own = bits_of(layout.registers & ~bits), bits_of(layout.registers & bits)
            for place in reversed(range(len(threads))):
                if not threads[place] and (spare := others or own * (place < LANE_BITS)):
                    threads[place] = spare[-1]
                    (others or own).pop()
            layout = RegisterLayout(layout.registers & ~union(threads), tuple(threads))
        self.convert(layout)

    def convert(self, layout: RegisterLayout) -> None:
        if layout != self.layout:
            self._hold([exchange.convert(self.s, tile, layout) for tile in self.tiles()])

    def fold(self, bit: int) -> dict[int, Item]:
        """Fold away a bit of the registers or the lanes. Returns what the other half was.

        That is the lower half for a register's bit, and the other lane's for a lane's.
        """
        items, layout = self.items, self.layout
        self.layout = layout.without(bit)
        if bit & layout.registers:
            lower = {index: item for index, item in items.items() if not index & bit}
            self.items = {
                index: self.combine(item, items[index | bit]) for index, item in lower.items()
            }
            return lower
        distance, is_upper, others = 1 << layout.lanes.index(bit), self.is_upper(layout, bit), {}
        self.items = {}
        for index, own in items.items():
            pairs = zip(own, self.dtypes, strict=True)
            others[index] = other = [
                elements.from_other_lane(self.s.code, *pair, distance) for pair in pairs
            ]
            self.items[index] = self._join_lanes(own, other, is_upper)
        return others

    def _join_lanes(self, own: Item, other: Item, is_upper: Register) -> Item:
        """Both lanes must get the same bits, or a branch on the result would split the block."""
        if self.adds_floats:  # so this add may not fuse with a multiply that made `own`
            return [self.s.code.fadd(*own, *other)]
        if not self.commutes:
            own, other = self.choose(is_upper, other, own), self.choose(is_upper, own, other)
        return self.combine(own, other)


def _unzip(
    layout: RegisterLayout, dtypes: Sequence[DType], items: dict[int, Item]
) -> list[HeldTile]:
    return [
        HeldTile(layout, dtype, {index: item[place] for index, item in items.items()})
        for place, dtype in enumerate(dtypes)
    ]


def emit_reduce(s: State, op: ops.Reduce, combine: Combine) -> None:
    shape = op.args[0].shape
    folding = _Folding(s, op, combine)
    mask = union(axis_mask(shape, axis) for axis in op.axes)
    bits, start = bits_of(mask), folding.layout
    if folding.commutes:
        bits.sort(key=lambda bit: (bit in start.threads) + (bit in start.warps))
    for bit in bits:
        if bit in folding.layout.warps:
            folding.gather_warps(mask)
        folding.fold(bit)
    folding.convert(start.without(mask))
    moves = shrinking(shape, op.results[0].shape)
    for result, tile in zip(op.results, folding.tiles(), strict=True):
        registers = {apply(moves, index): value for index, value in tile.registers.items()}
        s.tiles[result] = HeldTile(tile.layout.mapped(moves), tile.dtype, registers)


def emit_scan(s: State, op: ops.Scan, combine: Combine) -> None:
    """Fold upward, keeping each lower half. Then hand down what comes before each element."""
    mask = axis_mask(op.args[0].shape, op.axis)
    folding = _Folding(s, op, combine)
    inputs, steps = folding.items, []
    for bit in bits_of(mask):
        before = folding.layout
        if bit in before.warps:
            folding.gather_warps(mask)
        steps.append((bit, before, folding.layout, folding.fold(bit)))

    # A user's function has no identity, so each prefix starts with whether there is one.
    def follow(prefix: Item, item: Item) -> Item:
        if prefix[0] is _FALSE:
            return item
        joined = combine(prefix[1:], item)
        return joined if prefix[0] is TRUE else folding.choose(prefix[0], joined, item)

    prefixes = {index: [_FALSE, *item] for index, item in folding.items.items()}
    for bit, before, layout, lower in reversed(steps):
        extended = {
            index: [TRUE, *follow(prefix, lower[index])] for index, prefix in prefixes.items()
        }
        if bit & layout.registers:
            prefixes |= {index | bit: prefix for index, prefix in extended.items()}
        else:
            is_upper = folding.is_upper(layout, bit)
            prefixes = {i: folding.choose(is_upper, extended[i], prefixes[i]) for i in prefixes}
        if layout != before:
            values = {index: prefix[1:] for index, prefix in prefixes.items()}
            tiles = [exchange.convert(s, x, before) for x in _unzip(layout, folding.dtypes, values)]
            places = union(1 << at for at, own in enumerate(before.threads) if own & mask)
            is_later = s.code.not_(s.code.masked_is(s.thread, places, 0))
            prefixes = {
                index: [TRUE if index & mask else is_later, *(x.registers[index] for x in tiles)]
                for index in tiles[0].registers
            }
    results = {index: follow(prefixes[index], item) for index, item in inputs.items()}
    layout = s.tiles[op.args[0]].layout
    s.tiles.update(zip(op.results, _unzip(layout, folding.dtypes, results), strict=True))
