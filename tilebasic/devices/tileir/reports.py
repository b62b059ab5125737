"""Failed checks, PRINT and Ctrl-C, by the conventions of `cuda/program.py`.

Tile IR's `assert` traps, which would end the CUDA context. Instead a block keeps its first failure
in variables, skips the loops that remain, and records the failure as it ends. A check on scalars is
then a few selects, and leaves a pipelined loop without a branch.
"""

import math
from collections.abc import Callable, Hashable, Sequence

from tilebasic.devices.cuda.program import PRINT_BYTES, Signals, Status
from tilebasic.devices.numbering import NumberedCheck, NumberedPrint
from tilebasic.devices.tileir.dialect import UNSIGNED, TileValue, Values
from tilebasic.devices.tileir.memory import Scope, atomic, load, store, stored_as
from tilebasic.devices.tileir.state import KernelWriter
from tilebasic.ir import ops
from tilebasic.ir.core import Op, Shape
from tilebasic.semantics.dtypes import BOOL, I64, U32, U64

SITE, _PRINTED = "site", "printed"  # variables; those for a message's values are numbered
_SOUND, _STOPPED = -1, -2  # sites that are no check's
_POLL_PERIOD = 256


class Reports:
    def __init__(self, w: KernelWriter) -> None:
        self.w = w
        self.checks = [op for op in w.kernel.walk() if isinstance(op, ops.Check)]
        for key in dict.fromkeys(key for op in w.kernel.walk() for key in self.variables(op)):
            first = w.constant(_SOUND) if key == SITE else w.constant(0, U64)
            w.variables[key] = w.token() if key == _PRINTED else first

    def variables(self, op: Op) -> Sequence[Hashable]:
        """Those that it assigns."""
        if isinstance(op, ops.Check):
            return SITE, *range(len(op.shown))
        return {NumberedPrint: [_PRINTED], ops.While: [SITE]}.get(type(op), ())

    def unless_failed(self, condition: TileValue) -> TileValue:
        w = self.w
        if SITE not in w.variables:
            return condition
        return w.map("and", condition, w.map("eq", w.variables[SITE], _SOUND))

    def _field(self, name: str, extra: int = 0) -> TileValue:
        field = getattr(Status, name)
        address = self.w.offset(self.w.status, field.offset + extra)
        return self.w.point_to(address, U32 if field.size == 4 else U64)

    def _word(self, x: TileValue) -> TileValue:
        x = self.w.cast(x, stored_as(x.dtype))
        return self.w.cast(self.w.bitcast(x, UNSIGNED[x.dtype.bits]), U64)

    # ------------------------------------------------------------ checks

    def check(self, op: NumberedCheck) -> None:
        w, f, holds = self.w, self.w.map, self.w.get(op.condition)
        keys, size = self.variables(op), op.condition.size
        before = [w.variables[key] for key in keys]
        if size == 1:
            fails = self.unless_failed(f("not", w.reshape(holds, ())))
            now = [w.constant(op.site), *(self._word(w.reshape(w.get(x), ())) for x in op.shown)]
            after: Values = [f("select", fails, *pair) for pair in zip(now, before, strict=True)]
        else:
            lanes = w.iota(holds.shape)
            first = w.reduce_all("min", f("select", holds, size, lanes))

            def at_first(word: TileValue) -> TileValue:
                return w.reduce_all("or", f("select", f("eq", lanes, first), word, 0))

            def failure() -> Values:
                words = (self._word(w.get(x)) for x in op.shown)
                return [w.constant(op.site), *(at_first(x) if x.shape else x for x in words)]

            after = w.branch(self.unless_failed(f("lt", first, size)), failure, lambda: before)
        w.variables.update(zip(keys, after, strict=True))

    def poll(self, laps: TileValue) -> None:
        """Now and then, see whether the host or another block's failure has ended every WHILE."""
        w, f, site = self.w, self.w.map, self.w.variables[SITE]

        def look() -> Values:
            # An atomic runs once for the block, so its threads cannot disagree.
            flag, _ = atomic(w, "or", self._field("stop"), [w.constant(0, U32)], None)
            return [f("select", f("ne", flag, 0), _STOPPED, site)]

        is_due = self.unless_failed(f("eq", f("and", laps, _POLL_PERIOD - 1), 0))
        (w.variables[SITE],) = w.branch(is_due, look, lambda: [site])

    def record_failure(self) -> None:
        w, f = self.w, self.w.map

        def attempt(carried: Values) -> Values:
            is_wanted, token = self._outranks(carried[0])
            lock, one, zero = self._field("lock"), w.constant(1, U32), w.constant(0, U32)
            holder, token = atomic(w, "swap", lock, [one], token, is_wanted)

            def holding(token: TileValue) -> TileValue:
                token = self._when(*self._outranks(token), self._write_failure)
                return atomic(w, "swap", lock, [zero], token)[1]

            token = self._when(f("and", is_wanted, f("eq", holder, 0)), token, holding)
            return f("and", is_wanted, f("ne", holder, 0)), token

        if self.checks:
            w.repeat(f("le", 0, w.variables[SITE]), [w.token()], attempt)

    def _when(
        self, condition: TileValue, token: TileValue, body: Callable[[TileValue], TileValue]
    ) -> TileValue:
        return self.w.branch(condition, lambda: [body(token)], lambda: [token])[0]

    def _outranks(self, token: TileValue) -> tuple[TileValue, TileValue]:
        """Whether nothing is recorded yet but the failure of a higher block of this launch."""
        w, f, seen = self.w, self.w.map, {}
        for name in ("failed", "launch", "block"):
            seen[name], token = atomic(w, "or", self._field(name), [w.constant(0, U64)], token)
        is_same_launch = f("eq", seen["launch"], w.launch)
        is_lower = f("lt", w.cast(w.block_number, U64), seen["block"])
        return f("or", f("eq", seen["failed"], 0), f("and", is_same_launch, is_lower)), token

    def _write_failure(self, token: TileValue) -> TileValue:
        w = self.w
        fields = {"launch": w.launch, "block": w.block_number, "site": w.variables[SITE]}
        writes = [(self._field(name), w.cast(x, U64)) for name, x in fields.items()]
        count = max(len(check.shown) for check in self.checks)
        writes += [(self._field("values", 8 * at), w.variables[at]) for at in range(count)]
        token = w.token(*(store(w, *write, token) for write in writes))
        for name, dtype in (("failed", U64), ("stop", U32)):
            _, token = atomic(w, "swap", self._field(name), [w.constant(1, dtype)], token)
        signals, _ = load(w, self._field("signals"))
        alarm = w.point_to(w.map("add", signals, Signals.failed.offset), U32)
        return store(w, alarm, w.constant(1, U32), token, scope=Scope.SYSTEM)

    # ------------------------------------------------------------ PRINT

    def print(self, op: NumberedPrint) -> None:
        w, f = self.w, self.w.map
        tiles = [w.cast(w.block_number, U64), w.constant(op.site, U64)]
        tiles += [w.get(x, stored_as(x.dtype)) for x in op.operands]
        shapes = [(), (), *op.shapes]
        sizes = [
            -(-math.prod(s) * x.dtype.size // 8) * 8 for x, s in zip(tiles, shapes, strict=True)
        ]
        is_sound = self.unless_failed(w.constant(True, BOOL))
        total, token = w.constant(sum(sizes), U64), w.variables[_PRINTED]
        start, w.variables[_PRINTED] = atomic(
            w, "add", self._field("printed"), [total], token, is_sound
        )
        fits = f("and", is_sound, f("le", w.cast(start, I64), PRINT_BYTES - sum(sizes)))
        address = f("add", load(w, self._field("prints"))[0], start)
        for tile, shape, size in zip(tiles, shapes, sizes, strict=True):
            places, mask = self._row_major(tile.shape, shape, fits)
            store(w, w.offset(w.point_to(address, tile.dtype), places), tile, None, mask)
            address = f("add", address, size)

    def _row_major(self, rounded: Shape, shape: Shape, mask: TileValue) -> Values:
        """Each lane's place among those that were not added by rounding, and whether it has one."""
        w, f, places = self.w, self.w.map, self.w.constant(0)
        for axis, extent in enumerate(shape):
            alone = tuple(n if other == axis else 1 for other, n in enumerate(rounded))
            index = w.broadcast(w.iota(alone), rounded)
            places, mask = (
                f("add", f("mul", places, extent), index),
                f("and", mask, f("lt", index, extent)),
            )
        return places, mask
