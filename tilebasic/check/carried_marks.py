"""How a variable's marks cross a join: after an IF, or round a loop.

What the paths agree on stays a formula. Each mask is split by the edges that mean the same on every
path, and only the pieces that still differ are carried as BOOL values. For a product's accumulator,
which is present everywhere before its loop and within two edges after one iteration, that is one
scalar: `(rows AND columns AND flag) OR NOT flag`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from tilebasic.check.builder import KernelBuilder
from tilebasic.ir.core import Shape, Type, Value
from tilebasic.operations import masks
from tilebasic.operations.marks import UNMARKED, Marks
from tilebasic.operations.masks import Atom, Mask
from tilebasic.semantics.dtypes import BOOL
from tilebasic.values.core import Data, shape_of

_MOST_EDGES = 4
_USUAL_MASKS = len(UNMARKED.packed()) - 1  # the last, `padded`, is empty unless there is a PAD


class _Piece(NamedTuple):
    mask: int  # its place in `Marks.packed`
    truths: Mapping[Atom, bool]
    shape: Shape


@dataclass(frozen=True)
class CarriedMarks:
    formulas: tuple[Mask, ...]
    types: tuple[Type, ...]
    is_general: bool  # every mask is carried whole, so it serves any marks
    pieces: Sequence[_Piece] = field(compare=False)
    builder: KernelBuilder = field(compare=False)

    @property
    def is_large(self) -> bool:
        return len(self.pieces) >= _USUAL_MASKS

    def pack(self, x: object, shape: Shape) -> list[Data]:
        b, parts = self.builder, _packed(self.builder, x, shape)
        return [b.tile_of(masks.given(parts[p.mask], p.truths), p.shape) for p in self.pieces]

    def unpack(self, value: Value, flags: Sequence[Value]) -> None:
        b = self.builder
        found = list(map(b.mask_of, flags))

        def filled_in(atom: Atom) -> Mask:
            return found[atom.key[1]] if atom.key[0] == masks.CARRIED else masks.of(atom)

        marks = Marks.unpacked([masks.substituted(formula, filled_in) for formula in self.formulas])
        b.marked(value, None if marks == UNMARKED else marks)


def general(b: KernelBuilder, shape: Shape) -> CarriedMarks:
    count = len(UNMARKED.packed())
    pieces = [_Piece(at, {}, shape) for at in range(count)]
    formulas = tuple(map(_placeholder, range(count)))
    return CarriedMarks(formulas, (Type(BOOL, shape),) * count, True, pieces, b)


def join(b: KernelBuilder, values: Sequence[object], shape: Shape) -> CarriedMarks | None:
    """Call it in the block that the paths meet in."""
    if not any(map(b.marks_of, values)):
        return None
    paths = [_packed(b, x, shape) for x in values]
    every = masks.atoms(*(mask for path in paths for mask in path))
    here = {a: replace(a, source=x) for a in every if (x := _brought_out(b, a)) is not None}
    edges = [atom for atom in here if atom.is_edge][:_MOST_EDGES]
    pieces: list[_Piece] = []
    carried: dict[tuple[Mask, ...], Mask] = {}

    def split(at: int, parts: tuple[Mask, ...], truths: Mapping[Atom, bool]) -> Mask:
        own = masks.atoms(*parts)
        if len(set(parts)) == 1 and here.keys() >= set(own):
            return masks.substituted(parts[0], lambda atom: masks.of(here[atom]))
        if edge := next((atom for atom in edges if atom in own), None):
            yes, no = (
                split(at, tuple(masks.given(p, {edge: x}) for p in parts), {**truths, edge: x})
                for x in (True, False)
            )
            return masks.choose(masks.of(here[edge]), yes, no)
        if parts not in carried:
            axes = {axis for atom in own for axis in atom.axes}
            least = tuple(shape[a] if a in axes else 1 for a in range(min(axes, default=0), 0))
            carried[parts] = _placeholder(len(pieces))
            carried[tuple(map(masks.others, parts))] = masks.others(carried[parts])
            pieces.append(_Piece(at, truths, least))
        return carried[parts]

    formulas = tuple(split(at, parts, {}) for at, parts in enumerate(zip(*paths, strict=True)))
    if len(pieces) > _USUAL_MASKS + (formulas[-1] is not False):  # splitting has saved nothing
        return general(b, shape)
    return CarriedMarks(formulas, tuple(Type(BOOL, p.shape) for p in pieces), False, pieces, b)


def _packed(b: KernelBuilder, x: object, shape: Shape) -> tuple[Mask, ...]:
    marks = b.marks_of(x)
    return (marks.spread(shape_of(x), shape) if marks else UNMARKED).packed()


def _placeholder(number: int) -> Mask:
    return masks.of(Atom((masks.CARRIED, number), (), (), None))


def _brought_out(b: KernelBuilder, atom: Atom) -> Data | None:
    """Its source, as the current block can use it. None if that cannot be."""
    if not b.ir.is_available(atom.source, b.ir.nesting):
        return None
    return b.ir.brought_out(atom.source)
