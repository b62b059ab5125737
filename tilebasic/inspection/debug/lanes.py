"""What the padding check knows of each lane of a tile, and how each op passes that on.

Each lane has a role. A tile also has an *ideal* once a fold has let padding in: what it would hold
if the fold had left the padded lanes out.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from tilebasic.devices.reference import folds
from tilebasic.devices.reference.tiles import MEANINGS, Tile
from tilebasic.inspection.recording import Sorted
from tilebasic.ir import ops
from tilebasic.ir.core import Op
from tilebasic.semantics.functions import COMBINERS, identity

# An elementwise op gives the highest role among its operands. So padding that meets a constant is
# still padding, but beside a real element it is a stencil's boundary, and the lane is real.
CONSTANT, PADDED, REAL = (np.asarray(role, np.int8) for role in range(3))


class Entry(NamedTuple):
    """A padded lane that entered a fold."""

    op: Op
    value: Tile  # a scalar
    source: ops.Access | None


class Marks(NamedTuple):
    roles: Tile = CONSTANT  # of the tile's shape, or one for all
    source: ops.Access | None = None  # the read that the padded lanes came from
    ideal: Tile | None = None
    entry: Entry | None = None  # what made `ideal` differ
    # A running `acc += x` is the first half of a fold: its combiner, and `acc` without the padding.
    partial: tuple[str, Tile, Tile] | None = None  # last, one padded value
    repeats: frozenset[int] = frozenset()  # the axes that it was broadcast along


def ideals(tiles: Sequence[Tile], marks: Sequence[Marks]) -> list[Tile]:
    return [tile if m.ideal is None else m.ideal for tile, m in zip(tiles, marks, strict=True)]


def derived(marks: Sequence[Marks], roles: Tile, ideal: Tile | None = None) -> Marks:
    source = next((m.source for m in marks if m.source), None)
    return Marks(roles, source, ideal, next((m.entry for m in marks if m.entry), None))


def through(op: Op, tiles: Sequence[Tile], marks: Sequence[Marks]) -> Marks:
    """For an op that works lane by lane, or only moves lanes."""
    meaning, first = MEANINGS[type(op)], marks[0]
    ideal = meaning(op, ideals(tiles, marks)) if any(m.entry for m in marks) else None
    repeats = _repeats(op, marks)
    if isinstance(op, ops.Map):
        if any(m.source for m in marks):
            marks = _yielding_to_padding(marks, op.result.shape)
        result = derived(marks, _map_roles(op.function, tiles, marks), ideal)
        return result._replace(partial=_accumulated(op, tiles, marks), repeats=repeats)
    roles = first.roles
    if roles.ndim and not isinstance(op, ops.Cast | ops.Bitcast):
        roles = meaning(op, [roles, *tiles[1:]])
    for index in marks[1:]:
        roles = np.where(index.roles == PADDED, PADDED, roles)
    partial = first.partial
    if partial:
        partial = partial[0], meaning(op, [partial[1], *tiles[1:]]), partial[2]
    return derived(marks, roles, ideal)._replace(partial=partial, repeats=repeats)


def _repeats(op: Op, marks: Sequence[Marks]) -> frozenset[int]:
    own = marks[0].repeats
    match op:
        case ops.Broadcast(source, shape):
            old = source.shape or (1,) * len(shape)
            return own | {axis for axis, n in enumerate(shape) if n != old[axis]}
        case ops.Permute(_, order):
            return frozenset(map(order.index, own))
        case ops.Reshape(source, shape) if own:
            before, after = ([a for a, n in enumerate(s) if n > 1] for s in (source.shape, shape))
            if [source.shape[a] for a in before] == [shape[a] for a in after]:
                return frozenset(after[before.index(axis)] for axis in own)
        case ops.Map() | ops.Cast() | ops.Bitcast():
            data = [m.repeats for m in marks if m.roles is not CONSTANT]
            return frozenset.intersection(*data) if data else own
    return frozenset()


def _yielding_to_padding(marks: Sequence[Marks], shape: tuple[int, ...]) -> list[Marks]:
    """A mean that is broadcast across a row does not make the row's padded lanes real."""
    if not any(m.repeats for m in marks):
        return list(marks)
    padded = np.broadcast_to(reduce(np.logical_or, (m.roles == PADDED for m in marks)), shape)

    def lowered(m: Marks) -> Marks:
        overhang = padded & ~padded.all(tuple(m.repeats), keepdims=True)
        return m._replace(roles=np.where(overhang & (m.roles == REAL), CONSTANT, m.roles))

    return [lowered(m) if m.repeats else m for m in marks]


