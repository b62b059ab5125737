"""Picks the number of warps and each `Mma`'s unit, and routes operands through shared memory.

An operand that is a plain tile of an array becomes a `Fetch`, straight to shared memory. A computed
one stays in registers if the unit can take it from there, and otherwise gets a `ToShared`.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from tilebasic.devices.gpu import layouts, units
from tilebasic.devices.gpu.addressing import unaligned_stencils
from tilebasic.devices.gpu.layouts import RegisterLayout, SharedLayout
from tilebasic.devices.gpu.ops import Fetch, Multiply, ToShared, Window, transposing
from tilebasic.devices.gpu.passes.dependences import Read
from tilebasic.devices.gpu.passes.operands import Operands, why_not_tensor_cores
from tilebasic.devices.gpu.patches import patch_size
from tilebasic.devices.gpu.scheduled import ScheduledKernel, ScheduledRewriter
from tilebasic.devices.gpu.units import Unit
from tilebasic.ir import ops
from tilebasic.ir.core import Op, Value
from tilebasic.ir.deadcode import remove_dead_code
from tilebasic.ir.facts import Facts
from tilebasic.semantics.dtypes import F8_LARGEST, F16, F32

_MAX_WARPS = 32
_MOST_PER_THREAD = 256  # elements of a tile, whatever the hint; more are slow even to compile


def count_warps(kernel: ScheduledKernel) -> ScheduledKernel:
    return replace(kernel, warps=_warps(kernel))


def _warps(kernel: ScheduledKernel) -> int:
    largest = max((value.size for op in kernel.walk() for value in op.results), default=1)
    if kernel.hints.warps:
        fewest = largest // (32 * _MOST_PER_THREAD)
        return 1 << layouts.log2(min(max(kernel.hints.warps, fewest), _MAX_WARPS))
    products = [op for op in kernel.walk() if isinstance(op, ops.Mma)]
    if not products:
        per_thread = 8 if largest <= 1024 else 16 if largest <= 4096 else 32
        if any(isinstance(op, Window) for op in kernel.walk()):
            per_thread = patch_size(kernel, largest)
        is_wide = any(array.dtype.size == 8 for array in kernel.arrays if array.dtype.is_float)
        if is_wide and largest > 1024 and largest in unaligned_stencils(kernel, Facts(kernel)):
            per_thread = 4  # all its loads are in flight at once, in two registers each
        return min(max(largest // (32 * per_thread), 1), _MAX_WARPS)
    widest, operands = max(products, key=lambda op: op.acc.size), Operands(kernel)
    if kernel.target.has_wgmma and not (
        why_not_tensor_cores(widest) or operands.why_not_wgmma(widest)
    ):
        rows, _ = operands.rows_and_columns(widest)
        return 8 if rows >= 128 or widest.acc.size >= 64 * 256 else 4
    return 8 if widest.acc.size >= 128 * 128 else min(max(largest // 256, 1), 4)


def _choose_unit(mma: ops.Mma, operands: Operands) -> tuple[Unit, str]:
    """The best unit that can do it, and why there is none better."""
    if reason := why_not_tensor_cores(mma):
        return Unit.FMA, reason
    if not operands.kernel.target.has_wgmma:
        return Unit.MMA, ""
    reason = operands.why_not_wgmma(mma)
    if operands.kernel.warps not in units.WGMMA_WARPS:
        reason = reason or "wgmma needs 4 to 16 warps"
    return Unit.MMA if reason else Unit.WGMMA, reason


def widen_f8(kernel: ScheduledKernel) -> ScheduledKernel:
    """Keeps the sums of F8 products in F32, of which `wgmma` keeps only some 14 bits."""
    has_f8 = any(isinstance(op, ops.Mma) and op.a.dtype in F8_LARGEST for op in kernel.walk())
    return _Widening(kernel).run() if has_f8 else kernel


class _Widening(ScheduledRewriter):
    def __init__(self, kernel: ScheduledKernel) -> None:
        super().__init__(kernel)
        self.operands = Operands(kernel)

    def rewrite(self, op: Op) -> Sequence[Value]:
        if not isinstance(op, ops.Mma) or op.a.dtype not in F8_LARGEST:
            return self.copy(op)
        b, (left, right, acc) = self.b, map(self.new, op.operands)
        if _choose_unit(op, self.operands)[0] is not Unit.WGMMA:
            self.kernel.note(op, "the F8 operands are widened to F16, which is exact")
            return b.emit(ops.Mma(b.cast(left, F16), b.cast(right, F16), acc))
        if ops.constant_of(acc) == 0:
            return self.copy(op)
        product = b.value(ops.Mma(left, right, b.constant(0, F32, acc.shape)))
        return (b.map("add", acc, product),)


def place_multiplies(kernel: ScheduledKernel) -> ScheduledKernel:
    if any(isinstance(op, ops.Mma) for op in kernel.walk()):
        kernel = _Placing(kernel).run()
        remove_dead_code(kernel)
    return kernel


class _SharedForm(NamedTuple):
    """How a tile is put in shared memory."""

    layout: SharedLayout
    is_fetched: bool
    rounds: bool


class _Route(NamedTuple):
    tile: Value  # the operand, or the load that it only rearranges
    layout: RegisterLayout | SharedLayout  # of the operand, as the unit takes it
    stored: _SharedForm | None = None


class _Placing(ScheduledRewriter):
    def __init__(self, kernel: ScheduledKernel) -> None:
        super().__init__(kernel)
        self.operands = operands = Operands(kernel)
        self.is_flipped, kernel.has_detours = operands.are_flipped, operands.has_detours()
        self.whole_rows = any(not operands.sources[op.a].is_plain for op in operands.products)
        # Each value that is wanted in shared memory, and its address there in each form.
        self.addresses: dict[Value, dict[_SharedForm, Value | None]] = defaultdict(dict)
        self.placed = {op: self._place(op) for op in operands.products}

    def _place(self, mma: ops.Mma) -> tuple[Unit, RegisterLayout, _Route, _Route]:
        unit, reason = _choose_unit(mma, self.operands)
        how = ", with the operands' places swapped to keep the right one in registers"
        text = f"MMA runs on {unit}{how * self.is_flipped}"
        self.kernel.note(mma, text + (f", since {reason}" if reason else ""))
        shape = (*mma.acc.shape[:-2], *self.operands.rows_and_columns(mma))
        how_held = self.kernel.warps, self.whole_rows, self.operands.sources[mma.b].is_transposed
        acc = units.accumulator_layout(unit, mma.a.dtype, shape, *how_held)
        routes = []
        for operand, k in zip(
            (mma.b, mma.a) if self.is_flipped else (mma.a, mma.b), (-1, -2), strict=True
        ):
            taken = self._as_taken(operand)
            held = units.operand_layout(unit, operand.dtype, acc, shape, taken, k)
            if self._stays_in_registers(mma, unit, operand, held, k == -1):
                routes.append(_Route(operand, held))
            else:
                routes.append(self._through_shared(unit, operand, k == -1))
        return unit, acc, routes[0], routes[1]

    def _as_taken(self, operand: Value) -> tuple[int, ...]:
        shape = operand.shape
        return tuple(shape[axis] for axis in transposing(shape)) if self.is_flipped else shape

    def _is_fetched(self, unit: Unit, operand: Value, is_left: bool) -> bool:
        if unit is Unit.WGMMA:
            return self.operands.is_direct(operand, is_left != self.is_flipped)
        return self.operands.sources[operand].is_plain

    def _stays_in_registers(
        self, mma: ops.Mma, unit: Unit, operand: Value, layout: RegisterLayout, is_left: bool
    ) -> bool:
        if unit is Unit.FMA or self._is_fetched(unit, operand, is_left):
            return False
        # `ptxas` 13.0 overwrites an operand's registers that the next iteration needs again.
        if unit is Unit.WGMMA and not self.operands.is_made_anew(mma, operand):
            return False
        is_decoded = self.operands.is_decoded(mma, operand)
        if not is_left:  # only if no two warps would do the same work
            return unit is Unit.MMA and is_decoded and not layout.copies
        # The transpose of a product must cross warps, and can be read where it lands.
        source = self.operands.sources[operand]
        is_product = not (is_decoded or isinstance(source.tile.op, Read))
        return not (is_product and source.is_transposed and operand.dtype.size == 2)

    def _through_shared(self, unit: Unit, operand: Value, is_left: bool) -> _Route:
        source, size = self.operands.sources[operand], operand.dtype.size
        is_fetched = self._is_fetched(unit, operand, is_left)
        runs_down = source.is_transposed
        if not is_fetched and size != 2 and unit is not Unit.FMA:
            runs_down = is_left == self.is_flipped  # along the summed axis
        layout = layouts.swizzled(operand.shape, *((-2, -1) if runs_down else (-1, -2)), size)
        tile = source.tile if is_fetched else operand
        stored = _SharedForm(layout, False, False)
        if is_fetched:
            stored = _SharedForm(layout.through(source.to_operand), True, source.rounds)
        self.addresses[tile][stored] = None
        if self.is_flipped:
            layout = layout.through(layouts.unpermuting(operand.shape, transposing(operand.shape)))
        return _Route(tile, layout, stored)

    def rewrite(self, op: Op) -> Sequence[Value]:
        if isinstance(op, Read):  # before the load, which may then read what was fetched
            for stored in self.addresses.get(op.result, ()):
                if stored.is_fetched:
                    fetch = Fetch.of(op.with_operands(self.new), stored.layout, stored.rounds)
                    self.addresses[op.result][stored] = self.b.value(fetch)
        results = self._multiply(op) if isinstance(op, ops.Mma) else self.copy(op)
        # A tile goes to shared memory where it is made, which may be outside the loop that uses it.
        for old, new in zip(op.results, results, strict=True):
            for stored in self.addresses.get(old, ()):
                if not stored.is_fetched:
                    self.addresses[old][stored] = self.b.value(ToShared(new, stored.layout))
        return results

    def _multiply(self, mma: ops.Mma) -> Sequence[Value]:
        unit, layout, left, right = self.placed[mma]
        operands = self._operand(left), self._operand(right), self.new(mma.acc)
        layouts = left.layout, right.layout, layout
        how = unit, mma.a.dtype, mma.a.shape[-1]
        return self.b.emit(Multiply(*operands, *how, *layouts, self.is_flipped, used=mma.used))

    def _operand(self, route: _Route) -> Value:
        tile = self.new(route.tile)
        if route.stored:
            address = self.addresses[route.tile][route.stored]
            return address or self.b.value(ToShared(tile, route.stored.layout))
        return self.b.permute(tile, transposing(tile.shape)) if self.is_flipped else tile
