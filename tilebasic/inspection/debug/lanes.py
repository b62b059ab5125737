"""What the PAD check knows of each lane of a tile, and how each op passes that on.

Each lane has a role: constant, padded or data. Once a reduction has let padding in, a tile also has
an *ideal*: what it would hold if the padded lanes had been left out. For X = -3, -1 in a tile of 4
with PAD 0, the roles are data, data, padded, padded. `MAX` gives 0, and its ideal is -1. `MAX + 1`
gives 1, and its ideal is 0.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from tilebasic.devices.reference import folds
from tilebasic.devices.reference.tiles import MEANINGS, Tile
from tilebasic.inspection.recording import Sorted
from tilebasic.ir import ops
from tilebasic.ir.axes import long_axes
from tilebasic.ir.core import Op
from tilebasic.semantics.functions import COMBINERS, identity

# An elementwise op gives the highest role among its operands. So padding that meets a constant is
# still padding, but beside an element it is a stencil's border, and the lane is data.
CONSTANT, PADDED, DATA = (np.asarray(role, np.int8) for role in range(3))


class Intrusion(NamedTuple):
    """A padded lane that entered a fold."""

    op: Op
    value: Tile  # a scalar
    source: ops.Access | None


class LaneRoles(NamedTuple):
    roles: Tile = CONSTANT  # of the tile's shape, or one for all
    source: ops.Access | None = None  # the read that the padded lanes came from
    ideal: Tile | None = None
    intrusion: Intrusion | None = None  # what made `ideal` differ
    # A running `acc += x` is the first half of a fold: its combiner, and `acc` without the padding.
    partial: tuple[str, Tile, Tile] | None = None  # last, one padded value
    repeats: frozenset[int] = frozenset()  # the axes that it was broadcast along


def ideals(tiles: Sequence[Tile], marks: Sequence[LaneRoles]) -> list[Tile]:
    return [tile if m.ideal is None else m.ideal for tile, m in zip(tiles, marks, strict=True)]


def derived(marks: Sequence[LaneRoles], roles: Tile, ideal: Tile | None = None) -> LaneRoles:
    source = next((m.source for m in marks if m.source), None)
    return LaneRoles(roles, source, ideal, next((m.intrusion for m in marks if m.intrusion), None))


def through(op: Op, tiles: Sequence[Tile], marks: Sequence[LaneRoles]) -> LaneRoles:
    """For an op that works lane by lane, or only moves lanes."""
    meaning, first = MEANINGS[type(op)], marks[0]
    ideal = meaning(op, ideals(tiles, marks)) if any(m.intrusion for m in marks) else None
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


def _repeats(op: Op, marks: Sequence[LaneRoles]) -> frozenset[int]:
    own = marks[0].repeats
    match op:
        case ops.Broadcast(source, shape):
            old = source.shape or (1,) * len(shape)
            return own | {axis for axis, n in enumerate(shape) if n != old[axis]}
        case ops.Permute(_, order):
            return frozenset(map(order.index, own))
        case ops.Reshape(source, shape) if own:
            before, after = long_axes(source.shape), long_axes(shape)
            if [source.shape[a] for a in before] == [shape[a] for a in after]:
                return frozenset(after[before.index(axis)] for axis in own)
        case ops.Map() | ops.Cast() | ops.Bitcast():
            data = [m.repeats for m in marks if m.roles is not CONSTANT]
            return frozenset.intersection(*data) if data else own
    return frozenset()


def _yielding_to_padding(marks: Sequence[LaneRoles], shape: tuple[int, ...]) -> list[LaneRoles]:
    """A mean that is broadcast across a row does not make the row's padded lanes data."""
    if not any(m.repeats for m in marks):
        return list(marks)
    padded = np.broadcast_to(reduce(np.logical_or, (m.roles == PADDED for m in marks)), shape)

    def lowered(m: LaneRoles) -> LaneRoles:
        overhang = padded & ~padded.all(tuple(m.repeats), keepdims=True)
        return m._replace(roles=np.where(overhang & (m.roles == DATA), CONSTANT, m.roles))

    return [lowered(m) if m.repeats else m for m in marks]


def _map_roles(function: str, tiles: Sequence[Tile], marks: Sequence[LaneRoles]) -> Tile:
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
    op: ops.Map, tiles: Sequence[Tile], marks: Sequence[LaneRoles]
) -> tuple[str, Tile, Tile] | None:
    name = op.function
    if name not in COMBINERS or not any(m.source for m in marks):
        return None
    neutral = np.asarray(identity(name, op.result.dtype), tiles[0].dtype)
    parts, value = [], None
    for tile, own, other in zip(ideals(tiles, marks), marks, marks[::-1], strict=True):
        if own.partial and own.partial[0] == name:
            _, tile, value = own.partial
        entering = (own.roles == PADDED) & (other.roles == DATA) & (tile != neutral)
        if entering.any():
            tile, value = np.where(entering, neutral, tile), tile[entering][0]
        parts.append(tile)
    return None if value is None else (name, MEANINGS[ops.Map](op, parts), value)


