"""Gives a kernel's F32 values their bits back, where they were rounded on the way to an F64.

A float that is computed from integers and plain numbers alone is *unrounded*: its type is F32, but
no program asked for that. The checker emits it in F32, and notes what each conversion started from.
When the kernel is complete, the unrounded values that reach an F64 get *twins*, which are the same
ops in F64, round loops and through branches too. Dead code removal then drops whichever is unused.

    s += 1.0 / i            a = cast i F32          A = cast i F64
    Y[0] = s    ' F64       b = div 1 a             B = div 1 A
                            s = add s b             S = add S B
                            store (cast s F64)      store S

Comparisons and casts to integers use twins too, in a kernel that has an F64 array. In any other
they do so only for scalars outside loops' accumulators, and where integers that F32 cannot hold
would be compared wrongly. There, too, `T - MEAN(T)` is worked out in two F32 parts.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from tilebasic.ir import ops
from tilebasic.ir.builder import OpBuilder
from tilebasic.ir.core import Block, Kernel, Op, Type, Value
from tilebasic.ir.threads import Shuffle
from tilebasic.semantics.dtypes import F32, F64, I64, U64

_EXACT_IN_F32 = 2**24
_LARGE_OFFSET = 2**16  # below this, a constant's rounding is no worse than any other in F32


class Precision:
    """What the checker notes as it goes."""

    def __init__(self) -> None:
        self.origins: dict[Value, Value | float] = {}  # what each unrounded F32 was converted from
        self.compared: set[Value] = set()  # floats that are compared with integers
        self.has_f64 = False  # whether an array holds F64

    def note_comparison(self, value: Value) -> None:
        self.compared.add(_unmoved(value))

    def is_unrounded(self, value: Value) -> bool:
        """As far as is known before the loops round it are closed."""
        flows = _reached([value], lambda v: () if v in self.origins else _floats_behind(v))
        return all(v in self.origins or _floats_behind(v) for v in flows)

    def as_ratio(self, value: Value) -> tuple[Value | int, ...] | None:
        """A tile that would need F64 to be compared, as integers: `offset + dividend / divisor`."""
        parts: tuple[Value | None, ...] = ()
        match value.op:
            case ops.Map("div", (a, b)):
                parts = (None, a, b)
            case ops.Map("add", (offset, Value(op=ops.Map("div", (a, b))))):
                parts = (offset, a, b)
        origins = [self.origin(part) if part else 0.0 for part in parts]
        if self.has_f64 or value.size == 1 or not any(map(_may_be_large, origins)):
            return None
        integers = [int(x) if isinstance(x, float) else x for x in origins if _is_integer(x)]
        return tuple(x for x in integers if x is not None) if len(integers) == 3 else None

    def origin(self, value: Value) -> Value | float | None:
        """Of a value, or of what it has been broadcast from."""
        if isinstance(value.op, ops.Broadcast):
            value = value.op.source
        match value.op:
            case ops.Reshape(source, shape) if source.shape == shape[-len(source.shape) :]:
                value = source
        return self.origins.get(value)

    def restore(self, kernel: Kernel) -> None:
        """In place: every value of the kernel stays in it."""
        if self.origins:
            _Restorer(self, kernel).run()


class _Join(NamedTuple):
    """Values that stand for one variable inside and after an op, and what flows into them."""

    ends: tuple[Value, ...]
    sources: tuple[Value, ...]


class _Restorer:
    def __init__(self, notes: Precision, kernel: Kernel) -> None:
        self.notes, self.kernel, self.origins = notes, kernel, notes.origins
        self.ir = OpBuilder()
        self.inputs: dict[Value, tuple[Value, ...]] = dict.fromkeys(notes.origins, ())
        self.carried: set[Value] = set()
        for op in kernel.walk():
            for ends, sources in _joins(op):
                self.inputs.update(dict.fromkeys(ends, ends + sources))
                self.carried.update(() if isinstance(op, ops.If) else ends)
            if len(op.results) == 1 and (floats := _floats_behind(op.result)):
                self.inputs.setdefault(op.result, floats)
        users = defaultdict(list)
        for value, inputs in self.inputs.items():
            for source in inputs:
                users[source].append(value)
        typed = _reached(users.keys() - self.inputs.keys(), lambda v: users.get(v, ()))
        self.unrounded = self.inputs.keys() - typed
        self.wide = {op for op in kernel.walk() if self._needs_twins(op)}
        wanted = self._behind(value for op in self.wide for value in op.operands)
        self.twins = {value: Value(Type(F64, value.shape), name=value.name) for value in wanted}

    def run(self) -> None:
        self._fill(self.kernel.setup)
        self._fill(self.kernel.body)

    def _behind(self, values: Iterable[Value]) -> set[Value]:
        return _reached(values, self.inputs.__getitem__)

    def _needs_twins(self, op: Op) -> bool:
        if not isinstance(op, ops.Cast | ops.Map) or not self.unrounded.issuperset(op.operands):
            return False
        if op.result.dtype.is_float:
            return op.result.dtype is F64
        if self.notes.has_f64:
            return True
        if not any(_unmoved(value) in self.notes.compared for value in op.operands):
            is_lone = op.result.size == 1 and not self.carried & self._behind(op.operands)
            return is_lone and self._is_cheap(self._behind(op.operands))
        # Each op of one comparison must decide alike, so the other operand has no say.
        behind = self._behind({*map(_unmoved, op.operands)} & self.notes.compared)
        return self._is_cheap(behind) or any(_may_be_large(self.origins.get(v)) for v in behind)

    def _is_cheap(self, values: set[Value]) -> bool:
        """Whether F64 would be needed once for a block, and not for each lane or thread."""
        if not self.kernel.threads:
            return all(value.size == 1 for value in values)
        given = {scalar.value for scalar in self.kernel.scalars}
        return all(
            value in given or isinstance(value.op, ops.Constant | ops.Map | ops.Cast)
            for value in _reached(values, lambda v: v.op.operands if v.op else ())
        )

    # ------------------------------------------------------------ twins

    def _twin(self, value: Value) -> Value:
        return self.twins.get(value, value)

    def _fill(self, block: Block) -> None:
        old, block.ops = block.ops, []
        with self.ir.inside(block):
            for op in old:
                self.ir.span = op.span
                self._place(op)

    def _place(self, op: Op) -> None:
        if op.blocks:
            self._extend(op)
            for block in op.blocks:
                self._fill(block)
        elif op in self.wide:
            vars(op).update(op.with_operands(self._twin).parts())
        elif len(op.results) == 1 and op.result in self.twins:
            self.ir.adopt(self._in_f64(op), self.twins[op.result])
        if isinstance(op, ops.Map) and op.result in self.unrounded:
            self._compensate(op)
        self.ir.block.ops.append(op)

    def _in_f64(self, op: Op) -> Op:
        origin = self.origins.get(op.result)
        if origin is None:
            return op.with_operands(self._twin)
        return ops.Cast(origin, F64) if isinstance(origin, Value) else ops.Constant(origin, F64)

    def _extend(self, op: Op) -> None:
        """Carry the twin of each value that the op carries."""
        chosen = [at for at, result in enumerate(op.results) if result in self.twins]

        def with_twins(values: tuple[Value, ...]) -> tuple[Value, ...]:
            start = len(values) - count  # a loop's counter or condition comes first
            return (*values, *(self.twins[values[start + at]] for at in chosen))

        count = len(op.results)
        for block in op.blocks:
            block.yields = with_twins(block.yields)
        if isinstance(op, ops.For | ops.While):
            op.inits, op.body.args = with_twins(op.inits), with_twins(op.body.args)
        elif isinstance(op, ops.Reduce | ops.Scan):
            (block,), op.args = op.blocks, with_twins(op.args)
            block.args = with_twins(block.args[:count]) + with_twins(block.args[count:])
        op.results = with_twins(op.results)
        for result in op.results:
            result.op = op

    # ------------------------------------------------------------ differences without F64

    def _compensate(self, op: ops.Map) -> None:
        """`a - b` as `(high a - high b) + (low a - low b)`, for large integers and an offset."""
        if op.function not in ("add", "sub"):
            return
        a, b = map(_unmoved, op.args)
        if not any(
            self._is_offset(y, op.result.size) and _may_be_large(self.origins.get(x))
            for x, y in ((a, b), (b, a))
        ):
            return
        pairs = zip(*map(self._parts, op.args), strict=True)
        op.args = tuple([self.ir.map(op.function, *pair) for pair in pairs])
        op.function = "add"

    def _is_offset(self, value: Value, lanes: int) -> bool:
        """Whether a value may be large and have bits to add: a plain number, or a mean."""
        origin = self.origins.get(value)
        if isinstance(origin, float):
            return _LARGE_OFFSET <= abs(origin) < 2**64
        if origin:
            return origin.dtype is F64
        match value.op:
            case ops.Map("add", (integer, _)):
                return _may_be_large(self.origins.get(integer))
            case ops.Map("div", (a, b)) if value.size < lanes:  # such as SUM(T) / N
                total, count = self.notes.origin(a), self.notes.origin(b)
                return _may_be_large(total) and _is_integer(total) and _is_integer(count)
        return False

    def _parts(self, value: Value) -> tuple[Value, Value]:
        """Two F32 values, whose sum is the unrounded one to 48 bits."""
        ir, op, origin = self.ir, value.op, self.origins.get(value)
        if isinstance(op, ops.MOVES):
            high, low = (ir.value(replace(op, source=part)) for part in self._parts(op.source))
            return high, low
        if origin is None:
            assert isinstance(op, ops.Map)
            if op.function == "div":
                return self._quotient_parts(value, *op.args)
            high, low = self._parts(op.args[0])
            return high, ir.map("add", low, op.args[1])
        exact = origin if isinstance(origin, Value) else ir.constant(origin, F64)
        if exact.dtype.is_integer:  # the greatest integers round up to a float that is none of them
            value = ir.map("min", value, (exact.dtype.limits[1] + 1) * (1 - 1 / _EXACT_IN_F32))
        low = ir.cast(ir.map("sub", exact, ir.cast(value, exact.dtype)), F32)
        if exact.dtype.is_float:  # an infinity has no low part
            low = ir.map("select", ir.map("lt", ir.map("abs", value), float("inf")), low, 0.0)
        elif not exact.dtype.is_signed:
            back = ir.cast(value, exact.dtype)
            short = ir.map("neg", ir.cast(ir.map("sub", back, exact), F32))
            low = ir.map("select", ir.map("lt", exact, back), short, low)
        return value, low

    def _quotient_parts(self, value: Value, *operands: Value) -> tuple[Value, Value]:
        """The rounded quotient of two integers, and what the exact remainder adds to it."""
        ir, origins = self.ir, map(self.notes.origin, operands)
        a, b = (
            ir.cast(x, I64) if isinstance(x, Value) else ir.constant(int(x or 0)) for x in origins
        )
        times = ir.cast(value, I64)
        rest = ir.cast(ir.map("sub", a, ir.map("mul", times, b)), F32)
        fraction = ir.map("sub", value, ir.cast(times, F32))
        low = ir.map("sub", ir.map("div", rest, operands[1]), fraction)
        return value, ir.map("select", ir.map("lt", ir.map("abs", value), 2.0**62), low, 0.0)


def _floats_behind(value: Value) -> tuple[Value, ...]:
    """The operands of an F32 value that is unrounded if they all are."""
    op = value.op
    flows = (*ops.MOVES, ops.Map, ops.Take, ops.Reduce, ops.Scan, ops.Mma, Shuffle)
    if value.dtype is not F32 or not isinstance(op, flows) or op.blocks:
        return ()
    if isinstance(op, ops.Mma) and op.a.dtype is not F32:
        return ()
    return tuple(operand for operand in op.operands if operand.dtype is F32)


def _joins(op: Op) -> Iterator[_Join]:
    joins: Iterable[_Join] = ()
    if isinstance(op, ops.For | ops.While):
        joins = (_Join((arg, end), (init, new)) for init, arg, new, end in ops.carried_by(op))
    elif isinstance(op, ops.If):
        flows = zip(op.results, op.then.yields, op.otherwise.yields, strict=True)
        joins = (_Join((end,), (yes, no)) for end, yes, no in flows)
    elif isinstance(op, ops.Reduce | ops.Scan) and op.blocks:
        (block,), count = op.blocks, len(op.args)
        joins = (
            _Join((end, *block.args[at::count]), (op.args[at], block.yields[at]))
            for at, end in enumerate(op.results)
        )
    return (join for join in joins if join.ends[0].dtype is F32)


def _unmoved(value: Value) -> Value:
    while isinstance(value.op, ops.MOVES):
        value = value.op.source
    return value


def _is_integer(origin: Value | float | None) -> bool:
    if isinstance(origin, float):
        return origin.is_integer() and abs(origin) < 2**53
    return origin is not None and not origin.dtype.is_float and origin.dtype is not U64


def _may_be_large(origin: Value | float | None) -> bool:
    """Whether integers come from data or a constant that F32 cannot hold. Indices do not count."""
    if not isinstance(origin, Value) or not origin.dtype.is_integer:
        return False

    def wide_operands(value: Value) -> list[Value]:
        op = value.op
        if op is None or isinstance(op, ops.Access):
            return []
        flows = (*op.operands, *(x for block in op.blocks for x in block.yields))
        return [x for x in flows if x.dtype.is_integer and not x.dtype.is_narrow]

    return any(
        (isinstance(v.op, ops.Access) and v.dtype.is_integer and not v.dtype.is_narrow)
        or (isinstance(v.op, ops.Constant) and abs(v.op.value) > _EXACT_IN_F32)
        for v in _reached([origin], wide_operands)
    )


def _reached(starts: Iterable[Value], steps: Callable[[Value], Iterable[Value]]) -> set[Value]:
    pending = list(starts)
    found = set(pending)
    while pending:
        for value in steps(pending.pop()):
            if value not in found:
                found.add(value)
                pending.append(value)
    return found
