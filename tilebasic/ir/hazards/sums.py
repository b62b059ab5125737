"""Writes a kernel's indices as sums of atoms with integer coefficients.

An atom is a coordinate of the block, a lane, a loop's trip, or anything that is not linear. With
tiles of 64, the lanes of `X(BID + 1)` have the index

    64 * block + lane + 64       with the lane from 0 to 63
"""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

from tilebasic.ir import ops
from tilebasic.ir.axes import long_extents
from tilebasic.ir.core import Kernel, Value
from tilebasic.ir.hazards.dependence import box_of, indices_of
from tilebasic.ir.threads import ThreadIndex

DEPTH = 64  # of an index's expression; what lies deeper is an atom
FAR = 1 << 44  # beyond any index


class IndexAtom(NamedTuple):
    name: Hashable
    low: int
    high: int
    is_uniform: bool = False  # it has one value in the whole launch


ONE = IndexAtom("one", 1, 1)
Sum = frozenset[tuple[IndexAtom, int]]
Equation = tuple[Sum, Sum]


def add(*terms: tuple[Sum, int]) -> Sum:
    totals: dict[IndexAtom, int] = {}
    for addend, scale in terms:
        for atom, factor in addend:
            totals[atom] = totals.get(atom, 0) + scale * factor
    return frozenset(term for term in totals.items() if term[1])


def atom_of(name: Hashable, low: int, high: int) -> Sum:
    return frozenset([(IndexAtom(name, low, high), 1)]) if low < high else number_of(low)


def number_of(number: int) -> Sum:
    return frozenset([(ONE, number)] if number else [])


def bounds(terms: Sum) -> tuple[int, int]:
    ends = [sorted((factor * atom.low, factor * atom.high)) for atom, factor in terms]
    return sum(low for low, _ in ends), sum(high for _, high in ends)


def constant_in(terms: Sum) -> int | None:
    low, high = bounds(terms)
    return low if low == high else None


