"""Joins a stencil's reads of one array into a `Window`, which loads each element once.

Each index of a read is written as a function of the lane's position plus a shift. So

    X[(BID * 256 + ARANGE(256) - 1) MOD N]      is f(lane - 1)
    X[(BID * 256 + ARANGE(256) + 1) MOD N]      is f(lane + 1), for f(p) = (BID * 256 + p) MOD N

and lane 2 of the first is lane 0 of the second, whatever f does at the array's edges.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tilebasic.devices.gpu.ops import Shift, Window
from tilebasic.devices.gpu.passes.dependences import Read
from tilebasic.devices.gpu.scheduled import ScheduledKernel, ScheduledRewriter
from tilebasic.ir import ops
from tilebasic.ir.affine import unbroadcast
from tilebasic.ir.axes import long_axes
from tilebasic.ir.core import Block, Effect, Op, Shape, Value
from tilebasic.ir.evaluate import SCALAR_OPS
from tilebasic.ir.facts import ANY_POWER, Facts, Linear, combined
from tilebasic.semantics.dtypes import I64

_WIDEST_HALO = 16
_MOST_NODES = 64  # of an index's expression
_PURE = (*SCALAR_OPS, *ops.MOVES, ops.Iota)


class _Sum(NamedTuple):
    """`slope * lane + constant`, plus each term times its factor."""

    slope: int = 0
    constant: int = 0
    terms: frozenset[tuple["Value | _Call", int]] = frozenset()

    def plus(self, other: "_Sum", times: int = 1) -> "_Sum":
        terms = frozenset(combined(dict(self.terms), dict(other.terms), times).items())
        return _Sum(self.slope + times * other.slope, self.constant + times * other.constant, terms)

    def moved(self, lanes: int) -> "_Sum":
        terms = frozenset(
            (x.moved(lanes) if isinstance(x, _Call) else x, factor) for x, factor in self.terms
        )
        return _Sum(self.slope, self.constant + self.slope * lanes, terms)

    def positions(self) -> Iterator["_Sum"]:
        """The sums within it that count up with the lane."""
        if self.slope == 1:
            yield self
        for term, _ in self.terms:
            for argument in term.args if isinstance(term, _Call) else ():
                yield from argument.positions()

    @property
    def remainder(self) -> "tuple[_Sum, ...] | None":
        """The operands, if the whole sum is one MOD."""
        match [*self.terms]:
            case [(_Call("mod", args), 1)] if not (self.slope or self.constant):
                return args
        return None


class _Call(NamedTuple):
    function: str
    args: tuple[_Sum, ...]

    def moved(self, lanes: int) -> "_Call":
        return _Call(self.function, tuple(x.moved(lanes) for x in self.args))


class _Tap(NamedTuple):
    op: Read
    shape: Shape  # with an extent for each axis of the view
    indices: tuple[_Sum, ...]


def find_windows(kernel: ScheduledKernel) -> ScheduledKernel:
    if any(isinstance(op, ops.Mma) for op in kernel.walk()):
        return kernel  # its loads go through shared memory
    forms = _Forms(Facts.of(kernel))
    groups = (taps for block in kernel.body.all_blocks() for taps in _groups(block, forms))
    windows = {taps[0].op: taps for taps in groups if len(taps) > 1 and any(map(_is_off, taps))}
    return _Joining(kernel, windows, forms).run() if windows else kernel


def _shift(index: _Sum) -> int:
    return min((position.constant for position in index.positions()), default=0)


def _is_off(tap: _Tap) -> bool:
    """Whether it starts a few elements from a tile's edge."""
    shifts = zip(map(_shift, tap.indices), tap.shape, strict=True)
    return any(by % length and abs(by) <= _WIDEST_HALO for by, length in shifts)


def _groups(block: Block, forms: "_Forms") -> list[list[_Tap]]:
    """The reads of each view that could all be done where the first of them is."""
    groups: list[list[_Tap]] = []
    latest: dict[object, tuple[int, list[_Tap]]] = {}
    known_at: dict[Value, int] = defaultdict(int)  # the place after which a value can be computed
    written_at: dict[int, int] = defaultdict(int)
    for place, op in enumerate(block.ops, 1):
        earliest = max((known_at[value] for value in op.operands), default=0)
        known_at.update(dict.fromkeys(op.results, earliest if isinstance(op, _PURE) else place))
        if isinstance(op, Read) and (tap := forms.tap(op)):
            key = op.view, op.pad, tap.shape
            earliest = max(earliest, written_at[op.view.array.group])
            if key not in latest or latest[key][0] <= earliest:
                groups.append([])
                latest[key] = place, groups[-1]
            latest[key][1].append(tap)
        for inner in op.walk():
            if isinstance(inner, ops.Access) and Effect.WRITE in inner.effect:
                written_at[inner.view.array.group] = place
            if isinstance(inner, ops.Atomic):  # after which other blocks' writes may show
                latest.clear()
    return groups