def _map_roles(function: str, tiles: Sequence[Tile], marks: Sequence[Marks]) -> Tile:
    roles = [m.roles for m in marks]
    if function == "select":
        chosen = np.where(tiles[0], roles[1], roles[2]) if roles[1] is not roles[2] else roles[1]
        return np.asarray(np.maximum(roles[0], chosen))
    highest = roles[0] if len(roles) == 1 else np.maximum(*roles)
    if function in ("and", "or") and tiles[0].dtype == bool:  # a mask decides, whatever the rest is
        for tile, role in zip(tiles, roles, strict=True):
            highest = np.where((role == CONSTANT) & (tile == (function == "or")), CONSTANT, highest)
    return np.asarray(highest)


def _accumulated(
    op: ops.Map, tiles: Sequence[Tile], marks: Sequence[Marks]
) -> tuple[str, Tile, Tile] | None:
    name = op.function
    if name not in COMBINERS or not any(m.source for m in marks):
        return None
    neutral = np.asarray(identity(name, op.result.dtype), tiles[0].dtype)
    parts, value = [], None
    for tile, own, other in zip(ideals(tiles, marks), marks, marks[::-1], strict=True):
        if own.partial and own.partial[0] == name:
            _, tile, value = own.partial
        entering = (own.roles == PADDED) & (other.roles == REAL) & (tile != neutral)
        if entering.any():
            tile, value = np.where(entering, neutral, tile), tile[entering][0]
        parts.append(tile)
    return None if value is None else (name, MEANINGS[ops.Map](op, parts), value)


# ---------------------------------------------------------------- across lanes


def _summary(roles: Tile, along: Callable[[Tile], Any]) -> Tile:
    """Lanes that are folded into one make a real lane if any of them holds data."""
    has_data = along(roles == REAL)
    return np.where(has_data, REAL, np.where(along(roles == PADDED), PADDED, CONSTANT))


def folded(
    op: ops.Reduce | ops.Scan,
    tiles: Sequence[Tile],
    marks: Sequence[Marks],
    combine: str | folds.Combiner,
) -> list[Marks]:
    def fold(parts: Sequence[Tile], how: str | folds.Combiner) -> list[Tile]:
        if isinstance(op, ops.Scan):
            return folds.scan(parts, op.axis, how)
        return folds.reduce(parts, op.axes, how)

    lanes = np.broadcast_to(
        np.max(np.broadcast_arrays(*(m.roles for m in marks)), 0), tiles[0].shape
    )
    roles = _summary(lanes, lambda flags: fold([flags], "or")[0])
    merged, parts = derived(marks, roles), ideals(tiles, marks)
    plain, value = fold(parts, combine) if merged.source or merged.entry else [], None
    if marks[0].partial and marks[0].partial[0] == combine:
        _, parts[0], value = marks[0].partial
    padded = lanes == PADDED
    if value is None and not padded.any():
        return [merged._replace(ideal=x) for x in plain] if merged.entry else [merged] * len(tiles)
    if isinstance(combine, str):
        neutral = np.asarray(identity(combine, op.args[0].dtype), parts[0].dtype)
        clean = fold([np.where(padded, neutral, parts[0])], combine)
        padded = padded & (parts[0] != neutral)
    else:
        clean = fold([*parts, ~padded], _skipping(combine))[:-1]
    clean = [np.where(roles == REAL, *pair) for pair in zip(clean, plain, strict=True)]
    if not all(map(_same, clean, plain)):
        value = parts[0][padded][0] if value is None else value
        merged = merged._replace(entry=merged.entry or Entry(op, value, merged.source))
    return [merged._replace(ideal=x) for x in clean] if merged.entry else [merged] * len(tiles)


