"""Finds the `Take`s that only move bits of the index about, so that they need no index at run time.

Indices that are made of ARANGE and constants are worked out here. If each bit of the result's index
then selects one bit of the source's, or none, the `Take` becomes a `Rearrange`. For 8 elements:

    x[ARANGE(8) XOR 2]    1 2 4, offset 2      a step of a sorting network or an FFT
    x[7 - ARANGE(8)]      1 2 4, offset 7
    x[4 TO 7]             1 2,   offset 4
    x[1 TO 7 STEP 2]      2 4,   offset 1

What stays in a thread then costs nothing, and what stays in a warp takes a shuffle.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tilebasic.ir import ops
from tilebasic.ir.core import Kernel, Op, Shape, Type, Value
from tilebasic.ir.evaluate import constant_lanes
from tilebasic.ir.rewrite import Rewriter, users_of


@dataclass(eq=False)
class Rearrange(Op):
    """Element i comes from the XOR of `offset` and the images of i's bits, each a bit or 0."""

    source: Value
    shape: Shape
    images: tuple[int, ...]
    offset: int

    def result_types(self) -> tuple[Type, ...]:
        return (Type(self.source.dtype, self.shape),)


def find_rearrangements(kernel: Kernel) -> Kernel:
    has_takes = any(isinstance(op, ops.Take) for op in kernel.walk())
    return _Rearranging(kernel).run() if has_takes else kernel


class _Rearranging(Rewriter):
    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel)
        self.users = users_of(kernel)

    def rewrite(self, op: Op) -> Sequence[Value]:
        if isinstance(op, ops.Take):
            indices = [x for index in op.indices if (x := constant_lanes(index)) is not None]
            if len(indices) == len(op.indices):
                places = np.ravel_multi_index(
                    np.array(indices, np.intp), op.source.shape, mode="clip"
                )
                if moves := _fit(np.ravel(places), self._kept(op.result)):
                    return self.b.emit(Rearrange(self.new(op.source), op.result.shape, *moves))
        return self.copy(op)

    def _kept(self, value: Value) -> NDArray[np.bool_]:
        """The lanes that no WHERE discards. CAT and assignments to slices use only a part."""
        kept = np.ones(value.size, bool)
        while len(self.users[value]) == 1:
            (user,) = self.users[value]
            if not (isinstance(user, ops.Map) and user.function == "select"):
                break
            if (chosen := constant_lanes(user.args[0])) is None:
                break
            kept &= np.ravel(chosen) == (value is user.args[1])
            value = user.result
        return kept


def _fit(places: NDArray[np.intp], kept: NDArray[np.bool_]) -> tuple[tuple[int, ...], int] | None:
    """The images and the offset that give these places, in the lanes that are kept."""
    lanes, images, linear = np.flatnonzero(kept), [], np.zeros(1, np.intp)
    for bit in (1 << at for at in range((places.size - 1).bit_length())):
        paired = lanes[kept[lanes ^ bit]][:1]
        images.append(int((places[paired] ^ places[paired ^ bit]).sum()))
        linear = np.concatenate([linear, linear ^ images[-1]])
    offsets = (places ^ linear)[lanes]
    are_bits = all(image.bit_count() <= 1 for image in images)
    are_distinct = sum(images).bit_count() == sum(map(bool, images))
    if not (are_bits and are_distinct and lanes.size and (offsets == offsets[0]).all()):
        return None
    return tuple(images), int(offsets[0])