# ---------------------------------------------------------------- across lanes


def _summary(roles: Tile, along: Callable[[Tile], Any]) -> Tile:
    """Lanes that are folded into one are data if any of them is."""
    has_data = along(roles == DATA)
    return np.where(has_data, DATA, np.where(along(roles == PADDED), PADDED, CONSTANT))


def folded(
    op: ops.Reduce | ops.Scan,
    tiles: Sequence[Tile],
    marks: Sequence[LaneRoles],
    combine: str | folds.Combiner,
) -> list[LaneRoles]:
    def fold(parts: Sequence[Tile], how: str | folds.Combiner) -> list[Tile]:
        if isinstance(op, ops.Scan):
            return folds.scan(parts, op.axis, how)
        return folds.reduce(parts, op.axes, how)

    lanes = np.broadcast_to(
        np.max(np.broadcast_arrays(*(m.roles for m in marks)), 0), tiles[0].shape
    )
    roles = _summary(lanes, lambda flags: fold([flags], "or")[0])
    merged, parts = derived(marks, roles), ideals(tiles, marks)
    plain, value = fold(parts, combine) if merged.source or merged.intrusion else [], None
    if marks[0].partial and marks[0].partial[0] == combine:
        _, parts[0], value = marks[0].partial
    padded = lanes == PADDED
    if value is None and not padded.any():
        return (
            [merged._replace(ideal=x) for x in plain] if merged.intrusion else [merged] * len(tiles)
        )
    if isinstance(combine, str):
        neutral = np.asarray(identity(combine, op.args[0].dtype), parts[0].dtype)
        clean = fold([np.where(padded, neutral, parts[0])], combine)
        padded = padded & (parts[0] != neutral)
    else:
        clean = fold([*parts, ~padded], _skipping(combine))[:-1]
    clean = [np.where(roles == DATA, *pair) for pair in zip(clean, plain, strict=True)]
    if not all(map(_same, clean, plain)):
        value = parts[0][padded][0] if value is None else value
        merged = merged._replace(intrusion=merged.intrusion or Intrusion(op, value, merged.source))
    return [merged._replace(ideal=x) for x in clean] if merged.intrusion else [merged] * len(tiles)


def _skipping(combine: folds.Combiner) -> folds.Combiner:
    """The combiner, on one more tile, which says which lanes count."""

    def skipping(tiles: Sequence[Tile]) -> list[Tile]:
        half = len(tiles) // 2
        (*early, has_early), (*late, has_late) = tiles[:half], tiles[half:]
        sides = zip(early, late, combine([*early, *late]), strict=True)
        picked = [np.where(has_late, np.where(has_early, both, y), x) for x, y, both in sides]
        return [*picked, has_early | has_late]

    return skipping


def multiplied(
    op: ops.Mma | ops.ScaledMma, tiles: Sequence[Tile], marks: Sequence[LaneRoles]
) -> LaneRoles:
    left, right = (
        np.broadcast_to(m.roles, t.shape) for m, t in zip(marks[:2], tiles, strict=False)
    )
    rows = _summary(left, lambda flags: flags.any(-1, keepdims=True))
    columns = _summary(right, lambda flags: flags.any(-2, keepdims=True))
    is_padded = (rows == PADDED) | (columns == PADDED)
    roles = np.maximum(np.where(is_padded, PADDED, np.maximum(rows, columns)), marks[2].roles)
    merged, (a, b, *rest) = derived(marks, roles), ideals(tiles, marks)
    plain = MEANINGS[ops.Mma](op, [a, b, *rest]) if merged.intrusion else None
    entering = [(own == PADDED) & (x != 0) for x, own in ((a, left), (b, right))]
    if not any(flags.any() for flags in entering):
        return merged._replace(ideal=plain)
    plain = MEANINGS[ops.Mma](op, [a, b, *rest])
    zeroed = [
        np.where(flags, np.zeros((), a.dtype), x) for x, flags in zip((a, b), entering, strict=True)
    ]
    clean = np.where(roles == DATA, MEANINGS[ops.Mma](op, [*zeroed, *rest]), plain)
    if not merged.intrusion and not _same(clean, plain):
        side = 0 if entering[0].any() else 1
        merged = merged._replace(
            intrusion=Intrusion(op, (a, b)[side][entering[side]][0], marks[side].source)
        )
    return merged._replace(ideal=clean if merged.intrusion else None)


def after_sort(op: Op, sort: Sorted, tile: Tile, marks: LaneRoles) -> LaneRoles:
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
        return moved._replace(ideal=arranged(order) if moved.intrusion else None)
    padding_last = arranged(np.lexsort((keys, entering), axis))
    return moved._replace(
        ideal=np.where(moved.roles == PADDED, padding_last, arranged(order)),
        intrusion=moved.intrusion or Intrusion(op, tile[entering][0], marks.source),
    )


def _same(x: Tile, y: Tile) -> bool:
    return bool(((x == y) | ((x != x) & (y != y))).all())
