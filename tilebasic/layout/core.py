"""A layout: the function from the coordinates of a nested shape to offsets."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilebasic.errors import TileBasicError
from tilebasic.layout import nested
from tilebasic.layout.nested import Nested, leaves, text

Leaf = tuple[int, int]  # an extent and its stride


@dataclass(frozen=True)
class Layout:
    shape: Nested
    stride: Nested

    def __post_init__(self) -> None:
        if not nested.is_congruent(self.shape, self.stride):
            raise TileBasicError(
                f"the stride {text(self.stride)} is not nested as the shape {text(self.shape)} is",
                hint="give one stride for each extent, in the same brackets",
            )
        if min(leaves(self.shape), default=0) < 0:
            raise TileBasicError(f"the shape {text(self.shape)} has a negative extent")

    @classmethod
    def compact(cls, shape: Nested) -> "Layout":
        return cls(shape, nested.compact_strides(shape))

    @classmethod
    def of_modes(cls, modes: Iterable["Layout"]) -> "Layout":
        modes = list(modes)
        return cls(tuple(mode.shape for mode in modes), tuple(mode.stride for mode in modes))

    @classmethod
    def of_leaves(cls, parts: list[Leaf]) -> "Layout":
        """Flat, and with no brackets unless there are several."""
        if len(parts) > 1:
            return cls(*zip(*parts, strict=True))
        return cls(*parts[0]) if parts else cls(1, 0)

    def __str__(self) -> str:
        return f"{text(self.shape)}:{text(self.stride)}"

    @property
    def modes(self) -> list["Layout"]:
        if isinstance(self.shape, tuple) and isinstance(self.stride, tuple):
            return list(map(Layout, self.shape, self.stride))
        return [self]

    @property
    def leaves(self) -> list[Leaf]:
        return list(zip(leaves(self.shape), leaves(self.stride), strict=True))

    @property
    def size(self) -> int:
        return nested.size(self.shape)

    @property
    def sizes(self) -> tuple[int, ...]:
        """Of each top-level mode."""
        return tuple(mode.size for mode in self.modes)

    @property
    def rank(self) -> int:
        return len(self.modes)

    @property
    def depth(self) -> int:
        return nested.depth(self.shape)

    @property
    def reach(self) -> tuple[int, int]:
        """The least offset, and one more than the greatest."""
        spans = [(extent - 1) * stride for extent, stride in self.leaves]
        low = sum(span for span in spans if span < 0)
        return (low, sum(spans) - low + 1) if self.size else (0, 0)

    @property
    def cosize(self) -> int:
        low, high = self.reach
        return high - low

    def __call__(self, coordinate: Nested) -> int:
        digits = leaves(nested.hierarchical(coordinate, self.shape))
        offset: int = sum(d * stride for d, stride in zip(digits, leaves(self.stride), strict=True))
        return offset

    def parts(self, coordinate: Any) -> list[tuple[Any, "Layout"]]:
        """Each leaf of a coordinate, with the part of the layout that it counts through."""
        shapes, strides = (nested.match(coordinate, x) for x in (self.shape, self.stride))
        return [(at, Layout(n, step)) for (at, n), (_, step) in zip(shapes, strides, strict=True)]

    def table(self) -> NDArray[np.int64]:
        """Every offset, with an axis for each top-level mode."""
        offsets = np.zeros(1, np.int64)
        for extent, stride in self.leaves:
            offsets = np.add.outer(np.arange(extent, dtype=np.int64) * stride, offsets).ravel()
        return offsets.reshape(self.sizes, order="F")
