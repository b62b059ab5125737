"""Splits a scalar loop into its interior, which needs no checks, and what is left at each end.

    FOR j = 0 TO N - 1 : Y[j] = X[MAX(j - 1, 0)] + X[j + 1] : NEXT        (X has a PAD)

becomes the same loop for j = 0, then `Y[j] = X[j - 1] + X[j + 1]` with no test of any subscript
up to N - 2, and the same loop again for the rest. LLVM can vectorise the interior. An error is
found by the loop at one end, in the iteration where it always was.
"""

from collections.abc import Sequence

from tilebasic.devices.cpu.ops import SHORT_LOOP, Extreme, InteriorFor, in_bounds
from tilebasic.ir import ops
from tilebasic.ir.affine import Limit, Line, Lines
from tilebasic.ir.core import Block, Kernel, Op, Value
from tilebasic.ir.rewrite import Rewriter
from tilebasic.semantics.dtypes import U64

_LONGEST_BODY = 3000  # ops. It is compiled three times.


def split_loops(kernel: Kernel) -> Kernel:
    return _Splitter(kernel).run() if any(map(is_scalar_loop, kernel.walk())) else kernel


def is_scalar_loop(op: Op) -> bool:
    """Whether it is an innermost FOR over single elements."""
    if not isinstance(op, ops.For):
        return False
    for count, inner in enumerate(op.body.walk()):
        has_tiles = any(value.shape for value in (*inner.results, *inner.operands))
        if has_tiles or isinstance(inner, ops.For | ops.While) or count > _LONGEST_BODY:
            return False
    return any(isinstance(inner, ops.Gather | ops.Scatter) for inner in op.body.walk())


def _may_vectorise(loop: ops.For, proven: set[Op]) -> bool:
    """LLVM cannot reorder a sum of floats, or vectorise a loop that may stop."""
    reports = (op for op in loop.walk() if isinstance(op, ops.Check | ops.Print | ops.Atomic))
    return proven.issuperset(reports) and not is_in_order(loop)


def is_in_order(loop: ops.For) -> bool:
    """Whether it carries a float that is not just a running MIN or MAX."""
    return sum(value.dtype.is_float for value in loop.inits) > len(_extremes(loop))


def _extremes(loop: ops.For) -> set[Op]:
    return {
        after.op
        for _, before, after, _ in ops.carried_by(loop)
        if before.dtype.is_float and isinstance(after.op, ops.Map)
        if after.op.function in ("min", "max") and before in after.op.args
    }


class _Interior:
    """What is known in the interior of one loop."""

    def __init__(self, loop: ops.For, rewriter: Rewriter, anchor: Value) -> None:
        self.counter, self.extremes = loop.body.args[0], _extremes(loop)
        own = {value for block in loop.body.all_blocks() for value in block.own_values()}

        def given(value: Value) -> Line | None:
            if value is self.counter:
                return Line(rewriter.b.constant(0), 1)
            return None if value in own else Line(rewriter.new(value))

        self.lines = lines = Lines(rewriter, anchor, given)
        self.limits: list[Limit] = []
        self.proven: set[Op] = set()  # checks that pass, and accesses that are inside
        self.straightened: dict[Value, Line] = {}  # in place of clamps, wraps and tests
        for op in loop.body.walk():
            match op:
                case ops.Check(condition) if (limits := lines.holding(condition)) is not None:
                    self.limits += limits
                    self.proven.add(op)
                case ops.If(condition) | ops.Map("select", (condition, _, _)):
                    self._use(condition)
                case ops.Gather(view, indices) | ops.Scatter(view, indices):
                    place = [*map(self._use, indices), *map(lines.of, view.extents)]
                    found = [line for line in place if line]
                    extents = found[len(indices) :]
                    if len(found) == len(place) and not any(n.slope or n.limits for n in extents):
                        self.proven.add(op)
                        for index, extent in zip(found, extents, strict=False):
                            self.limits += lines.within(index, extent.start)

    def _use(self, value: Value) -> Line | None:
        if (line := self.lines.of(value)) and line.limits:
            self.limits += line.limits
            self.straightened[value] = line
        return line


class _Splitter(Rewriter):
    interior: _Interior | None = None  # while that loop is being copied

    def rewrite(self, op: Op) -> Sequence[Value]:
        if self.interior:
            return self._in_interior(op, self.interior)
        if isinstance(op, ops.For) and is_scalar_loop(op):
            return self._split(op)
        return self.copy(op)

    def _split(self, loop: ops.For) -> Sequence[Value]:
        b, start = self.b, self.new(loop.start)
        stop = b.map("max", self.new(loop.stop), start)
        middle = b.map("add", start, b.map("max", b.map("shr", b.map("sub", stop, start), 1), 0))
        interior = _Interior(loop, self, middle)
        if not interior.proven:
            return self.copy(loop)
        carried = tuple(map(self.new, loop.inits))
        if _may_vectorise(loop, interior.proven):
            low, high = interior.lines.interval(interior.limits, start, stop)
            for first, end, known in (
                (start, low, None),
                (low, high, interior),
                (high, stop, None),
            ):
                carried = self._part(loop, first, end, carried, known)
            return carried
        # Such a loop is often short, as over one row of a sparse matrix, so it gets just one test.
        (low, high), stop = interior.lines.ends(interior.limits), self.new(loop.stop)
        fits = b.map("and", b.map("le", low, start), b.map("le", stop, high))
        trips = b.bitcast(b.map("sub", stop, start), U64)
        fits = b.map("and", fits, b.map("le", trips, SHORT_LOOP))
        sides = Block(), Block()
        for side, known in zip(sides, (interior, None), strict=True):
            with b.inside(side):
                side.yields = self._part(loop, start, stop, carried, known, is_short=True)
        return b.emit(ops.If(fits, *sides, span=loop.span))

    def _part(
        self,
        loop: ops.For,
        start: Value,
        stop: Value,
        inits: tuple[Value, ...],
        interior: _Interior | None,
        is_short: bool = False,
    ) -> tuple[Value, ...]:
        self.interior = interior
        parts = start, stop, inits, self.copy_block(loop.body, None)
        self.interior, self.b.span = None, loop.span
        return self.b.emit(InteriorFor(*parts, is_short) if interior else ops.For(*parts))

    def _in_interior(self, op: Op, interior: _Interior) -> Sequence[Value]:
        if len(op.results) == 1 and (line := interior.straightened.get(op.result)):
            return (interior.lines.at(line, self.new(interior.counter)),)
        if isinstance(op, ops.Map) and op in interior.extremes:
            return self.b.emit(Extreme(op.function, tuple(map(self.new, op.args))))
        if op not in interior.proven:
            return self.copy(op)
        return self.copy(in_bounds(op)) if isinstance(op, ops.Gather | ops.Scatter) else ()