def _skipping(combine: folds.Combiner) -> folds.Combiner:
    """The combiner, on one more tile, which says which lanes count."""

    def skipping(tiles: Sequence[Tile]) -> list[Tile]:
        half = len(tiles) // 2
        (*early, has_early), (*late, has_late) = tiles[:half], tiles[half:]
        sides = zip(early, late, combine([*early, *late]), strict=True)
        picked = [np.where(has_late, np.where(has_early, both, y), x) for x, y, both in sides]
        return [*picked, has_early | has_late]

    return skipping


def multiplied(op: ops.Mma, tiles: Sequence[Tile], marks: Sequence[Marks]) -> Marks:
    left, right = (
        np.broadcast_to(m.roles, t.shape) for m, t in zip(marks[:2], tiles, strict=False)
    )
    rows = _summary(left, lambda flags: flags.any(-1, keepdims=True))
    columns = _summary(right, lambda flags: flags.any(-2, keepdims=True))
    is_padded = (rows == PADDED) | (columns == PADDED)
    roles = np.maximum(np.where(is_padded, PADDED, np.maximum(rows, columns)), marks[2].roles)
    merged, (a, b, acc) = derived(marks, roles), ideals(tiles, marks)
    plain = MEANINGS[ops.Mma](op, [a, b, acc]) if merged.entry else None
    entering = [(own == PADDED) & (x != 0) for x, own in ((a, left), (b, right))]
    if not any(flags.any() for flags in entering):
        return merged._replace(ideal=plain)
    plain = MEANINGS[ops.Mma](op, [a, b, acc])
    zeroed = [
        np.where(flags, np.zeros((), a.dtype), x) for x, flags in zip((a, b), entering, strict=True)
    ]
    clean = np.where(roles == REAL, MEANINGS[ops.Mma](op, [*zeroed, acc]), plain)
    if not merged.entry and not _same(clean, plain):
        side = 0 if entering[0].any() else 1
        merged = merged._replace(
            entry=Entry(op, (a, b)[side][entering[side]][0], marks[side].source)
        )
    return merged._replace(ideal=clean if merged.entry else None)


def after_sort(op: Op, sort: Sorted, tile: Tile, marks: Marks) -> Marks:
    """Padding is neutral at either extreme, since a program may keep either end of the result."""
    dtype, axis = sort.source.dtype, sort.axis
    (tile,), roles = ideals([tile], [marks]), np.broadcast_to(marks.roles, tile.shape)
    keys = tile.astype(dtype.widened.numpy)

    def arranged(order: Tile) -> Tile:
        return order if sort.gives_positions else np.take_along_axis(tile, order, axis)

    order = np.argsort(keys, axis, kind="stable")
    moved = derived([marks], np.take_along_axis(roles, order, axis))
    extremes = [identity(name, dtype) for name in ("min", "max")]
    entering = (roles == PADDED) & ~np.isin(keys, extremes) & (keys == keys)
    if not entering.any():
        return moved._replace(ideal=arranged(order) if moved.entry else None)
    padding_last = arranged(np.lexsort((keys, entering), axis))
    return moved._replace(
        ideal=np.where(moved.roles == PADDED, padding_last, arranged(order)),
        entry=moved.entry or Entry(op, tile[entering][0], marks.source),
    )


def _same(x: Tile, y: Tile) -> bool:
    return bool(((x == y) | ((x != x) & (y != y))).all())
