"""Decides, for a launch's sizes, which operands are precomputed. It needs no compiler."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from tilebasic.ir.core import Kernel
from tilebasic.ir.evaluate import Formula, evaluate_formula
from tilebasic.ir.symbols import Integer

MOST_BYTES = 1 << 29  # for one operand
_LEAST_ELEMENTS = 1 << 24  # that a launch takes of an operand; below it, one more launch costs more


class Offer(NamedTuple):
    """An operand that can be precomputed. It can be stored as JSON."""

    elements: int  # of one tile
    tile_bytes: int
    least_reuse: int  # at which it pays
    tiles: Formula
    uses: Formula

    @property
    def most_tiles(self) -> int:
        return MOST_BYTES // self.tile_bytes


def choose(offers: Sequence[Offer], kernel: Kernel, scalars: Sequence[Any]) -> dict[int, Integer]:
    """The places of those that pay, each with its count of tiles. Sizes may be symbols."""
    chosen = {}
    for place, offer in enumerate(offers):
        tiles, uses = (evaluate_formula(x, kernel, scalars) for x in (offer.tiles, offer.uses))
        if 0 < tiles <= offer.most_tiles and pays(offer, tiles, uses):
            chosen[place] = tiles
    return chosen


def pays(offer: Offer, tiles: int, uses: int) -> bool:
    return uses >= _LEAST_ELEMENTS // offer.elements and uses >= tiles * offer.least_reuse
