"""A kernel's builder. What is known at compile time is folded, and the rest becomes IR."""

# A kernel's tiles are always `Value`s, so its methods take less than those of `Builder`.
# mypy: disable-error-code=override

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from tilebasic.check import arrays, combiners, composites, constants, forms
from tilebasic.check.arguments import SM_COUNT, NeedsWiderOutput, Origin
from tilebasic.check.arrays import KernelArray, Strided
from tilebasic.check.emitter import Emitter, check_tile
from tilebasic.check.marking import KernelMarks
from tilebasic.check.precision import Precision
from tilebasic.errors import Assertion, CheckFailed, Span, TileBasicError
from tilebasic.ir import ops
from tilebasic.ir.builder import block_of
from tilebasic.ir.core import ArrayMemory, Block, Effect, Shape, Type, Value, View
from tilebasic.ir.facts import Facts
from tilebasic.layout.nested import Modes
from tilebasic.operations import stencils, subscripts
from tilebasic.operations.builder import Builder, Combine, Message, flatten
from tilebasic.operations.marks import Marks
from tilebasic.semantics.dtypes import BOOL, F32, F64, DType
from tilebasic.semantics.functions import COMBINERS
from tilebasic.semantics.promotion import Kind, WrongType, promote
from tilebasic.values.core import (
    Array,
    Data,
    Extent,
    Index,
    Known,
    Numeric,
    NumericT,
    Operand,
    Place,
    Range,
    Term,
    Weak,
    dtype_of,
    is_known,
    is_weak,
    kind_of,
    shape_of,
)


class NeedsSizes(Exception):
    """Sizes stand where a constant is needed, so lowering must start again with their values."""

    def __init__(self, sizes: frozenset[Origin]) -> None:
        self.sizes = sizes