class _Forms:
    def __init__(self, facts: Facts) -> None:
        self.facts, self.nodes = facts, 0

    def tap(self, op: Read) -> _Tap | None:
        """None unless each axis of the tile has an index to itself, in order."""
        if op.result.size == 1:
            return None
        if isinstance(op, ops.Load):
            starts = zip(map(self.scalar, op.origin), op.shape, strict=True)
            return _Tap(op, op.shape, tuple(x._replace(slope=int(n > 1)) for x, n in starts))
        indices = list(map(unbroadcast, op.indices))
        long = [x.shape.index(x.size) if x.size in x.shape else -1 for x in indices if x.size > 1]
        if long != long_axes(op.result.shape):
            return None
        forms = []
        for index in indices:
            self.nodes = 0
            if (form := self._of(index, index.size)) is None:
                return None
            forms.append(form)
        return _Tap(op, tuple(index.size for index in indices), tuple(forms))

    def divisor(self, form: _Sum) -> int:
        """A power of two that divides it at lane 0."""
        divisors = (
            abs(factor) * (self.facts.range(term).divisor if isinstance(term, Value) else 1)
            for term, factor in form.terms
        )
        return math.gcd(ANY_POWER, form.constant, *divisors)

    def scalar(self, value: Value) -> _Sum:
        linear: Linear = self.facts.linear(value) if value.dtype is I64 else {value: 1}
        terms = frozenset((term, factor) for term, factor in linear.items() if term)
        return _Sum(0, linear.get(None, 0), terms)

    def _of(self, value: Value, length: int) -> _Sum | None:
        self.nodes += 1
        if value.size == 1 and not isinstance(value.op, ops.MOVES):
            return self.scalar(value)
        if self.nodes > _MOST_NODES or (value.size > 1 and not value.size == length in value.shape):
            return None
        match value.op:
            case ops.Iota():
                return _Sum(slope=1)
            case ops.Broadcast(source) | ops.Reshape(source) | ops.Permute(source):
                return self._of(source, length)
            case ops.Map(_, args):
                forms = [form for arg in args if (form := self._of(arg, length)) is not None]
                return _applied(value.op, forms) if len(forms) == len(args) else None
        return None


def _applied(op: ops.Map, args: Sequence[_Sum]) -> _Sum:
    x, y = args[0], args[-1]
    match op.function if op.result.dtype is I64 else "":
        case "add" | "sub":
            return x.plus(y, 1 if op.function == "add" else -1)
        case "mul" if not (y.slope or y.terms):
            return _Sum().plus(x, y.constant)
        case "mod" if (inner := x._replace(constant=0).remainder) and inner[1] == y:
            args = inner[0].plus(_Sum(0, x.constant)), y  # (p MOD n + c) MOD n
    return _Sum(terms=frozenset({(_Call(op.function, tuple(args)), 1)}))


class _Joining(ScheduledRewriter):
    def __init__(
        self, kernel: ScheduledKernel, windows: dict[Read, list[_Tap]], forms: _Forms
    ) -> None:
        super().__init__(kernel)
        self.windows, self.forms = windows, forms
        self.joined: dict[Op, Value] = {}
        self.functions: dict[_Sum, int] = {}

    def rewrite(self, op: Op) -> Sequence[Value]:
        if isinstance(op, Read) and (taps := self.windows.get(op)):
            new = op.with_operands(self.new)
            indices = tuple(tuple(self._indices(tap)) for tap in taps)
            shifts = tuple(tuple(self._shifts(tap)) for tap in taps)
            tiles = self.b.emit(Window(new.view, indices, shifts, new.pad))
            self.joined.update(zip((tap.op for tap in taps), tiles, strict=True))
        if op in self.joined:
            return (self.b.reshape(self.joined[op], op.result.shape),)
        return self.copy(op)

    def _indices(self, tap: _Tap) -> Iterator[Value]:
        b, op = self.b, tap.op
        for axis, length in enumerate(tap.shape):
            alone = tuple(n if other == axis else 1 for other, n in enumerate(tap.shape))
            if isinstance(op, ops.Gather):
                index = self._early(unbroadcast(op.indices[axis]))
            else:
                index = self._early(op.origin[axis])
                index = b.map("add", index, b.iota(alone, axis)) if length > 1 else index
            yield b.reshape(index, alone if length > 1 else ())

    def _early(self, old: Value) -> Value:
        """A value that a later read uses, computed now."""
        waiting = [old]
        while waiting:
            op = waiting[-1].op
            if not op or waiting[-1] in self.replacements:
                waiting.pop()
            elif missing := [x for x in op.operands if x.op and x not in self.replacements]:
                waiting += missing
            else:
                self.replacements[op.result] = self.copy(op)[0]
        return self.new(old)

    def _shifts(self, tap: _Tap) -> Iterator[Shift]:
        for index, extent in zip(tap.indices, tap.op.view.extents, strict=True):
            function = index.moved(-_shift(index))
            number = self.functions.setdefault(function, len(self.functions))
            aligned = min(map(self.forms.divisor, function.positions()), default=1)
            yield Shift(number, _shift(index), aligned, self._unbroken(function, extent))

    def _unbroken(self, function: _Sum, extent: Value) -> int | None:
        line, *period = function.remainder or (function,)
        if line.slope != 1 or any(isinstance(term, _Call) for term, _ in line.terms):
            return 1
        if period and period != [self.forms.scalar(extent)]:
            return 1
        return min(map(self.forms.divisor, (line, *period))) if period else None
