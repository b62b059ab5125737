"""Writes a prepared kernel as Tile IR, op by op.

The entry point has the parameters that `cuda/program.py` lists, and a CUDA block for each of the
kernel's. An I64 is computed in 32 bits wherever `ir/facts.py` shows that it fits.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from tilebasic.devices.cuda.program import ENTRY
from tilebasic.devices.cuda.rearranging import Rearrange
from tilebasic.devices.numbering import NumberedCheck, NumberedPrint
from tilebasic.devices.tileir.arithmetic import NEAREST
from tilebasic.devices.tileir.bytecode import Opcode, TypeTag
from tilebasic.devices.tileir.dialect import UNSIGNED, PointerTo, TileType, TileValue, Values
from tilebasic.devices.tileir.memory import Accesses, stored_as
from tilebasic.devices.tileir.reports import SITE, Reports
from tilebasic.devices.tileir.scaled import MxMma
from tilebasic.devices.tileir.shuffles import LOCKED, Scratch, rearrange
from tilebasic.devices.tileir.state import KernelWriter
from tilebasic.devices.tileir.tuning import BAND, choose_hints, order_blocks
from tilebasic.errors import Span, TileBasicError
from tilebasic.ir import ops
from tilebasic.ir.contraction import fusable_products, is_step
from tilebasic.ir.core import Block, Kernel, Op, Value
from tilebasic.semantics.dtypes import BOOL, F32, I32, I64, U8, U64, DType

_SHORT_LOOP = 1 << 16  # iterations


class Bytecode(NamedTuple):
    data: bytes
    places: list[Span]  # if it marks lines, line n stands for `places[n - 1]`


def write_bytecode(kernel: Kernel, capability: int, with_lines: bool) -> Bytecode:
    lowering = _Lowering(kernel, capability, with_lines)
    w = lowering.w
    types: list[TileType] = [(PointerTo(stored_as(array.dtype)), ()) for array in kernel.arrays]
    for scalar in kernel.scalars:
        dtype = lowering.working_type(scalar.value)
        types.append((UNSIGNED[dtype.bits] if dtype.is_narrow else dtype, ()))
    body, _ = w.build([*types, (PointerTo(U8), ()), (U64, ())], lowering.entry, Opcode.RETURN)
    return Bytecode(w.finish(ENTRY, body, w.hints(**choose_hints(kernel))), lowering.places)


class _Lowering:
    def __init__(self, kernel: Kernel, capability: int, with_lines: bool) -> None:
        self.w, self.with_lines = KernelWriter(kernel, capability), with_lines
        self.fusable = fusable_products(kernel)
        self.places: list[Span] = []

    def working_type(self, value: Value) -> DType:
        return self.w.narrowest([value]) if value.dtype is I64 else value.dtype

    def entry(self, parameters: Values) -> Values:
        w, kernel = self.w, self.w.kernel
        *given, w.status, w.launch = parameters
        for array, pointer in zip(kernel.arrays, given, strict=False):
            w.pointers[array] = w.assume_multiple(pointer, array.alignment)
        for scalar, x in zip(kernel.scalars, given[len(kernel.arrays) :], strict=True):
            dtype = self.working_type(scalar.value)
            x = w.cast(x, BOOL) if dtype is BOOL else w.bitcast(x, dtype)
            w.held[scalar.value] = w.assume_multiple(x, scalar.divisor)
        self.accesses, self.reports = Accesses(w), Reports(w)
        self.inline(kernel.setup, [])
        coordinates = self._coordinates()
        self.scratch = Scratch(w)
        self.inline(kernel.body, coordinates)
        w.line = 0
        self.reports.record_failure()
        return []

    def _coordinates(self) -> Values:
        w, f, order = self.w, self.w.map, order_blocks(self.w.kernel)
        extents = [w.get(extent, I32) for extent in w.kernel.grid]
        rest = w.emit(Opcode.GET_TILE_BLOCK_ID, [(I32, ())] * 3)[0]
        at: dict[int, TileValue] = {}
        if order.banded:
            rows, columns = (extents[axis] for axis in order.banded)
            rest, within = w.truncating_divide(rest, f("mul", rows, columns))
            top = f("and", w.truncating_divide(within, columns)[0], -BAND)
            height = f("min", f("sub", rows, top), BAND)
            column, row = w.truncating_divide(f("sub", within, f("mul", top, columns)), height)
            at.update(zip(order.banded, (f("add", top, row), column), strict=True))
        others = [axis for axis in range(len(extents)) if axis not in at]
        for axis in reversed(others):
            is_last = axis == others[0]
            rest, at[axis] = (rest, rest) if is_last else w.truncating_divide(rest, extents[axis])
            if axis == order.reversed_axis:
                at[axis] = f("add", extents[axis], f("not", at[axis]))
        w.block_number = w.constant(0)
        for axis, extent in enumerate(extents):
            w.block_number = f("add", f("mul", w.block_number, extent), at[axis])
        return [at[axis] for axis in range(len(extents))]

    def inline(self, block: Block, args: Values) -> list[TileValue]:
        w = self.w
        w.held.update(zip(block.args, args, strict=True))
        for op in block.ops:
            w.line = self._line(op.span) if op.span and self.with_lines else 0
            results = self._lower(op)
            results = [results] if isinstance(results, TileValue) else results
            w.held.update(zip(op.results, results, strict=True))
        return [w.get(x) for x in block.yields]

    def _line(self, span: Span) -> int:
        line = Span(span.source, span.line, 1, span.line, 1)
        if line not in self.places:
            self.places.append(line)
        return self.places.index(line) + 1

    def _lower(self, op: Op) -> TileValue | Values:
        w, held = self.w, self.w.held
        match op:
            case ops.Constant(number):
                return w.constant(number, self.working_type(op.result))
            case ops.Iota(length):
                return w.iota((length,))
            case ops.Map():
                return self._map(op)
            case ops.Cast(x):
                return w.cast(held[x], self.working_type(op.result))
            case ops.Bitcast(x, dtype):
                return w.bitcast(w.get(x), dtype)
            case ops.Broadcast(x, shape):
                return w.broadcast(held[x], shape)
            case ops.Reshape(x, shape):
                return w.reshape(held[x], shape)
            case ops.Permute(x, order):
                return w.permute(held[x], order)
            case Rearrange():
                return rearrange(w, op)
            case ops.Take():
                return self.scratch.take(op)
            case ops.Access():
                return self.accesses.emit(op)
            case ops.Reduce((x,), axes, str(function)):
                folded = w.get(x, self.working_type(op.result))
                for axis in axes:
                    folded = w.reduce(function, folded, axis)
                return folded
            case ops.Scan((x,), axis, str(function)):
                return w.scan(function, w.get(x, self.working_type(op.result)), axis)
            case ops.Mma() | MxMma():
                return self._multiply(op)
            case NumberedCheck():
                self.reports.check(op)
                return ()
            case NumberedPrint():
                self.reports.print(op)
                return ()
            case ops.If():
                return self._branch(op)
            case ops.For():
                return self._count(op)
            case ops.While():
                return self._repeat(op)
        raise TileBasicError(f"the tileir device cannot compile {type(op).__name__}", op.span)

    def _map(self, op: ops.Map) -> TileValue:
        w, function = self.w, op.function
        integer = w.narrowest([*op.args, op.result])
        args = [w.get(x, integer if x.dtype is I64 else None) for x in op.args]
        if function in ("floordiv", "mod") and op.result.dtype.is_integer:
            dividend, divisor = map(w.facts.range, op.args)
            if dividend.low >= 0 and divisor.low > 0:
                return w.truncating_divide(args[0], args[1])[function == "mod"]
        is_f32_tile = op.result.dtype is F32 and op.result.shape
        if function == "div" and is_f32_tile and not any(map(is_step, w.users[op.result])):
            return w.map("quick_div", *args)
        for at, product in enumerate(op.args):
            if product in self.fusable and product.op:
                terms = [*(w.held[x] for x in product.op.operands), args[1 - at]]
                if function == "sub":
                    terms[0 if at else 2] = w.map("neg", terms[0 if at else 2])
                return w.map("fma", *terms)
        return w.map(function, *args)

    def _multiply(self, op: ops.Mma | MxMma) -> TileValue:
        w, batch = self.w, math.prod(op.result.shape[:-2])
        lead = (batch,) if batch > 1 else ()
        a, b, acc, *scales = (w.reshape(w.get(x), (*lead, *x.shape[-2:])) for x in op.operands)
        if isinstance(op, ops.Mma) and op.tf32:
            a, b = (w.value(Opcode.FTOF, (TypeTag.TF32, x.shape), NEAREST, x) for x in (a, b))
        if scales:
            scales = [w.bitcast(x, TypeTag.F8E8M0) for x in scales]
            product = w.value(Opcode.MMAF_SCALED, acc.type, a, b, acc, *scales)
        elif acc.dtype.is_float:
            product = w.value(Opcode.MMAF, acc.type, 0, a, b, acc)
        else:
            signs = a.dtype.is_signed, b.dtype.is_signed
            product = w.value(Opcode.MMAI, acc.type, *signs, a, b, acc)
        return w.reshape(product, op.result.shape)

    # ------------------------------------------------------------ control flow

    def _assigned(self, op: Op) -> list[Hashable]:
        keys: list[Hashable] = []
        for inner in op.walk():
            keys += (*self.accesses.tokens(inner), *self.reports.variables(inner))
            keys += [LOCKED] * isinstance(inner, ops.Take)
        return list(dict.fromkeys(keys))

    def _saved(self, keys: Sequence[Hashable], values: Values = ()) -> list[TileValue]:
        """The values, followed by the variables."""
        return [*values, *(self.w.variables[key] for key in keys)]

    def _restored(self, keys: Sequence[Hashable], saved: Values) -> Values:
        count = len(saved) - len(keys)
        self.w.variables.update(zip(keys, saved[count:], strict=True))
        return saved[:count]

    def _branch(self, op: ops.If) -> Values:
        keys = self._assigned(op)
        before = self._saved(keys)

        def arm(block: Block) -> Callable[[], Values]:
            return lambda: self._saved(keys, self.inline(block, self._restored(keys, before)))

        condition = self.w.get(op.condition)
        return self._restored(keys, self.w.branch(condition, arm(op.then), arm(op.otherwise)))

    def _count(self, op: ops.For) -> Values:
        w, f, keys = self.w, self.w.map, self._assigned(op)
        start, stop = (w.get(x, w.narrowest([op.start, op.stop])) for x in (op.start, op.stop))
        inits = self._saved(keys, [w.get(x) for x in op.inits])

        def iteration(args: Values) -> Values:
            return self._saved(keys, self.inline(op.body, self._restored(keys, args)))

        def unless_failed(args: Values) -> Values:
            after, counter = iteration(args), f("add", args[0], 1)
            return self.reports.unless_failed(f("lt", counter, stop)), counter, *after

        # A `for` cannot end early, but only a `for` is pipelined.
        is_long = w.facts.range(op.stop).high - w.facts.range(op.start).low > _SHORT_LOOP
        multiplies = any(isinstance(inner, ops.Mma | MxMma) for inner in op.walk())
        if (is_long and SITE in keys and not multiplies) or _hands_on_a_tile(op):
            runs = self.reports.unless_failed(f("lt", start, stop))
            return self._restored(keys, w.repeat(runs, [start, *inits], unless_failed)[1:])
        if is_long and SITE in w.variables:
            stop = f("select", self.reports.unless_failed(f("lt", start, stop)), stop, start)
        return self._restored(keys, w.count(start, stop, inits, iteration))

    def _repeat(self, op: ops.While) -> Values:
        w, keys = self.w, self._assigned(op)

        def iteration(args: Values) -> Values:
            laps, *carried = self._restored(keys, args)
            again, *carried = self.inline(op.body, carried)
            self.reports.poll(laps := w.map("add", laps, 1))
            return self._saved(keys, [self.reports.unless_failed(again), laps, *carried])

        inits = self._saved(keys, [w.constant(0), *map(w.get, op.inits)])
        runs = self.reports.unless_failed(w.get(op.condition))
        return self._restored(keys, w.repeat(runs, inits, iteration))[1:]


def _hands_on_a_tile(loop: ops.For) -> bool:
    """As in `a, b = b, F(a)`. tileiras 13.5 pipelines that wrongly if F transposes."""
    for value in loop.body.yields:
        source = value
        while isinstance(source.op, ops.MOVES):
            source = source.op.source
        if source.shape and source in loop.body.args:
            return True
    return False
