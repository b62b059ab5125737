"""Moves elements between the lanes of a warp, with no shared memory and no barrier.

A bit of the index that is to move from the registers to the lanes trades places with the bit that
the lanes have there. With two lanes that hold (a, b) and (c, d), they exchange b and c in one
shuffle, and then hold (a, c) and (b, d). Once no such bit is left, all lanes of a shuffle want the
same register, so each register of the result takes one shuffle at most.
"""

from tilebasic.devices.gpu.emit import elements
from tilebasic.devices.gpu.emit.code import B32, Register
from tilebasic.devices.gpu.emit.state import HeldTile, State
from tilebasic.devices.gpu.layouts import LANE_BITS, RegisterLayout, bits_of, subsets, union
from tilebasic.devices.gpu.scratch import packed_bits
from tilebasic.semantics.dtypes import U16, U32


def shuffled(s: State, tile: HeldTile, target: RegisterLayout, offset: int) -> HeldTile:
    """Element i of the result is element `i ^ offset` of the tile, which no other warp holds."""
    tile, offset = renamed(tile, target, offset)
    if not (within := packed_bits(tile.layout, target, tile.dtype.size)):
        return _shuffled_words(s, tile, target, offset)
    code, dtype, group = s.code, tile.dtype, subsets(within)
    layout = tile.layout.without(within)
    words = [
        elements.pack(code, [tile.registers[first | index] for index in group], dtype)[0]
        for first in subsets(layout.registers)
    ]
    packed = HeldTile.of(layout, U32 if words[0].type == B32 else U16, words)
    registers: dict[int, Register] = {}
    for first, word in _shuffled_words(s, packed, target.without(within), offset).registers.items():
        values = elements.unpack(code, [word], dtype, len(group))
        registers.update(zip((first | index for index in group), values, strict=True))
    return HeldTile(target, dtype, registers)


def renamed(tile: HeldTile, target: RegisterLayout, offset: int) -> tuple[HeldTile, int]:
    """Applies the part of `offset` that picks registers, and drops those that are not wanted."""
    own = offset & tile.layout.registers
    layout = RegisterLayout(tile.layout.registers & target.bits, tile.layout.threads)
    registers = [tile.registers[index ^ own] for index in subsets(layout.registers)]
    return HeldTile.of(layout, tile.dtype, registers), offset ^ own


def _shuffled_words(s: State, tile: HeldTile, target: RegisterLayout, offset: int) -> HeldTile:
    while moving := union(target.threads) & tile.layout.registers:
        bit = bits_of(moving)[0]
        tile = _traded(s, tile, target.threads.index(bit), bit)
        tile, offset = renamed(tile, target, offset)
    return pulled(s, tile, target, offset)


def _traded(s: State, tile: HeldTile, place: int, bit: int) -> HeldTile:
    """With a bit of the registers at a place in the thread's number."""
    code, threads = s.code, tile.layout.threads
    displaced, is_upper = threads[place], code.masked_is(s.thread, 1 << place, 1 << place)
    registers = {}
    for index in subsets(tile.layout.registers ^ bit):
        lower, upper = tile.registers[index], tile.registers[index | bit]
        if displaced:
            sent = code.select(is_upper, lower, upper)
            received = elements.from_other_lane(code, sent, tile.dtype, 1 << place)
            registers[index] = code.select(is_upper, received, lower)
            registers[index | displaced] = code.select(is_upper, upper, received)
        else:  # both threads have both
            registers[index] = code.select(is_upper, upper, lower)
    threads = (*threads[:place], bit, *threads[place + 1 :])
    return HeldTile(
        RegisterLayout(tile.layout.registers ^ bit | displaced, threads), tile.dtype, registers
    )


def pulled(s: State, tile: HeldTile, target: RegisterLayout, offset: int) -> HeldTile:
    """For a target whose threads differ in no bit of the tile's registers."""
    code, lanes = s.code, tile.layout.lanes

    def lane_of(index: int) -> int:
        return union(1 << place for place, bit in enumerate(lanes) if bit & index)

    # Among lanes that hold copies, each reads the one that is most like itself.
    images = [lane_of(bit) for bit in target.threads]
    for place in range(LANE_BITS):
        images[place] |= (not lanes[place]) << place
    is_butterfly = images == bits_of(31) + [0] * len(target.warps)
    own, registers = code.linear(s.thread, images), []
    for index in subsets(target.registers):
        value, flipped = tile.registers[index & tile.layout.registers], lane_of(index ^ offset)
        if not is_butterfly:
            lane = code.xor(own, B32(flipped))
            value = elements.from_other_lane(code, value, tile.dtype, lane, "idx")
        elif flipped:
            value = elements.from_other_lane(code, value, tile.dtype, flipped)
        registers.append(value)
    return HeldTile.of(target, tile.dtype, registers)
