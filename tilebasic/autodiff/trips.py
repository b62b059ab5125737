"""Bounds a loop's number of iterations by scalars that are known at launch, to size its tape.

In `FOR j = 0 TO MIN(TILES(K, 0) - 1, BID)` the end is at most the lesser of `TILES(K, 0) - 1` and
the grid's extent less 1. An end that is loaded from memory has no bound.
"""

from collections.abc import Callable

from tilebasic.autodiff.sharing import Sharing
from tilebasic.ir import ops
from tilebasic.ir.builder import OpBuilder
from tilebasic.ir.core import Value

_MODEST = 1 << 12  # a bound from a type's range is used if it is no larger
_AS_GOOD_AS_NONE = 1 << 20  # a constant that is as large is there only to stop an overflow


class TripBounds:
    """`b` must be building the backward kernel's `setup` when it is asked."""

    def __init__(self, b: OpBuilder, sharing: Sharing, new: Callable[[Value], Value]) -> None:
        self._b, self._sharing, self._new = b, sharing, new
        kernel = sharing.kernel
        self._counters: dict[Value, tuple[Value | None, Value]] = {
            op.body.args[0]: (op.start, op.stop) for op in kernel.walk() if isinstance(op, ops.For)
        }
        self._counters |= {x: (None, n) for x, n in zip(kernel.body.args, kernel.grid, strict=True)}
        self._known: dict[tuple[Value, bool], Value | None] = {}

    def most_trips(self, loop: ops.For) -> Value | None:
        b, most = self._b, self._sharing.most_trips(loop)
        start, stop = self._bound(loop.start, False), self._bound(loop.stop, True)
        if start and stop:
            return b.map("max", b.map("min", b.map("sub", stop, start), most), 0)
        return b.constant(most) if most <= _MODEST else None

    def _bound(self, value: Value, is_upper: bool) -> Value | None:
        if (value, is_upper) not in self._known:
            found, limit = self._derive(value, is_upper), self._sharing.facts.range(value)[is_upper]
            if not found and abs(limit) <= _MODEST:
                found = self._b.constant(limit)
            self._known[value, is_upper] = found
        return self._known[value, is_upper]

    def _derive(self, value: Value, is_upper: bool) -> Value | None:
        b, sharing = self._b, self._sharing
        if value in sharing.uniform and abs(ops.constant_of(value) or 0) < _AS_GOOD_AS_NONE:
            return self._new(value)
        if value in self._counters:
            start, stop = self._counters[value]
            if is_upper:
                end = self._bound(stop, True)
                return end and b.map("sub", end, 1)
            return self._bound(start, False) if start else b.constant(0)
        if not isinstance(value.op, ops.Map) or len(value.op.args) != 2:
            return None
        function, (left, right) = value.op.function, value.op.args
        x, y = self._bound(left, is_upper), self._bound(right, is_upper != (function == "sub"))
        if function == ("min" if is_upper else "max") and not (x and y):
            return x or y
        is_scaled = right in sharing.uniform and sharing.facts.range(right).low >= 0
        rises = function in ("add", "sub", "min", "max") or (
            function in ("mul", "floordiv") and is_scaled
        )
        return b.map(function, x, y) if x and y and rises else None