class IrBuilder(Builder):
    is_for_gradient = False  # the kernel is about to be differentiated
    in_kernel = in_tile_kernel = True

    def __init__(self) -> None:
        self.ir = Emitter()
        self.precision = Precision()
        self.grid: Callable[[str, int | None], Numeric] | None = None
        self.sms: int | None = None  # once the kernel has asked
        self.guessed_types: set[object] = set()  # the memory of new OUT arrays that have no AS
        self.is_long: dict[ArrayMemory, bool] = {}  # as in `ArrayArgument`
        self.modest: set[Value] = set()  # counters, coordinates and small arguments
        self.failure: TileBasicError | None = None  # the first check that no block can pass
        self.powers = {}
        self.divisions: dict[ops.Check, Value] = {}  # of tiles, each with its quotient
        self._labels: dict[Value, str] = {}
        self._tf32: set[Value] = set()
        self._is_combining = False

    @property
    def span(self) -> Span | None:
        return self.ir.span

    @span.setter
    def span(self, span: Span | None) -> None:
        self.ir.span = span

    def value(self, x: Operand) -> Value:
        """A number or data, in the IR."""
        x = x if isinstance(x, Value) else self.typed(x)
        if isinstance(x, Value):
            return x
        dtype = dtype_of(x)
        value = self.ir.constant(float(x) if dtype.is_float else int(x), dtype)
        if self.is_unrounded(x):
            self.precision.origins[value] = float(x)
        return value

    def values(self, xs: Sequence[Numeric]) -> tuple[Value, ...]:
        return tuple(map(self.value, xs))

    # ------------------------------------------------------------ data

    def _map(self, function: str, operands: Sequence[Data]) -> Data:
        if all(map(is_known, operands)):
            return super()._map(function, operands)
        if function == "select" and is_known(operands[0]):
            return self.broadcast(operands[1 if operands[0] else 2], self.common_shape(operands))
        return self.ir.map(function, *self.values(operands))

    def cast(self, x: Data, dtype: DType) -> Data:
        return super().cast(x, dtype) if is_known(x) else self.ir.cast(x, dtype)

    def unrounded(self, x: Known | Value) -> Data:
        if is_known(x):
            return super().unrounded(x)
        value = self.ir.cast(x, F32)
        self.precision.origins[value] = x
        return value

    def rounded(self, x: Data) -> Data:
        if is_known(x):
            return super().rounded(x)
        return x if isinstance(x.op, ops.Access) else self.ir.value(ops.Cast(x, F32))

    def is_unrounded(self, x: object) -> bool:
        return self.precision.is_unrounded(x) if isinstance(x, Value) else super().is_unrounded(x)

    def bounds(self, x: Data) -> tuple[int, int]:
        if is_known(x):
            return super().bounds(x)
        low, high, _ = Facts().range(x)
        return low, high

    def as_ratio(self, x: Data) -> Sequence[Index] | None:
        return self.precision.as_ratio(x) if isinstance(x, Value) else None

    def note_comparison(self, x: Data) -> None:
        if isinstance(x, Value):
            self.precision.note_comparison(x)

    def bitcast(self, x: Data, dtype: DType) -> Data:
        return super().bitcast(x, dtype) if is_known(x) else self.ir.bitcast(x, dtype)

    def iota(self, length: int) -> Data:
        return self.ir.value(ops.Iota(length))

    def broadcast(self, x: Data, shape: Shape) -> Data:
        return x if shape_of(x) == shape else self.ir.broadcast(self.value(x), shape)

    def reshape(self, x: NumericT, shape: Shape) -> NumericT | Data:
        return x if shape_of(x) == shape else self.ir.reshape(self.value(x), shape)

    def permute(self, x: Value, order: Sequence[int]) -> Data:
        return self.ir.permute(x, order)

    def concatenate(self, parts: Sequence[Value], axis: int) -> Data:
        return composites.concatenate(self.ir, parts, axis)

    def of_scalars(self, scalars: Sequence[Data], shape: Shape) -> Data:
        """A tree of selects, whose depth grows only with the logarithm of their number."""

        def chosen(items: Sequence[Data], axis: int, first: int) -> Data:
            if len(items) == 1:
                return items[0]
            step = math.prod(shape[axis + 1 :])
            if len(items) == step:
                return chosen(items, axis + 1, 0)
            half = len(items) // step // 2
            sides = (
                chosen(items[: half * step], axis, first),
                chosen(items[half * step :], axis, first + half),
            )
            return self.map(
                "select", self.map("lt", self.positions(shape, axis), first + half), *sides
            )

        return self.broadcast(chosen(scalars, 0, 0), shape)

    def repeat(self, x: Value, count: int, axis: int) -> Data:
        return self.ir.repeat(x, count, axis)

    def reduce(self, combiner: str, x: Value, axes: tuple[int, ...]) -> Data:
        return self.ir.value(ops.Reduce((x,), axes, combiner))

    def scan(self, combiner: str, x: Value, axis: int) -> Data:
        return self.ir.value(ops.Scan((x,), axis, combiner))

    def fold(
        self, combine: Combine, xs: Sequence[Data], axis: int, running: bool
    ) -> Sequence[Data]:
        span, dtypes = self.span, [dtype_of(x) for x in xs]
        while True:
            block, risen = self._combiner(combine, dtypes)
            if risen == dtypes:
                break
            dtypes = risen
        self.span, args = span, self.values(list(map(self.cast, xs, dtypes)))
        messages = combiners.checks_as_operands(self.ir, block)
        args += tuple([self.ir.constant(True, BOOL, args[0].shape) for _ in messages])
        if any(op.effect is not Effect.NONE for op in block.walk()):
            raise TileBasicError(
                "a function given to REDUCE or SCAN must be pure",
                hint="it cannot contain PRINT, ASSERT, WHILE, or a loop that it leaves early",
            )
        how = _name_of(block) or block
        results = self.ir.emit(
            ops.Scan(args, axis, how) if running else ops.Reduce(args, (axis,), how)
        )
        for has_passed, message in zip(results[len(xs) :], messages, strict=True):
            for outside in (found for x in xs if (found := self.overhang(x)) is not None):
                lanes = self.ir.broadcast(self.value(outside), args[0].shape)
                excused = (
                    self.scan("or", lanes, axis) if running else self.reduce("or", lanes, (axis,))
                )
                has_passed = self.ir.map("or", has_passed, self.value(excused))
            self.check(has_passed, (message,))
        return results[: len(xs)]

    def _combiner(self, combine: Combine, dtypes: list[DType]) -> tuple[Block, list[DType]]:
        block = block_of(*[Type(dtype) for dtype in dtypes] * 2)
        outer, self._is_combining = self._is_combining, True
        try:
            with self.ir.inside(block):
                results = combine(block.args)
                pairs = zip(dtypes, results, strict=True)
                risen = [promote(Kind(old), kind_of(x), widen=False).dtype for old, x in pairs]
                block.yields = self.values(list(map(self.typed, results, risen)))
        finally:
            self._is_combining = outer
        return block, risen

    def first_extreme(self, combiner: str, x: Data, axis: int) -> Data:
        return composites.first_extreme(self.ir, combiner, self.value(x), axis)

    def sort(self, x: Value, axis: int, positions: bool) -> Data:
        is_wide = self.precision.has_f64 and self.is_unrounded(x)
        if not (positions or is_wide or self.is_for_gradient):  # it would sort the bits
            return composites.sort(self.ir, x, axis)
        order = composites.argsort(self.ir, self.value(self.cast(x, F64)) if is_wide else x, axis)
        return order if positions else composites.take_along(self.ir, x, axis, order)

    def mma(self, left: Value, right: Value, acc: Value, scales: Sequence[Value] = ()) -> Data:
        is_tf32 = self._is_tf32(left) and self._is_tf32(right)
        left, right, *scales = self.values(
            [self.broadcast(x, acc.shape[:-2] + x.shape[-2:]) for x in (left, right, *scales)]
        )
        if scales:
            return self.ir.value(ops.ScaledMma(left, right, acc, *scales))
        if left.dtype is not right.dtype:
            return composites.mma_of_mixed_signs(self.ir, left, right, acc)
        return self.ir.value(ops.Mma(left, right, acc, is_tf32))

    def has_long_sum(self, left: Data, right: Data) -> bool:
        """The axis that a product sums over is in both factors, so both must have a long one."""
        if not any(self.is_long.values()):
            return False
        found = [
            {self.is_long.get(array) for array in _sources(self.value(x))} for x in (left, right)
        ]
        known = [True in each for each in found if each - {None}]
        return bool(known) and all(known)

    def as_tf32(self, x: Data) -> Data:
        if not is_known(x):
            self._tf32.add(x)
        return x

    def _is_tf32(self, x: Value) -> bool:
        while isinstance(x.op, (*ops.MOVES, ops.Take)):
            x = x.op.source
        return x in self._tf32

    def check(self, condition: Numeric, message: Message, hint: str = "") -> None:
        # In a combiner, a division or a subscript is checked by `fold`, and an ASSERT is refused.
        first = message[0] if isinstance(message[0], str) else ""
        is_kept = isinstance(first, Assertion) or first in combiners.MESSAGES
        if (self._is_combining and not is_kept) or (is_known(condition) and condition):
            return
        pieces = tuple(
            x if isinstance(x, str | Value) else x.value if isinstance(x, Weak) else str(x)
            for x in message
        )
        if is_known(condition) and not self.ir.nesting and not self.failure:
            text = [x if isinstance(x, str) else x.name or "?" for x in pieces]
            self.failure = CheckFailed.by(text, self.span, hint)
        self.ir.emit(ops.Check(self.value(condition), pieces, hint))

    def check_division(self, is_sound: Data, quotient: Term | None, hint: str) -> None:
        super().check_division(is_sound, quotient, hint)
        shape = shape_of(is_sound)
        if (
            shape
            and isinstance(quotient, Value)
            and subscripts.broadcasts_to(shape, quotient.shape)
        ):
            check = self.ir.block.ops[-1]
            assert isinstance(check, ops.Check)
            self.divisions[check] = quotient

    @property
    def scope(self) -> object:
        return self.ir.block

    # ------------------------------------------------------------ memory

    def zeros(self, shape: Shape, dtype: DType, like: Term | None = None) -> Array | Data:
        return self.ir.constant(0, dtype, shape)

    def own(self, x: Term) -> Term:
        return self.load_all(x) if isinstance(x, Array) else x

    def load_all(self, array: Array) -> Data:
        better = _inside_kernel(array).load_all
        return better(array.pad) if better else super().load_all(array)

    def load(self, place: Place) -> Data:
        array, shape = _inside_kernel(place.array), subscripts.shape_of_place(self, place)
        check_tile(shape)
        padding = self.typed(0, array.dtype) if array.pad is None else array.pad
        if constants.is_constant(array):
            found = arrays.addresses(self, array, subscripts.lanes(self, place)[0], is_read=True)

            def take(table: Data, at: Value) -> Data:
                return self.ir.value(ops.Take(self.value(table), (at,)))

            return self.broadcast(constants.read(self, *found, padding, take), shape)
        pad = self.value(padding)
        if _is_box(place) and not (array.pad_mode and stencils.may_overhang(place)):
            view, origin, box, order = self._box(place, shape)
            loaded = self.ir.value(ops.Load(view, origin, box, pad, stepped=self._stepped(place)))
            in_memory = sorted(order)
            kept = self.ir.reshape(loaded, tuple(box[at] for at in in_memory))
            result = self.ir.permute(kept, [in_memory.index(at) for at in order])
        else:
            view, indices = self._lanes(array, *subscripts.lanes(self, place), is_read=True)
            result = self.ir.value(ops.Gather(view, indices, pad))
        self._labels[result] = f"{array.name}'s {'tile' if place.is_tile else 'part'}"
        return result

    def store(self, place: Place, x: Data) -> None:
        shape = subscripts.shape_of_place(self, place)
        if 0 in shape:
            return
        value = self.ir.broadcast(self.value(x), shape)
        if _is_box(place):
            view, origin, box, order = self._box(place, shape)
            value = self.ir.permute(value, [order.index(at) for at in sorted(order)])
            self.ir.emit(ops.Store(view, origin, self.ir.reshape(value, box)))
        else:
            view, indices = self._lanes(place.array, *subscripts.lanes(self, place))
            self.ir.emit(ops.Scatter(view, indices, value))

    def atomic(self, kind: str, array: Array, indices: Sequence[Data], *values: Data) -> Data:
        view, lanes = self._lanes(array, indices, shape_of(values[0]))
        return self.ir.value(ops.Atomic(view, kind, lanes, *self.values(values)))

    def _stepped(self, place: Place) -> ops.Stepped | None:
        steps = [part.step for part in place.ranges]
        if not all(type(step) is int and step > 0 for step in steps) or set(steps) == {1}:
            return None
        whole = [x._replace(step=1) if isinstance(x, Range) else x for x in place.subscripts]
        dense = replace(place, subscripts=tuple(whole))
        return self._box(dense, cast(Shape, tuple(steps)))[:3]

    def _box(self, place: Place, shape: Shape) -> tuple[View, tuple[Value, ...], Shape, Shape]:
        """The view, the box's origin and extents in it, and its axis for each of the place's."""
        part = arrays.select(self, place, own_edges=False)
        lengths = dict(zip(part.order, shape, strict=True))
        box = tuple(lengths.get(at, 1) for at in range(len(part.axes)))
        return self._view(part), self.values([axis.origin for axis in part.axes]), box, part.order

    def _lanes(
        self, array: Array, indices: Sequence[Index], shape: Shape, is_read: bool = False
    ) -> tuple[View, tuple[Value, ...]]:
        strided, found = arrays.addresses(self, _inside_kernel(array), indices, is_read)
        return self._view(strided), self.values(subscripts.spread(self, found, shape))

    def _view(self, array: Strided) -> View:
        extents, strides, _ = zip(*array.axes, strict=True)
        return View(array.memory, self.value(array.offset), *map(self.values, (extents, strides)))

    def contains(self, array: Array, indices: Sequence[Index]) -> Numeric:
        strided, found = arrays.addresses(self, _inside_kernel(array), indices)
        return self.all(*map(self.within, found, (axis.extent for axis in strided.axes)))

    def check_storable(self, array: Array, x: Operand) -> None:
        if constants.is_constant(array):
            raise TileBasicError(f"{array.name} is a CONST array, and cannot be written")
        if isinstance(array, KernelArray) and array.memory in self.guessed_types:
            given, held, name = dtype_of(x), array.dtype, array.memory.name
            loses_bits = (
                given.is_integer
                and not is_weak(x)
                and (not held.is_integer or held.bits < given.bits)
            )
            if loses_bits and self.has_integer_sum and given.bits == 64 and not held.is_float:
                raise NeedsWiderOutput(name.upper(), given)
            if loses_bits or (given.is_float and not held.is_float):
                wanted = dtype_of(self.typed(x))
                raise WrongType(
                    f"{name} has no AS, so it is {held}, but this stores {wanted} in it",
                    hint=f"declare its type: OUT {name}(…) AS {wanted}",
                )
        super().check_storable(array, x)

    def view(self, place: Place) -> Array | Data:
        _inside_kernel(place.array)
        return arrays.sliced(self, place)

    def permuted(self, array: Array, order: Sequence[int]) -> Array:
        return arrays.permuted(self, _inside_kernel(array), order)

    def reshaped(self, array: Array, shape: tuple[Extent, ...]) -> Operand:
        if not shape:
            return self.scalar(array, "an array that is reshaped to no axes")
        return arrays.reshaped(self, _inside_kernel(array), shape)

    def strides(self, array: Array) -> tuple[Extent, ...]:
        return arrays.strides(array)

    def restrided(self, array: Array, extents: Shape, strides: Sequence[int]) -> Array:
        return arrays.restrided(self, _inside_kernel(array), extents, strides)

    def nested(self, fine: Array, nesting: Modes) -> Array:
        return arrays.nested(
            self, _inside_kernel(fine), cast(Modes, self.constant(nesting, "a nested shape"))
        )

    def fine(self, array: Array) -> Array:
        assert isinstance(array, arrays.Mapped)
        return array.base

    def read_tile(self, x: Value, place: Place) -> Data:
        shape = subscripts.shape_of_place(self, place)
        keeps_order = all(part.step == 1 for part in place.ranges) and not place.is_gather
        if keeps_order and math.prod(shape) == x.size:
            return self.reshape(x, shape)
        indices = subscripts.spread(self, *subscripts.lanes(self, place))
        return self.ir.value(ops.Take(x, self.values(indices)))

    def write_tile(self, x: Value, place: Place, part: Data) -> Data:
        if place.is_gather:
            hint = "use WHERE, or scatter into an array"
            raise TileBasicError("a tile cannot be assigned through a tile of indices", hint=hint)
        chosen: list[Numeric] = []
        sources = []
        for axis, subscript in enumerate(place.subscripts):
            at = self.positions(x.shape, axis)
            if not isinstance(subscript, Range):
                chosen.append(self.index("eq", at, subscript))
                continue
            start, length, step = subscript
            distance = self.index("sub", at, start)
            sources.append(self.index("floordiv", distance, step))
            if subscript != Range(0, x.shape[axis]):
                chosen.append(self.within(sources[-1], length))
            if step != 1:
                chosen.append(self.index("eq", self.index("mod", distance, step), 0))
        if shape_of(part):
            whole = self.broadcast(part, subscripts.shape_of_place(self, place))
            indices = self.values(subscripts.spread(self, sources, x.shape))
            part = self.ir.value(ops.Take(self.value(whole), indices))
        # Not folded even if all is replaced, or an unrounded part would keep its bits.
        return self.ir.map("select", *self.values([self.all(*chosen), part, x]))

    # ------------------------------------------------------------ what only kernels know

    def sm_count(self) -> int:
        if self.sms is None:
            raise NeedsSizes(frozenset({SM_COUNT}))
        return self.sms

    def grid_value(self, name: str, axis: int | None) -> Numeric:
        if self.grid is None:
            raise TileBasicError(f"{name} has no value among a kernel's parameters")
        return self.grid(name, axis)

    def constant(self, x: Term, what: str) -> Term:
        items = [item.value if isinstance(item, Weak) else item for item in flatten([x])]
        pending = [item for item in items if isinstance(item, Array | Value)]
        if not pending or (isinstance(x, Value) and x.shape and _is_constant_tile(x)):
            return x
        found = [self.ir.forms.of(v) for v in pending if isinstance(v, Value) and not v.shape]
        sizes = self.ir.forms.sizes_in(*found) if len(found) == len(pending) else None
        if sizes:
            raise NeedsSizes(sizes)
        if sizes is not None and not isinstance(x, tuple):
            number = forms.number_of(found[0])
            if number is not None:
                return number
        raise TileBasicError(
            f"{what} must be known when the kernel is compiled",
            hint="build it from numbers, sizes and constants, or declare the parameter CONST",
        )

    def simplified(self, index: Extent) -> Extent:
        number = None if is_known(index) else forms.number_of(self.ir.forms.of(index))
        return index if number is None else number

    def size(self, extent: Extent) -> Numeric:
        return np.int64(extent) if is_known(extent) else extent

    def label(self, x: object) -> str:
        return x.name or self._labels.get(x, "") if isinstance(x, Value) else super().label(x)


