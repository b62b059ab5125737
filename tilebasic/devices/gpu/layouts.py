"""Where a tile's elements are: in which thread and register, or at which byte of shared memory.

Extents are powers of two, so an element's row-major index is a string of bits, and each axis owns
a run of them. Every layout here is a linear map over GF(2) on those bits, kept as their images.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import or_

from tilebasic.ir.core import Shape

Images = tuple[int, ...]  # entry i is what bit i maps to
LANE_BITS = 5
VECTOR_BYTES = 16  # the widest access by one thread
BANK_BYTES = 128  # one row of shared memory's banks


def log2(power: int) -> int:
    return power.bit_length() - 1


def apply(images: Sequence[int], bits: int) -> int:
    result = 0
    for place, image in enumerate(images):
        if bits >> place & 1:
            result ^= image
    return result


def union(masks: Iterable[int]) -> int:
    return reduce(or_, masks, 0)


def bits_of(mask: int) -> list[int]:
    """Lowest first."""
    return [1 << place for place in range(mask.bit_length()) if mask >> place & 1]


def subsets(mask: int) -> list[int]:
    """In rising order."""
    found = [0]
    for bit in bits_of(mask):
        found += [subset | bit for subset in found]
    return found


def axis_step(shape: Shape, axis: int) -> int:
    """What one step along an axis adds to the index."""
    return math.prod(shape[axis % len(shape) + 1 :])


def axis_mask(shape: Shape, axis: int) -> int:
    return (shape[axis] - 1) * axis_step(shape, axis)


def axis_bits(shape: Shape, axis: int) -> list[int]:
    return bits_of(axis_mask(shape, axis))


def coordinate(shape: Shape, axis: int, index: int) -> int:
    return index // axis_step(shape, axis) % shape[axis]


def images_of(pairs: Iterable[tuple[int, int]]) -> Images:
    """The map that takes each given bit to its image, and all others to 0."""
    known = {log2(bit): image for bit, image in pairs}
    return tuple(known.get(place, 0) for place in range(max(known, default=-1) + 1))


def permuting(shape: Shape, order: Sequence[int]) -> Images:
    """From the bits of a tile to those of its permutation."""
    permuted = tuple(shape[axis] for axis in order)
    return images_of(
        pair
        for new, old in enumerate(order)
        for pair in zip(axis_bits(shape, old), axis_bits(permuted, new), strict=True)
    )


def unpermuting(shape: Shape, order: Sequence[int]) -> Images:
    """From the bits of a tile's permutation back to its own."""
    return images_of((image, 1 << place) for place, image in enumerate(permuting(shape, order)))


def shrinking(shape: Shape, small: Shape) -> Images:
    """From the bits of a tile to those of one that broadcasts to it."""
    return images_of(
        pair
        for axis in range(len(small))
        for pair in zip(axis_bits(shape, axis), axis_bits(small, axis), strict=False)
    )


@dataclass(frozen=True)
class RegisterLayout:
    """A tile in registers.

    `threads` maps each bit of the thread's number (five for the lane, then the warp's) to one bit
    of the index, or to 0 if the threads that differ in it hold copies. A thread has a register for
    each subset of the other bits, `registers`.
    """

    registers: int
    threads: Images

    @classmethod
    def of(cls, size: int, threads: Sequence[int]) -> "RegisterLayout":
        return cls(size - 1 & ~union(threads), tuple(threads))

    @classmethod
    def filling(cls, size: int, bits: Sequence[int], warps: int) -> "RegisterLayout":
        """Threads take the first of `bits`, and hold copies if there are too few."""
        count = LANE_BITS + log2(warps)
        return cls.of(size, [*bits, *[0] * count][:count])

    @classmethod
    def uniform(cls, warps: int) -> "RegisterLayout":
        """One element, which every thread has."""
        return cls(0, (0,) * (LANE_BITS + log2(warps)))

    @property
    def lanes(self) -> Images:
        return self.threads[:LANE_BITS]

    @property
    def warps(self) -> Images:
        return self.threads[LANE_BITS:]

    @property
    def bits(self) -> int:
        return self.registers | union(self.threads)

    @property
    def copies(self) -> int:
        """The bits of the thread's number that make no difference."""
        return union(1 << place for place, image in enumerate(self.threads) if not image)

    def __str__(self) -> str:
        return f"<registers {bits_of(self.registers)} lanes {[*self.lanes]} warps {[*self.warps]}>"

    def mapped(self, images: Images) -> "RegisterLayout":
        threads = tuple(apply(images, bit) for bit in self.threads)
        return RegisterLayout(apply(images, self.registers), threads)

    def without(self, mask: int) -> "RegisterLayout":
        return RegisterLayout(self.registers & ~mask, tuple(bit & ~mask for bit in self.threads))

    def with_registers(self, mask: int) -> "RegisterLayout":
        """Each thread holds all that differs in the bits of `mask`."""
        return RegisterLayout(self.registers | mask, self.without(mask).threads)

    def nearest_first(self, mask: int) -> "RegisterLayout":
        """The bits of `mask` trade places: the lowest go to registers, and the next to lanes."""
        olds = [*bits_of(self.registers & mask), *(bit for bit in self.threads if bit & mask)]
        moves = dict(zip(olds, bits_of(mask), strict=True))
        return self.mapped(images_of((bit, moves.get(bit, bit)) for bit in bits_of(self.bits)))

    def holding(self, bits: Sequence[int], spare: Sequence[int]) -> "RegisterLayout | None":
        """With `bits` in registers, if their lanes can take the first `spare` bits instead."""
        free = [bit for bit in spare if bit & self.registers and bit not in bits]
        moved = [bit for bit in bits if not bit & self.registers]
        if len(moved) > len(free) or not set(moved) <= set(self.lanes):
            return None
        trades = dict(zip(moved, free, strict=False))
        return RegisterLayout.of(self.bits + 1, [trades.get(bit, bit) for bit in self.threads])

    def run_in_registers(self, shape: Shape, axis: int) -> int:
        """How many neighbours along an axis one thread holds."""
        others = [bit for bit in axis_bits(shape, axis) if not bit & self.registers]
        return others[0] // axis_step(shape, axis) if others else shape[axis]


