"""Moves tiles between registers and shared memory, by the widest instruction that can.

A thread that holds 8 neighbouring F16s moves them in one 16-byte access. If it holds 2, and the
next three lanes hold the rest of that row of 8, the warp can use `ldmatrix` or `stmatrix` instead.
"""

from collections.abc import Sequence
from typing import NamedTuple

from tilebasic.devices.gpu.emit import elements, ptx
from tilebasic.devices.gpu.emit.code import B32, TRUE, Register
from tilebasic.devices.gpu.emit.state import HeldTile, State
from tilebasic.devices.gpu.layouts import (
    VECTOR_BYTES,
    RegisterLayout,
    SharedLayout,
    bits_of,
    subsets,
    union,
)
from tilebasic.semantics.dtypes import DType


class SharedAddresses:
    """Addresses in one buffer, as the thread's part of the offset and a constant part."""

    def __init__(
        self,
        s: State,
        base: Register,
        layout: SharedLayout,
        threads: Sequence[int],
        moving: "Moving | None" = None,
    ) -> None:
        self.code, self.base, self.layout = s.code, base, layout
        images = [layout.offset(bit) for bit in threads]
        self.own, self.varying = s.code.linear(s.thread, images), union(images)
        if moving:
            images = [layout.offset(bit) for bit in moving.bits]
            self.own = s.code.xor(self.own, s.code.linear(moving.counter, images))
            self.varying |= union(images)
        self.starts: dict[int, Register] = {}

    def at(self, index: int) -> Register:
        # Bits that no thread changes can be added, and then become the instruction's constant.
        offset = self.layout.offset(index)
        mixed = offset & self.varying
        if mixed not in self.starts:
            self.starts[mixed] = self.code.add(self.base, self.code.xor(self.own, B32(mixed)))
        return self.code.plus(self.starts[mixed], offset - mixed)


class Moving(NamedTuple):
    """Bits of the index that come from the bits of a run-time counter."""

    counter: Register
    bits: Sequence[int]


def _owner(shared: SharedLayout, offset: int) -> int:
    """The bit of the index that alone decides a bit of the offset, and no other; or 0."""
    touching = [place for place, image in enumerate(shared.offsets) if image & offset]
    return 1 << touching[0] if len(touching) == 1 and shared.offsets[touching[0]] == offset else 0


def vector_bits(layout: RegisterLayout, shared: SharedLayout) -> list[int]:
    """The bits of the registers that are neighbours in shared memory, nearest first."""
    bits: list[int] = []
    while (step := shared.element_bytes << len(bits)) < VECTOR_BYTES:
        if not _owner(shared, step) & layout.registers:
            break
        bits.append(_owner(shared, step))
    return bits


class _Moves(NamedTuple):
    """One instruction moves the registers `group`, for each subset of the other register bits."""

    threads: Sequence[int]  # how the address that a thread gives depends on its number
    group: list[int]
    others: int
    matrices: int = 0  # how many 8 x 8 matrices of 16-bit words, if it is such an instruction
    transposed: bool = False


def _group(bits: Sequence[int]) -> list[int]:
    group = [0]
    for bit in bits:
        group += [index | bit for index in group]
    return group


def _plan(
    layout: RegisterLayout, shared: SharedLayout, use_matrices: bool, order: Sequence[int] = ()
) -> _Moves:
    vector, lanes, size = vector_bits(layout, shared), layout.lanes, shared.element_bytes
    row = [_owner(shared, offset) for offset in (2, 4, 8)]
    bits = list(
        dict.fromkeys(bit for bit in (*order, *bits_of(layout.registers)) if bit & layout.registers)
    )
    word, rows, transposed = None, lanes[2:], False
    if size << len(vector) == 4 and all(lanes[:2]) and list(lanes[:2]) == row[1:]:
        word = vector
    elif size == 2 and bits and all(lanes[2:]) and list(lanes[2:]) == row:
        word, rows, transposed = bits[:1], (bits[0], *lanes[:2]), True
    if word is None or not use_matrices:
        return _Moves(layout.threads, _group(vector), layout.registers & ~union(vector))
    matrices = [bit for bit in bits if bit not in word][:2]
    threads = [*rows, *matrices, 0, 0][:5] + list(layout.warps)
    others = layout.registers & ~union([*word, *matrices])
    return _Moves(threads, _group([*word, *matrices]), others, 1 << len(matrices), transposed)


def write(
    s: State,
    tile: HeldTile,
    shared: SharedLayout,
    base: Register,
    when: Register = TRUE,
    flipped: int = 0,
) -> None:
    """`when` must leave out the threads that hold copies. Element i goes to `i ^ flipped`."""
    moves = _plan(tile.layout, shared, s.target.has_stmatrix and when is TRUE)
    place = SharedAddresses(s, base, shared, moves.threads)
    for first in subsets(moves.others):
        values = [tile.registers[first | index] for index in moves.group]
        words, address = elements.pack(s.code, values, tile.dtype), place.at(first ^ flipped)
        if moves.matrices:
            ptx.store_matrices(s.code, address, words, moves.transposed)
        else:
            size = len(values) * tile.dtype.size
            ptx.store(s.code, "shared", address, size, words, when)


class Reader:
    """Reads parts of a tile, each in `layout`.

    `order` lists the bits that should tell neighbouring registers apart, nearest first.
    """

    def __init__(
        self,
        s: State,
        layout: RegisterLayout,
        dtype: DType,
        shared: SharedLayout,
        base: Register,
        order: Sequence[int] = (),
        moving: Moving | None = None,
    ) -> None:
        self.code, self.layout, self.dtype = s.code, layout, dtype
        self.moves = _plan(layout, shared, True, order)
        self.place = SharedAddresses(s, base, shared, self.moves.threads, moving)

    def read(self, part: int = 0) -> HeldTile:
        """`part` holds the bits of the index that the layout lacks."""
        code, moves, dtype = self.code, self.moves, self.dtype
        registers: dict[int, Register] = {}
        count = len(moves.group)
        for first in subsets(moves.others):
            address = self.place.at(part | first)
            if moves.matrices:
                words = ptx.load_matrices(code, address, moves.matrices, moves.transposed)
            else:
                blank = elements.blank_words(dtype, count)
                words = ptx.load(code, "shared", address, count * dtype.size, blank)
            values = elements.unpack(code, words, dtype, count)
            registers.update(zip((first | index for index in moves.group), values, strict=True))
        return HeldTile(self.layout, dtype, registers)
