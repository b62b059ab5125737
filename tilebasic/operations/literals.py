"""`[[1, 2], [3, 4]]`: items of one shape, stacked along new axes in front.

All the items, however deep, promote to one type together, as the operands of WHERE do.
"""

import math
from typing import TypeAlias

from tilebasic.errors import TileBasicError
from tilebasic.ir.core import Shape
from tilebasic.operations.builder import Builder, check_rank
from tilebasic.semantics.dtypes import F32
from tilebasic.semantics.promotion import promote
from tilebasic.values.core import Data, Numeric, format_shape, kind_of, shape_of

Items: TypeAlias = "Numeric | list[Items]"


def stacked(b: Builder, items: Items) -> Data:
    shape, leaves = _shape(items), _leaves(items)
    check_rank(len(shape))
    if not leaves:
        return b.broadcast(b.convert(0, F32), shape)
    kind = promote(*dict.fromkeys(map(kind_of, leaves)), widen=False)
    parts = [b.typed(x, kind.dtype) for x in leaves]
    parts = [b.typed(b.weakened(x)) for x in parts] if kind.weak else parts
    if any(map(shape_of, parts)):
        parts = [b.reshape(x, (math.prod(shape_of(x)),)) for x in parts]
        return b.reshape(b.concatenate(parts, 0), shape)
    return b.of_scalars(parts, shape)


def _shape(items: Items) -> Shape:
    if not isinstance(items, list):
        return shape_of(items)
    first, *others = dict.fromkeys(map(_shape, items)) or [()]
    if others:
        found = f"one is {format_shape(first)} and another is {format_shape(others[0])}"
        hint = "CAT joins arrays of different lengths, and a tuple holds any values"
        raise TileBasicError(f"the items of [ ] must have one shape, but {found}", hint=hint)
    return len(items), *first


def _leaves(items: Items) -> list[Numeric]:
    return [x for item in items for x in _leaves(item)] if isinstance(items, list) else [items]