def spread(size: int, order: Sequence[int], lanes: Sequence[int], warps: int) -> RegisterLayout:
    """`lanes` as given, and the warps on the last free bits of `order`."""
    lanes = [*lanes, *[0] * LANE_BITS][:LANE_BITS]
    free = [bit for bit in order if bit not in lanes]
    chosen = free[max(len(free) - log2(warps), 0) :]
    return RegisterLayout.of(size, [*lanes, *chosen, *[0] * (log2(warps) - len(chosen))])


def coalesced(shape: Shape, axis: int, vector: int, warps: int) -> RegisterLayout:
    """Each thread holds up to `vector` neighbours along `axis`, and a warp's lanes follow on."""
    size = math.prod(shape)
    first = axis_bits(shape, axis) if shape else []
    order = first + [bit for bit in bits_of(size - 1) if bit not in first]
    held = min(log2(vector), len(first), max(len(order) - LANE_BITS - log2(warps), 0))
    return spread(size, order[held:], order[held : held + LANE_BITS], warps)


def crossed(
    shape: Shape, source: int, target: int, element_bytes: int, warps: int
) -> RegisterLayout:
    """For a tile that is read along one axis and written along another, without bank conflicts.

    Each thread holds 16 bytes along `target`, and a word along `source`, which the lanes follow.
    """
    size, along = math.prod(shape), axis_bits(shape, source)
    held = axis_bits(shape, target)[: log2(VECTOR_BYTES // element_bytes)]
    held += along[: log2(max(4 // element_bytes, 1))]
    order = dict.fromkeys([*along, *bits_of(size - 1)])
    return RegisterLayout.filling(
        size, [*(bit for bit in order if bit not in held), *held[::-1]], warps
    )


@dataclass(frozen=True)
class SharedLayout:
    """A tile in shared memory: `offsets` maps the bits of the index to those of the byte offset."""

    offsets: Images
    element_bytes: int

    @property
    def size(self) -> int:
        return max(1 << union(self.offsets).bit_length(), self.element_bytes)

    def __str__(self) -> str:
        return f"<bytes {[*self.offsets]}>"

    def offset(self, index: int) -> int:
        return apply(self.offsets, index)

    def inner_axis(self, shape: Shape) -> int:
        """The axis along which elements are neighbours."""
        nearest = 1 << self.offsets.index(self.element_bytes)
        return next(axis for axis in range(len(shape)) if nearest & axis_mask(shape, axis))

    def through(self, images: Images) -> "SharedLayout":
        """The same bytes, for a tile whose bits `images` takes to this one's."""
        return SharedLayout(tuple(map(self.offset, images)), self.element_bytes)


def swizzle_bytes(shape: Shape, inner: int, element_bytes: int) -> int:
    return min(shape[inner] * element_bytes, BANK_BYTES)


def swizzled(shape: Shape, inner: int, outer: int, element_bytes: int) -> SharedLayout:
    """The layout that TMA writes and `wgmma` reads, and in which `ldmatrix` has no conflicts.

    The `inner` axis is cut into rows of up to 128 bytes, which are stacked along `outer`. Bits 7
    to 9 of the offset are then added into bits 4 to 6, as far as a row reaches.
    """
    width = swizzle_bytes(shape, inner, element_bytes)
    along, in_row = axis_bits(shape, inner), log2(width // element_bytes)
    order = [*along[:in_row], *axis_bits(shape, outer), *along[in_row:]]
    order += [bit for bit in bits_of(math.prod(shape) - 1) if bit not in order]
    return packed(order, element_bytes, width)


def packed(order: Sequence[int], element_bytes: int, swizzle: int = 0) -> SharedLayout:
    """The index's bits in `order`, nearest first, swizzled in rows of `swizzle` bytes."""
    plain = ((bit, element_bytes << place) for place, bit in enumerate(order))
    mask = max(swizzle - 1, 0) & -VECTOR_BYTES
    return SharedLayout(images_of((bit, at ^ (at >> 3 & mask)) for bit, at in plain), element_bytes)


def exchange_layout(
    source: RegisterLayout, target: RegisterLayout, element_bytes: int
) -> SharedLayout:
    """A layout to write `source` in and read `target` from, with no bank conflicts in either."""
    vector = bits_of(source.registers & target.registers)[: log2(VECTOR_BYTES // element_bytes)]
    spare = [bit for bit in bits_of(source.registers) if bit not in vector]
    vector += spare[: max(log2(max(4 // element_bytes, 1)) - len(vector), 0)]  # a bank is 4 bytes
    bank_bits = min(log2(BANK_BYTES // element_bytes) - len(vector), LANE_BITS)
    banks = [bit for bit in source.lanes[:bank_bits] if bit]
    readers = [bit for bit in target.lanes[:bank_bits] if bit and bit not in vector]
    rest = [*readers, *bits_of(source.bits)]
    order = list(dict.fromkeys([*vector, *banks, *rest]))
    offsets = {bit: element_bytes << place for place, bit in enumerate(order)}
    banks = order[len(vector) : len(vector) + bank_bits]
    clashing = (bit for bit in readers if bit not in banks)
    for bit, unused in zip(clashing, (bit for bit in banks if bit not in readers), strict=False):
        offsets[bit] ^= offsets[unused]
    return SharedLayout(images_of(offsets.items()), element_bytes)
