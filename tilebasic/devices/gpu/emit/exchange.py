"""Moves elements between threads: by `shuffles` where that pays, or else through shared memory.

A tile that is larger than its scratch memory goes a part at a time. With 32 KB, a 128 x 128 F32
tile has its upper half written, a barrier, and that half read, and then the same for the other.
"""

from tilebasic.devices.cuda.rearranging import Rearrange
from tilebasic.devices.gpu.emit import elements, ptx, shared, shuffles
from tilebasic.devices.gpu.emit.code import B32, B64, Register
from tilebasic.devices.gpu.emit.state import HeldTile, State
from tilebasic.devices.gpu.layouts import (
    RegisterLayout,
    SharedLayout,
    apply,
    axis_step,
    bits_of,
    exchange_layout,
    images_of,
    log2,
    subsets,
    union,
)
from tilebasic.devices.gpu.scratch import is_shuffled
from tilebasic.ir import ops
from tilebasic.semantics.dtypes import DType


def _part_bits(s: State, every: int, dtype: DType, favoured: int) -> int:
    """The bits that tell apart parts small enough for the scratch memory: the highest favoured."""
    bits = bits_of(every & ~favoured) + bits_of(favoured)
    return union(bits[log2(s.scratch_bytes // dtype.size) :])


def _holds(s: State, layout: RegisterLayout, part_bits: int, part: int) -> Register:
    """Whether this thread has any of a part."""
    mask = union(1 << place for place, bit in enumerate(layout.threads) if bit & part_bits)
    wanted = union(1 << place for place, bit in enumerate(layout.threads) if bit & part)
    return s.code.masked_is(s.thread, mask, wanted)


def _publish(
    s: State,
    tile: HeldTile,
    part_bits: int,
    part: int,
    to: SharedLayout,
    base: Register,
    flipped: int = 0,
) -> None:
    layout, held = tile.layout.without(part_bits), part & tile.layout.registers
    registers = [tile.registers[index | held] for index in subsets(layout.registers)]
    when = s.code.all_of(s.is_first_copy(tile.layout), _holds(s, tile.layout, part_bits, part))
    shared.write(s, HeldTile.of(layout, tile.dtype, registers), to, base, when, flipped)
    s.barrier()


def convert(s: State, tile: HeldTile, layout: RegisterLayout, offset: int = 0) -> HeldTile:
    """Element i of the result is the tile's `i ^ offset`. `layout` may lack some of its bits."""
    if is_shuffled(tile.layout, layout, tile.dtype.size, offset):
        return shuffles.shuffled(s, tile, layout, offset)
    return through_shared(s, tile, layout, offset)


def through_shared(s: State, tile: HeldTile, layout: RegisterLayout, offset: int = 0) -> HeldTile:
    tile, offset = shuffles.renamed(tile, layout, offset)
    dropped = tile.layout.bits & ~layout.bits
    if in_lanes := offset & union(tile.layout.lanes) & ~dropped:
        tile = shuffles.shuffled(s, tile, tile.layout, in_lanes)
    offset ^= in_lanes
    part_bits = _part_bits(s, layout.bits, tile.dtype, tile.layout.registers & layout.registers)
    target = layout.without(part_bits)
    unstored = part_bits | dropped
    scratch = exchange_layout(tile.layout.without(unstored), target, tile.dtype.size)
    registers: dict[int, Register] = {}
    for part in subsets(part_bits):
        with s.scratch(scratch.size) as base:
            _publish(s, tile, unstored, part ^ offset & unstored, scratch, base, offset & ~unstored)
            found = shared.Reader(s, target, tile.dtype, scratch, base).read()
        is_mine = _holds(s, layout, part_bits, part)
        for index, value in found.registers.items():
            index |= part & layout.registers
            registers[index] = (
                s.code.select(is_mine, value, registers[index]) if index in registers else value
            )
    return HeldTile(layout, tile.dtype, registers)


def emit_rearrange(s: State, op: Rearrange) -> None:
    layout = s.layout(op.result)
    moved = convert(s, s.tiles[op.source], layout.mapped(op.images), op.offset).registers
    s.define(op.result, [moved[apply(op.images, index)] for index in subsets(layout.registers)])


def emit_take(s: State, op: ops.Take) -> None:
    code, tile, shape = s.code, s.tiles[op.source], op.source.shape
    wanted = [B32(0)] * len(s.tiles[op.indices[0]].registers)
    for axis, index in enumerate(op.indices):
        known = s.facts.range(index)
        for place, value in enumerate(s.tiles[index].in_order()):
            if known.low < 0 or known.high >= shape[axis]:
                value = code.intrinsic(
                    "smin", code.intrinsic("smax", value, B64(0)), B64(shape[axis] - 1)
                )
            wanted[place] = code.add(
                wanted[place], code.times(code.trunc(value, B32), axis_step(shape, axis))
            )

    part_bits, size = _part_bits(s, tile.layout.bits, tile.dtype, 0), tile.dtype.size
    within = op.source.size - 1 & ~part_bits
    scratch = SharedLayout(images_of((bit, bit * size) for bit in bits_of(within)), size)
    words = [elements.blank_words(tile.dtype, 1)] * len(wanted)
    for part in subsets(part_bits):
        with s.scratch(scratch.size) as base:
            _publish(s, tile, part_bits, part, scratch, base)
            for place, index in enumerate(wanted):
                address = code.add(base, code.times(code.and_(index, B32(within)), size))
                when = code.masked_is(index, part_bits, part)
                words[place] = ptx.load(code, "shared", address, size, words[place], when)
    s.define(op.result, [elements.unpack(code, word, tile.dtype, 1)[0] for word in words])
