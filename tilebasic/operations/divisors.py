"""Integer division by zero: an error, unless the lane overhangs or a WHERE discards it.

Inside a WHERE the check is deferred. Its mask of sound lanes follows the quotient outward, through
the calls that it is written in, and the outermost WHERE makes the check:

    WHERE(c, TRANSPOSE(a \\ b), 0)      checks     TRANSPOSE(b <> 0) OR NOT c
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tilebasic.errors import TileBasicError
from tilebasic.operations.builder import Builder, Deferred, Division, flatten
from tilebasic.operations.subscripts import broadcasts_to
from tilebasic.values.core import Data, Term, is_number, shape_of

_MOVING = ("TRANSPOSE", "PERMUTE", "RESHAPE", "COLUMN", "BROADCAST")
_MIXING = ("Reduce", "Scan", "Multiply", "Shape")  # the groups of built-ins that are not lane-wise


def check(b: Builder, x: Data, y: Data, quotient: Data) -> None:
    if (is_number(y) and y != 0) or 0 in shape_of(quotient):
        return
    is_sound = b.map("ne", y, 0)
    for operand in (x, y) if shape_of(y) else ():
        if (outside := b.overhang(operand)) is not None:
            is_sound = b.map("or", is_sound, outside)
    settle(b, [Division(is_sound, b.span)], quotient)


def settle(b: Builder, divisions: Sequence[Division], value: Term | None) -> None:
    """Check them now, or leave them to the WHERE that `value` is written in."""
    if b.deferred and b.deferred.scope is b.scope:
        b.deferred.divisions.extend(divisions)
        return
    for is_sound, b.span in divisions:
        hint = "WHERE(b <> 0, a \\ b, 0) leaves such elements out" if shape_of(is_sound) else ""
        try:
            b.check_division(is_sound, value, hint)
        except TileBasicError as error:
            raise (error.at(b.span) if b.span else error) from None


@contextmanager
def deferring(b: Builder, divisions: list[Division] | None) -> Iterator[None]:
    """Collect the divisions that are made meanwhile. With None, they are checked at once."""
    outer, b.deferred = b.deferred, None if divisions is None else Deferred(divisions, b.scope)
    try:
        yield
    finally:
        b.deferred = outer


def through(
    b: Builder, function: Any, args: Sequence[Term], along: Term | None, at: int, division: Division
) -> Division:
    """A division in a built-in's argument, as one in its result."""
    name, shape, is_sound = function.name, shape_of(args[at]), division.is_sound
    if not broadcasts_to(shape_of(is_sound), shape):  # it has been sliced or multiplied
        is_sound = _everywhere(b, is_sound, None)
    if name == "WHERE" and at:
        condition = b.typed(b.truth(args[0]))
        is_sound = b.map("or", is_sound, b.map("not", condition) if at == 1 else condition)
    elif name in _MOVING and at == 0 and shape_of(is_sound):
        is_sound = function(b, [b.broadcast(is_sound, shape), *args[1:]], {})
    elif function.group in _MIXING and not (name in ("MIN", "MAX") and len(args) > 1):
        is_sound = b.broadcast(is_sound, shape) if shape_of(is_sound) else is_sound
        is_sound = _everywhere(b, is_sound, None if function.group == "Shape" else along)
    return division._replace(is_sound=is_sound)


def _everywhere(b: Builder, is_sound: Data, along: Term | None) -> Data:
    if not shape_of(is_sound):
        return is_sound
    if along is None:
        return b.reshape(b.reduce("and", is_sound, tuple(range(len(is_sound.shape)))), ())
    return b.reduce("and", is_sound, tuple(sorted({b.axis(n, is_sound) for n in flatten([along])})))
