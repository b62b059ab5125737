"""Proves that two accesses meet at an element only within one block, at a cost free of their size.

Each index is written as a sum of atoms with integer coefficients, where an atom is a coordinate
of the block, a lane, a loop's trip, or anything that is not linear. Two accesses that meet give an
equation for each axis. In

    64 * block + lane = 64 * block' + lane'      with both lanes from 0 to 63

the lanes cannot make up for a step of 64, so `block` is *pinned*: it equals `block'`. The proof is
done when every coordinate is pinned, or when an equation has no solution.
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

from tilebasic.ir import ops
from tilebasic.ir.core import Kernel, Value
from tilebasic.ir.hazards.dependence import box_of, indices_of
from tilebasic.ir.hazards.footprints import Lanes
from tilebasic.ir.threads import ThreadIndex

_DEPTH = 64  # of an index's expression; what lies deeper is an atom
_FAR = 1 << 44  # beyond any index


class IndexAtom(NamedTuple):
    name: Hashable
    low: int
    high: int


_ONE = IndexAtom("one", 1, 1)
Sum = frozenset[tuple[IndexAtom, int]]
_Equation = tuple[Sum, Sum]


def _add(*terms: tuple[Sum, int]) -> Sum:
    totals: dict[IndexAtom, int] = {}
    for addend, scale in terms:
        for atom, factor in addend:
            totals[atom] = totals.get(atom, 0) + scale * factor
    return frozenset(term for term in totals.items() if term[1])


def _atom(name: Hashable, low: int, high: int) -> Sum:
    return frozenset([(IndexAtom(name, low, high), 1)]) if low < high else _number(low)


def _number(number: int) -> Sum:
    return frozenset([(_ONE, number)] if number else [])


def _bounds(terms: Sum) -> tuple[int, int]:
    ends = [sorted((factor * atom.low, factor * atom.high)) for atom, factor in terms]
    return sum(low for low, _ in ends), sum(high for _, high in ends)


def _constant(terms: Sum) -> int | None:
    low, high = _bounds(terms)
    return low if low == high else None


def _divided(function: str, terms: Sum, divisor: int) -> Sum:
    low, high = (end // divisor for end in _bounds(terms))
    if function == "floordiv":
        return terms if divisor == 1 else _atom((function, terms, divisor), low, high)
    if low == high:
        return _add((terms, 1), (_number(low * divisor), -1))
    return _atom((function, terms, divisor), 0, divisor - 1)


class Ownership:
    def __init__(self, kernel: Kernel, setup: Mapping[Value, Lanes], by_thread: bool) -> None:
        """With `by_thread`, each element must even be one thread's."""
        self._setup = setup
        self._loops = {op.body.args[0]: op for op in kernel.walk() if isinstance(op, ops.For)}
        loops = (op for op in kernel.walk() if isinstance(op, ops.For | ops.While))
        self._carried = {x[1]: (x[0], x[2]) for loop in loops for x in ops.carried_by(loop)}
        self._sums: dict[tuple[Value, tuple[Sum, ...]], Sum] = {
            (coordinate, ()): _atom(coordinate, 0, int(setup[extent]) - 1)
            for coordinate, extent in zip(kernel.body.args, kernel.grid, strict=True)
        }
        self._thread = _atom("thread", 0, max(kernel.threads - 1, 0))
        owners = [*self._sums.values(), *[self._thread] * by_thread]
        self._owners = {atom for terms in owners for atom, _ in terms}

    def is_private(self, first: ops.Access, second: ops.Access, distance: int) -> bool:
        """`distance` is from the first's array to the second's, in bytes."""
        equations, pinned = list(self._equations(first, second, distance)), set[IndexAtom]()
        while not self._owners <= pinned:
            found = set[IndexAtom]()
            for left, right in equations:
                settled = {term for term in left & right if term[0] in pinned}
                left, right = left - settled, right - settled
                low, high = _gap(left, right)
                if not low <= 0 <= high:
                    return True
                found.update(term[0] for term in left & right if _is_pinned(term, left, right))
            if found <= pinned:
                return False
            pinned |= found
            names = {atom.name for atom in pinned}
            for name in names:
                match name:  # a quotient and its remainder give back the number
                    case ("mod", frozenset() as terms, n) if ("floordiv", terms, n) in names:
                        equations.append((terms, terms))
        return True

    def is_same(self, first: ops.Access, second: ops.Access, distance: int) -> bool:
        """Whether each lane of one has the address of that lane of the other."""
        addresses = next(self._equations(first, second, distance), None)
        return addresses is not None and addresses[0] == addresses[1]

    def _equations(self, a: ops.Access, b: ops.Access, distance: int) -> Iterator[_Equation]:
        size = a.view.array.dtype.size
        strides = [[_constant(self._sum(x)) for x in op.view.strides] for op in (a, b)]
        if size != b.view.array.dtype.size or distance % size or None in strides[0] + strides[1]:
            return
        steps = [[step or 0 for step in each] for each in strides]
        indices = [self._indices(a), self._indices(b)]
        starts = [self._sum(a.view.offset)]
        starts.append(_add((self._sum(b.view.offset), 1), (_number(distance // size), 1)))
        left, right = (
            _add((start, 1), *zip(index, step, strict=True))
            for start, index, step in zip(starts, indices, steps, strict=True)
        )
        yield left, right
        # On one grid of elements each axis agrees by itself, however far its tiles overhang.
        if starts[0] == starts[1] and _constant(starts[0]) is not None and steps[0] == steps[1]:
            extents = [
                max(_bounds(self._sum(extent))[1] for extent in pair)
                for pair in zip(a.view.extents, b.view.extents, strict=True)
            ]
            if _is_one_to_one(extents, steps[0]):
                yield from zip(*indices, strict=True)

    def _indices(self, op: ops.Access) -> list[Sum]:
        box, found = box_of(op), []
        shape = box or indices_of(op)[0].shape
        lanes = tuple(_atom(("lane", axis), 0, n - 1) for axis, n in enumerate(shape))
        for axis, index in enumerate(indices_of(op)):
            # A lane that is sent to a negative index touches nothing.
            while isinstance(index.op, ops.Map) and index.op.function == "select":
                if (ops.constant_of(index.op.args[2]) or 0) >= 0:
                    break
                index = index.op.args[1]
            if box:
                found.append(_add((self._sum(index), 1), (lanes[axis], 1)))
            else:
                found.append(self._sum(index, lanes))
        return found

    def _sum(self, value: Value, lanes: tuple[Sum, ...] = (), depth: int = _DEPTH) -> Sum:
        """An integer's lane at the coordinates `lanes`."""
        key = (value, lanes)
        if key not in self._sums:
            least, most = value.dtype.limits
            terms = self._derive(value, lanes, depth - 1) if depth else None
            if terms is None or not least <= _bounds(terms)[0] <= _bounds(terms)[1] <= most:
                terms = _atom(key, least, most)
            self._sums[key] = terms
        return self._sums[key]

    def _derive(self, value: Value, lanes: tuple[Sum, ...], depth: int) -> Sum | None:
        if value in self._setup:
            return _number(int(self._setup[value]))
        if loop := self._loops.get(value):
            start, op = self._sum(loop.start, (), depth), loop.stop.op
            stops = op.args if isinstance(op, ops.Map) and op.function == "min" else [loop.stop]
            trips = min(_bounds(_add((self._sum(x, (), depth), 1), (start, -1)))[1] for x in stops)
            return _add((start, 1), (_atom(value, 0, trips - 1), 1))
        if value in self._carried and not value.shape:
            return self._induction(value, *self._carried[value], depth)
        match value.op:
            case ops.Constant(number):
                return _number(int(number))
            case ops.Iota():
                return lanes[0]
            case ThreadIndex(extent, step):
                return _divided("mod", _divided("floordiv", self._thread, step), extent)
            case ops.Cast(source) if source.dtype.is_integer:
                return self._sum(source, lanes, depth)
            case ops.Broadcast(source, _):
                pairs = zip(lanes, source.shape, strict=False)
                return self._sum(source, tuple(x if n > 1 else _number(0) for x, n in pairs), depth)
            case ops.Permute(source, order):
                moved = tuple(lanes[order.index(axis)] for axis in range(len(order)))
                return self._sum(source, moved, depth)
            case ops.Reshape(source, shape):
                return self._sum(source, _reshaped(lanes, shape, source.shape), depth)
            case ops.Map(function, (a, b)):
                x, y = (self._sum(operand, lanes, depth) for operand in (a, b))
                return _combined(function, x, y)
        return None

    def _induction(self, value: Value, first: Value, following: Value, depth: int) -> Sum | None:
        """A variable that moves by a fixed step on each trip, as `j += BLOCKS` does."""
        itself, kept = _atom((value, "at a trip"), -_FAR, _FAR), (self._sums, self._carried)
        self._sums, self._carried = self._sums | {(value, ()): itself}, {}
        step = _constant(_add((self._sum(following, (), depth), 1), (itself, -1)))
        self._sums, self._carried = kept  # without what was worked out from the stand-in
        if not step:
            return None
        return _add((self._sum(first, (), depth), 1), (_atom(value, 0, _FAR // abs(step)), step))


def _reshaped(lanes: Sequence[Sum], shape: Sequence[int], old: Sequence[int]) -> tuple[Sum, ...]:
    if [n for n in shape if n > 1] == [n for n in old if n > 1]:
        long = (lane for lane, n in zip(lanes, shape, strict=True) if n > 1)
        return tuple(next(long) if n > 1 else _number(0) for n in old)
    flat, found = _number(0), []
    for lane, n in zip(lanes, shape, strict=True):
        flat = _add((flat, n), (lane, 1))
    for n in reversed(old):
        found.append(_divided("mod", flat, n))
        flat = _divided("floordiv", flat, n)
    return tuple(reversed(found))


def _combined(function: str, x: Sum, y: Sum) -> Sum | None:
    left, right = _constant(x), _constant(y)
    match function:
        case "add" | "sub":
            return _add((x, 1), (y, 1 if function == "add" else -1))
        case "mul" if right is not None:
            return _add((x, right))
        case "mul" if left is not None:
            return _add((y, left))
        case "floordiv" | "mod" if right is not None and right > 0:
            return _divided(function, x, right)
        case "min" | "max":
            low, high = _bounds(_add((x, 1), (y, -1)))
            if low >= 0 or high <= 0:
                return x if (low >= 0) == (function == "max") else y
            pick = min if function == "min" else max
            return _atom((function, x, y), *map(pick, _bounds(x), _bounds(y)))
    return None


def _gap(left: Sum, right: Sum) -> tuple[int, int]:
    """The bounds of their difference, when each side has atoms of its own."""
    (a, b), (c, d) = _bounds(left), _bounds(right)
    return a - d, b - c


def _is_pinned(term: tuple[IndexAtom, int], left: Sum, right: Sum) -> bool:
    """Multiples of all that the term can span do not count, as in a grid-stride loop."""
    atom, step = term[0], abs(term[1])
    period = step * (atom.high - atom.low + 1)
    low, high = _gap(
        *(frozenset(x for x in side if x != term and x[1] % period) for side in (left, right))
    )
    return atom != _ONE and -step < low and high < step


def _is_one_to_one(extents: Sequence[int], strides: Sequence[int]) -> bool:
    span = 1
    for step, extent in sorted(zip(map(abs, strides), extents, strict=True)):
        if extent > 1 and step < span:
            return False
        span += step * max(extent - 1, 0)
    return True
