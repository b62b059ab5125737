"""Follows an accumulator through a product and the sums after it, however those are written.

Online softmax must rescale a lane even in an iteration whose new term is absent there. So
`acc = acc * fade + x` is two updates, of which the first is `acc = acc * fade`. Each step notes
what its result is to the accumulator, and the notes follow values into variables and FUNCTIONs:

    old = acc * fade          `old` is acc, rescaled
    new = old + x             `new` is a sum, whose rescaled part is `old`
    acc = new                 so acc is updated with `old`, and then with `new`

`syntax/accumulators.py` says which reads of an accumulator to follow.
"""

from collections.abc import Hashable
from typing import NamedTuple

from tilebasic.ir.core import Shape
from tilebasic.operations.builder import Builder
from tilebasic.values.core import HostArray, Operand, Term, is_weak, shape_of

_MOST_NOTES = 64


class _Note(NamedTuple):
    value: Term  # held, so that no other takes its id
    accumulator: Hashable
    is_rescaled: bool  # by a factor that the loop computes from data
    factors: tuple[Shape, ...] = ()
    part: Term | None = None  # of a sum


class Rescaling:
    def __init__(self, builder: Builder) -> None:
        self._b = builder
        self.notes: dict[Hashable, _Note] = {}

    def _note(self, note: _Note) -> None:
        self.notes.pop(_identity(note.value), None)
        self.notes[_identity(note.value)] = note
        if len(self.notes) > _MOST_NOTES:
            del self.notes[next(iter(self.notes))]

    def read(self, accumulator: Hashable, value: Term, meets_data: bool) -> None:
        """Unless it is plain that its factor comes from data, a typed one is taken to."""
        if isinstance(value, Operand):
            self._note(_Note(value, accumulator, meets_data))

    def computed(self, op: str, x: Term, y: Term, result: Term) -> None:
        sides = [(x, y), (y, x)] if op in ("+", "*") else [(x, y)] if op in ("-", "/") else []
        for own, other in sides:
            if (note := self.notes.get(_identity(own))) is None:
                continue
            if op in ("*", "/") and note.part is None:
                is_rescaled = note.is_rescaled or not (
                    is_weak(other) or self._b.is_unrounded(other)
                )
                self._note(
                    _Note(result, note.accumulator, is_rescaled, (*note.factors, shape_of(other)))
                )
                return
            if op in ("+", "-") and note.is_rescaled and note.factors:
                part = self._b.copied(self._b.data(own)) if note.part is None else note.part
                self._note(note._replace(value=result, part=part))
                return

    def copied(self, old: Term, new: Term) -> None:
        """`new` now holds what `old` does."""
        if note := self.notes.get(_identity(old)):
            self._note(note._replace(value=new))
        else:
            self.notes.pop(_identity(new), None)

    def first_update(self, accumulator: Hashable, value: Term) -> Term | None:
        """The rescaled accumulator that is part of its new value, if that has absent lanes."""
        note = self.notes.get(_identity(value))
        if not self._b.in_kernel:  # where the other side of an IF may yet need them
            self.notes = {at: n for at, n in self.notes.items() if n.accumulator != accumulator}
        if not note or note.accumulator != accumulator or not shape_of(value):
            return None
        if shape_of(value) in note.factors or self._b.is_all_present(self._b.data(value)):
            return None  # a lane's own factor waits with it
        return note.part


def _identity(x: Term) -> Hashable:
    return (id(x.storage), x.offset, x.shape, x.strides) if isinstance(x, HostArray) else id(x)