def _divided(function: str, terms: Sum, divisor: int) -> Sum:
    low, high = (end // divisor for end in bounds(terms))
    if function == "floordiv":
        return terms if divisor == 1 else atom_of((function, terms, divisor), low, high)
    if low == high:
        return add((terms, 1), (number_of(low * divisor), -1))
    return atom_of((function, terms, divisor), 0, divisor - 1)


class IndexSums:
    def __init__(self, kernel: Kernel, known: Mapping[Value, int], grid: Sequence[int]) -> None:
        """`known` are scalars of the kernel's `setup`, and `grid` is no less than its grid."""
        self._known = known
        self._loops = {op.body.args[0]: op for op in kernel.walk() if isinstance(op, ops.For)}
        loops = (op for op in kernel.walk() if isinstance(op, ops.For | ops.While))
        self._carried = {x[1]: (x[0], x[2]) for loop in loops for x in ops.carried_by(loop)}
        self._sums: dict[tuple[Value, tuple[Sum, ...]], Sum] = {
            (coordinate, ()): atom_of(coordinate, 0, extent - 1)
            for coordinate, extent in zip(kernel.body.args, grid, strict=True)
        }
        self._thread = atom_of("thread", 0, max(kernel.threads - 1, 0))

    def indices(self, op: ops.Access) -> list[Sum]:
        box, found = box_of(op), []
        shape = box or indices_of(op)[0].shape
        lanes = tuple(atom_of(("lane", axis), 0, n - 1) for axis, n in enumerate(shape))
        for axis, index in enumerate(indices_of(op)):
            # A lane that is sent to a negative index touches nothing.
            while isinstance(index.op, ops.Map) and index.op.function == "select":
                if (ops.constant_of(index.op.args[2]) or 0) >= 0:
                    break
                index = index.op.args[1]
            if box:
                found.append(add((self.sum_of(index), 1), (lanes[axis], 1)))
            else:
                found.append(self.sum_of(index, lanes))
        return found

    def sum_of(self, value: Value, lanes: tuple[Sum, ...] = (), depth: int = DEPTH) -> Sum:
        """An integer's lane at the coordinates `lanes`."""
        key = (value, lanes)
        if key not in self._sums:
            least, most = value.dtype.limits
            terms = self._derive(value, lanes, depth - 1) if depth else None
            if terms is None or not least <= bounds(terms)[0] <= bounds(terms)[1] <= most:
                terms = atom_of(key, least, most)
            self._sums[key] = terms
        return self._sums[key]

    def _derive(self, value: Value, lanes: tuple[Sum, ...], depth: int) -> Sum | None:
        if value in self._known:
            return number_of(self._known[value])
        if loop := self._loops.get(value):
            start, op = self.sum_of(loop.start, (), depth), loop.stop.op
            stops = op.args if isinstance(op, ops.Map) and op.function == "min" else [loop.stop]
            trips = min(bounds(add((self.sum_of(x, (), depth), 1), (start, -1)))[1] for x in stops)
            return add((start, 1), (atom_of(value, 0, trips - 1), 1))
        if value in self._carried and not value.shape:
            return self._induction(value, *self._carried[value], depth)
        match value.op:
            case ops.Constant(number):
                return number_of(int(number))
            case ops.Iota():
                return lanes[0]
            case ThreadIndex(extent, step):
                return _divided("mod", _divided("floordiv", self._thread, step), extent)
            case ops.Cast(source) if source.dtype.is_integer:
                return self.sum_of(source, lanes, depth)
            case ops.Broadcast(source, _):
                pairs = zip(lanes, source.shape, strict=False)
                return self.sum_of(
                    source, tuple(x if n > 1 else number_of(0) for x, n in pairs), depth
                )
            case ops.Permute(source, order):
                moved = tuple(lanes[order.index(axis)] for axis in range(len(order)))
                return self.sum_of(source, moved, depth)
            case ops.Reshape(source, shape):
                return self.sum_of(source, _reshaped(lanes, shape, source.shape), depth)
            case ops.Map(function, (a, b)):
                x, y = (self.sum_of(operand, lanes, depth) for operand in (a, b))
                return _combined(function, x, y)
        return None

    def _induction(self, value: Value, first: Value, following: Value, depth: int) -> Sum | None:
        """A variable that moves by a fixed step on each trip, as `j += BLOCKS` does."""
        itself, kept = atom_of((value, "at a trip"), -FAR, FAR), (self._sums, self._carried)
        self._sums, self._carried = self._sums | {(value, ()): itself}, {}
        step = constant_in(add((self.sum_of(following, (), depth), 1), (itself, -1)))
        self._sums, self._carried = kept  # without what was worked out from the stand-in
        if not step:
            return None
        return add((self.sum_of(first, (), depth), 1), (atom_of(value, 0, FAR // abs(step)), step))


def _reshaped(lanes: Sequence[Sum], shape: Sequence[int], old: Sequence[int]) -> tuple[Sum, ...]:
    if long_extents(shape) == long_extents(old):
        long = (lane for lane, n in zip(lanes, shape, strict=True) if n > 1)
        return tuple(next(long) if n > 1 else number_of(0) for n in old)
    flat, found = number_of(0), []
    for lane, n in zip(lanes, shape, strict=True):
        flat = add((flat, n), (lane, 1))
    for n in reversed(old):
        found.append(_divided("mod", flat, n))
        flat = _divided("floordiv", flat, n)
    return tuple(reversed(found))


def _combined(function: str, x: Sum, y: Sum) -> Sum | None:
    left, right = constant_in(x), constant_in(y)
    match function:
        case "add" | "sub":
            return add((x, 1), (y, 1 if function == "add" else -1))
        case "mul" if right is not None:
            return add((x, right))
        case "mul" if left is not None:
            return add((y, left))
        case "floordiv" | "mod" if right is not None and right > 0:
            return _divided(function, x, right)
        case "min" | "max":
            low, high = bounds(add((x, 1), (y, -1)))
            if low >= 0 or high <= 0:
                return x if (low >= 0) == (function == "max") else y
            pick = min if function == "min" else max
            return atom_of((function, x, y), *map(pick, bounds(x), bounds(y)))
    return None


def pinned_by(
    equations: Sequence[Equation], implied: Mapping[frozenset[IndexAtom], Sequence[Sum]] = {}
) -> set[IndexAtom] | None:
    """The atoms that have one value on both sides of these equations. None if they cannot hold.

    Each side has atoms of its own. Once a set of them is pinned, its `implied` sums are equal too.
    """
    equations, pinned = list(equations), set[IndexAtom]()
    while True:
        found = set[IndexAtom]()
        for left, right in equations:
            settled = {term for term in left & right if term[0] in pinned or term[0].is_uniform}
            left, right = left - settled, right - settled
            if not _may_be_equal(left, right):
                return None
            found.update(term[0] for term in left & right if _is_pinned(term, left, right))
        if found <= pinned:
            return pinned
        pinned |= found
        equal = [x for atoms, sums in implied.items() if atoms <= pinned for x in sums]
        names = {atom.name for atom in pinned}
        for name in names:
            match name:  # a quotient and its remainder give back the number
                case ("mod", frozenset() as terms, n) if ("floordiv", terms, n) in names:
                    equal.append(terms)
        equations += zip(equal, equal, strict=True)


def _may_be_equal(left: Sum, right: Sum) -> bool:
    low, high = _gap(left, right)
    step = math.gcd(*(factor for atom, factor in (*left, *right) if atom != ONE))
    distance = dict(left).get(ONE, 0) - dict(right).get(ONE, 0)
    return low <= 0 <= high and not (step and distance % step)


def _gap(left: Sum, right: Sum) -> tuple[int, int]:
    """The bounds of their difference, when each side has atoms of its own."""
    (a, b), (c, d) = bounds(left), bounds(right)
    return a - d, b - c


def _is_pinned(term: tuple[IndexAtom, int], left: Sum, right: Sum) -> bool:
    """Multiples of all that the term can span do not count, as in a grid-stride loop."""
    atom, step = term[0], abs(term[1])
    period = step * (atom.high - atom.low + 1)
    low, high = _gap(
        *(frozenset(x for x in side if x != term and x[1] % period) for side in (left, right))
    )
    return atom != ONE and -step < low and high < step


def is_one_to_one(extents: Sequence[int], strides: Sequence[int]) -> bool:
    span = 1
    for step, extent in sorted(zip(map(abs, strides), extents, strict=True)):
        if extent > 1 and step < span:
            return False
        span += step * max(extent - 1, 0)
    return True
