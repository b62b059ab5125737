"""SHOW: the picture of a value."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import singledispatch
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilebasic.errors import TileBasicError
from tilebasic.inspection.calls import format_tiling, tile_counts
from tilebasic.inspection.show import layouts
from tilebasic.ir.core import Shape
from tilebasic.layout.core import Layout
from tilebasic.operations.builder import Builder
from tilebasic.operations.marks import MarkedValues
from tilebasic.render.document import Document, format_of
from tilebasic.render.panels import Either, Heat, Labels, Panel, Photo, spell_number
from tilebasic.semantics.formatting import format_shape, format_value
from tilebasic.syntax import ast
from tilebasic.values.core import HostArray, PadMode, describe, dtype_of
from tilebasic.values.nested_arrays import coordinate_texts

_MOST_PLANES = 4
_MOST_DETAILED = 4096  # elements of a tiling that may be drawn one by one


@dataclass(frozen=True)
class Tiled:
    """An array's elements, with its TILE and PAD if it has them."""

    elements: NDArray[Any]
    tile: Shape | None
    pad: Any


def masked(b: Builder, value: Any) -> Any:
    """A host value, as a NumPy masked array if it is a tile with absent lanes."""
    if isinstance(value, HostArray) and (value.tile or value.coordinates is not None):
        return value
    x = b.data(value) if isinstance(value, HostArray) else value
    if not isinstance(x, np.ndarray) or not isinstance(b, MarkedValues) or b.present(x) is True:
        return value
    return np.ma.masked_array(x, ~np.asarray(b.tile_of(b.present(x), x.shape)))


def picture_file(expression: ast.Expr | None, value: object) -> str | None:
    """The value of what follows a statement's TO, if it has one. Checked before anything runs."""
    if expression is None:
        return None
    if not isinstance(value, str):
        raise TileBasicError(f"TO needs a file's name, not {describe(value)}", expression.span)
    with expression.span:
        format_of(value)
    return value


def show(
    value: object, node: ast.Show, path: object, draw: Callable[[Document], None] = Document.show
) -> None:
    """`value` and `path` are those of the statement's two expressions."""
    file = picture_file(node.path, path)
    picture = picture_of(value, node.value.text if isinstance(node.value, ast.Name) else "")
    if file is None:
        draw(picture)
    else:
        picture.save(file)


@singledispatch
def picture_of(value: Any, name: str = "") -> Document:
    hint = "SHOW draws an array, its tiles after TILE, or a layout; PRINT shows anything"
    raise TileBasicError(f"SHOW cannot draw {describe(value)}", hint=hint)


@picture_of.register
def _(value: HostArray, name: str = "") -> Document:
    if value.coordinates is not None and 0 not in value.shape:
        texts = coordinate_texts(value)
        texts = texts.reshape(len(texts), -1, order="F") if texts.ndim > 2 else texts
        title = f"{name}: " * bool(name) + f"{format_shape(value.shape)} coordinates"
        return Document(title, [[Labels("", texts, np.full(texts.shape, -1))]])
    return picture_of(Tiled(value.numpy(), value.tile, value.pad_mode or value.pad), name)


@picture_of.register
def _(value: Tiled, name: str = "") -> Document:
    if value.tile and value.elements.size:
        return _tiling(value.elements, value.tile, value.pad, name)
    return picture_of(value.elements, name)


@picture_of.register
def _(value: Layout, name: str = "") -> Document:
    return layouts.offsets(value, name)


@picture_of.register(tuple)
def _(value: tuple[Any, ...], name: str = "") -> Document:
    if len(value) == 2 and isinstance(value[0], Layout):
        return layouts.holders(*value)
    return picture_of.dispatch(object)(value)


@picture_of.register(np.ndarray)
def _(value: NDArray[Any], name: str = "") -> Document:
    title = _title(value, name)
    if not value.size:
        return Document(title, ["(empty)"])
    if value.dtype == np.uint8 and value.ndim == 3 and value.shape[2] in (3, 4):
        return Document(title, [[Photo("", value[..., :3])]])
    value = np.atleast_1d(value)
    planes, caption = _planes(value.shape[:-2])
    return Document(
        title, [[Heat(_subscript(name, at), value[at], "absent") for at in planes], *caption]
    )


def _title(value: NDArray[Any], name: str) -> str:
    return f"{name}: " * bool(name) + f"{format_shape(value.shape)} {dtype_of(value)}"


def _subscript(name: str, plane: Shape) -> str:
    return f"{name}[{', '.join(map(str, plane))}, _, _]" if plane else ""


def _planes(leading: Shape) -> tuple[list[Shape], list[str]]:
    count = math.prod(leading)
    shown = [tuple(map(int, np.unravel_index(n, leading))) for n in range(min(count, _MOST_PLANES))]
    rest = f"The first {len(shown)} of {count:,} planes. SHOW a slice for another."
    return shown, [rest] * (count > len(shown))


def _tiling(elements: NDArray[Any], tile: Shape, pad: Any, name: str) -> Document:
    shape = elements.shape
    lengths = (1,) * (len(shape) - len(tile)) + tile
    counts = tile_counts(shape, tile)
    title = f"{_title(elements, name)}, in {format_tiling(shape, tile)}"
    lines, rest = [], "is absent"
    if isinstance(pad, PadMode):
        rest = f"is read by {pad} and is not written"
    elif pad is not None:
        rest = f"reads as {format_value(pad)} and is not written"
    for axis, (n, length) in enumerate(zip(shape, lengths, strict=True)):
        if n % length:
            lines.append(
                f"On axis {axis} the last tile has {n % length} of its {length}; the rest {rest}."
            )
    if len(shape) > 2:
        lines.append(f"This is {_subscript(name, (0,) * (len(shape) - 2))}; the others are alike.")
    plane = elements[(0,) * len(shape[:-2])]
    return Document(title, [[_tiles(plane, lengths[-2:], counts[-2:], pad)], *lines])


def _tiles(plane: NDArray[Any], tile: Shape, counts: Shape, pad: Any) -> Panel:
    def spell_tile(number: int) -> str:
        """How much of the tile is inside the array."""
        index = np.unravel_index(number, counts)
        parts = zip(plane.shape, tile, index, strict=True)
        return "x".join(str(min(length, n - at * length)) for n, length, at in parts)

    numbers = np.arange(math.prod(counts)).reshape(counts)
    coarse = Labels("", numbers, numbers, spell_tile, remark="each cell is a tile")
    padded = tuple(count * length for count, length in zip(counts, tile, strict=True))
    if math.prod(padded) > _MOST_DETAILED:
        return coarse
    inside = tuple(map(slice, plane.shape))
    texts, groups = np.full(padded, ".", object), np.full(padded, -1)
    texts[inside] = np.reshape(list(map(spell_number, plane.flat)), plane.shape)
    groups[inside] = np.kron(numbers, np.ones(tile, int))[inside]
    remark = f". is {'absent' if pad is None else 'padding'}" * (padded != plane.shape)
    return Either("", Labels("", texts, groups, tile=tile, remark=remark, is_linked=True), coarse)