class KernelBuilder(KernelMarks, IrBuilder):
    """It also skips absent lanes."""

    def _factor(self, x: Value) -> Data:
        full = super()._factor(x)
        return self.as_tf32(full) if self._is_tf32(x) else full

    def _stored_marks(self, place: Place) -> Marks | None:
        return None if constants.is_constant(place.array) else super()._stored_marks(place)


def _inside_kernel(array: Array) -> KernelArray:
    if not isinstance(array, KernelArray):
        raise TileBasicError(f"the elements of {array.name} cannot be read here")
    return array


def _is_box(place: Place) -> bool:
    return isinstance(place.array, Strided) and bool(place.ranges) and not place.is_gather


def _is_constant_tile(tile: Value) -> bool:
    """Whether it is made of numbers and ARANGE alone, as a literal is."""
    pending, seen = [tile], {tile}
    while pending:
        op = pending.pop().op
        if not isinstance(op, (ops.Constant, ops.Iota, ops.Take, *ops.LANE_WISE, *ops.MOVES)):
            return False
        pending += (new := set(op.operands) - seen)
        seen |= new
    return True


def _sources(value: Value) -> set[ArrayMemory]:
    """The arrays that a tile's lanes are computed from."""
    found: set[ArrayMemory] = set()
    pending, seen = [value], {value}
    while pending:
        if isinstance(op := pending.pop().op, ops.Access):
            found.add(op.view.array)
        elif op:
            flows = {*op.operands, *(x for block in op.blocks for x in block.yields)} - seen
            pending += (x for x in flows if x.shape)
            seen |= flows
    return found


def _name_of(block: Block) -> str | None:
    """The named combiner that a block amounts to."""
    op = block.yields[0].op
    if len(block.yields) == 1 and isinstance(op, ops.Map) and set(op.args) == set(block.args):
        return op.function if op.function in COMBINERS else None
    return None
