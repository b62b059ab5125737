"""Applies a layout to a coordinate whose parts may be tiles, or known only at run time."""

from collections.abc import Sequence
from typing import Any

from tilebasic.layout import nested
from tilebasic.layout.core import Layout
from tilebasic.layout.nested import KEEP, leaves, nest_like
from tilebasic.operations import subscripts
from tilebasic.operations.builder import Builder
from tilebasic.operations.operators import Overflow
from tilebasic.operations.tensors import LayoutIndex, unwrapped
from tilebasic.semantics.dtypes import I64
from tilebasic.values.core import Term


def coordinate_in(b: Builder, x: Term, shape: nested.Nested) -> Any:
    nested.match(x, shape)
    return nest_like(x, (LayoutIndex(b, subscripts.as_index(b, at)) for at in leaves(x)))


def numbers_of(x: object) -> Term:
    numbers = list(map(unwrapped, leaves(x)))
    if any(type(n) is int and abs(n) > I64.limits[1] for n in numbers):
        raise Overflow(I64)
    result: Term = nest_like(x, numbers)
    return result


def apply_layout(b: Builder, layout: Layout, given: Sequence[Term]) -> Term:
    """`L(given)`: an offset, or with `_` the layout of the modes that those leave."""
    coordinate = given[0] if len(given) == 1 else tuple(given)
    kept = [part for at, part in layout.parts(coordinate) if at is KEEP]
    if kept:
        return layout if coordinate is KEEP else Layout.of_modes(kept)
    return numbers_of(layout(coordinate_in(b, coordinate, layout.shape)))
