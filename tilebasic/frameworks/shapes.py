"""The types and shapes of a call's results, from those of its arguments. Nothing is launched.

A tracer's size may be a symbol, which stands for many sizes. So each extent of a result is found as
a formula, by the dry run that makes a launch plan. For `OUT Y(CDIV(N, 4))`, with N = 10 at hand:

    ("floordiv", ("add", Input(0), 3), 4)

That is right on the path that N = 10 takes. Most other paths differ only in their tiles, and a
guard for each would have the tracer compile again and again. So the formula is tried at a few other
sizes instead, and a size at which it fails is made a constant. Each real call checks it too.

A FUNCTION that computes on the host has no such dry run. It is run on made-up elements, with its
launches left out, and its formulas are guessed.
"""

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from tilebasic.autograd import Operation
from tilebasic.devices.base import Device
from tilebasic.devices.tape import FIRST_INPUT
from tilebasic.errors import TileBasicError
from tilebasic.frameworks import NotTraceable
from tilebasic.host.backward import calls
from tilebasic.host.interpreter import dry_run
from tilebasic.ir.core import Shape
from tilebasic.ir.symbols import NeedsValues, Symbol, peek
from tilebasic.operations.builder import flatten
from tilebasic.operations.symbolic import unwrapped
from tilebasic.runtime.arrays import element_type
from tilebasic.runtime.binding import bound
from tilebasic.runtime.direct import Flat, flattened, grouped, is_mark
from tilebasic.runtime.loans import from_python, keys_for
from tilebasic.runtime.purity import only_launches
from tilebasic.runtime.recorder import NotRecordable, Recorder
from tilebasic.runtime.stack import deep_stack
from tilebasic.runtime.strides import axis_order, dense_strides
from tilebasic.runtime.words import Description, Located
from tilebasic.semantics.dtypes import DType
from tilebasic.values.core import NONE, HostArray, Routine


@dataclass(frozen=True)
class Blank:
    """An argument with no elements. Its shape and strides may hold a tracer's symbols."""

    dtype: DType
    shape: tuple[Any, ...]
    strides: tuple[Any, ...]


@dataclass(frozen=True)
class Result:
    dtype: DType
    shape: tuple[Any, ...]
    order: tuple[int, ...]  # of its axes in memory, where it is dense


@dataclass(frozen=True)
class Input:
    place: int  # among the call's `_integers`


class Symbols(NamedTuple):
    """A tracer's integers. `int` makes one a constant."""

    kinds: tuple[type, ...] = ()
    example: Callable[[Any], int] = int
    least: Callable[[Any, Any], Any] = min
    greatest: Callable[[Any, Any], Any] = max


Formula = int | Input | tuple[str, "Formula", "Formula"]
_PLAIN = Symbols()
_ARITHMETIC = ("add", "sub", "mul", "floordiv", "mod")


def predict(
    operation: Operation, routine: Routine, device: Device, given: Flat, symbols: Symbols = _PLAIN
) -> Flat:
    """The result, flattened, with a `Result` for each array. `given` has `Blank`s for its own."""
    inputs = [x for x, _ in _integers(given, symbols)]
    example = _with_integers(given, symbols, map(symbols.example, inputs))
    sizes = enumerate(_integers(given, symbols))
    varying = tuple(at for at, (x, is_stride) in sizes if not (is_stride or type(x) is int))
    found, fixed = _predict(operation, routine, device, varying, *example)
    for at in fixed:
        inputs[at] = int(inputs[at])
    return _evaluated(found, inputs, symbols)


@lru_cache(maxsize=512, typed=True)
def _predict(
    operation: Operation, routine: Routine, device: Device, varying: tuple[int, ...], *given: Any
) -> tuple[Flat, list[int]]:
    """Formulas, and the inputs that must keep their values."""
    run: Callable[[Flat], Flat] = partial(_run_dry, routine, device)
    factors: Sequence[int] = (2, 16, 256)
    try:
        found = _run_dry(routine, device, given, on_symbols=bool(varying))
    except NotRecordable:
        run = partial(_run_on_host, operation, routine)
        found, factors = run(given), ()  # large arrays would be slow to make up
    inputs, fixed = [x for x, _ in _integers(given)], []
    found = tuple(_guessed(x, inputs, varying) if isinstance(x, Result) else x for x in found)
    for size in dict.fromkeys(inputs[at] for at in varying):
        places = [at for at in varying if inputs[at] == size]  # which may have to stay equal
        verdicts = []
        for other in {2, size + 1, size + 2, *(size * factor for factor in factors)} - {size}:
            resized = (other if at in places else x for at, x in enumerate(inputs))
            trial = tuple(map(_made_dense, _with_integers(given, _PLAIN, resized), given))
            with suppress(TileBasicError, NotRecordable):
                expected = _evaluated(found, [x for x, _ in _integers(trial)], _PLAIN)
                verdicts.append(_outline(run(trial)) == _outline(expected))
        if not (verdicts and all(verdicts)):
            fixed += places
    return found, fixed


def _guessed(result: Result, inputs: Sequence[int], varying: Sequence[int]) -> Result:
    """An extent with no formula is taken to be an input that it equals, if there is one."""
    shape, unused = [], list(varying)
    for n in result.shape:
        equal = [at for at in (*unused, *varying) if inputs[at] == n]
        unused = [at for at in unused if at not in equal[:1]]
        shape.append(Input(equal[0]) if equal else n)
    return replace(result, shape=tuple(shape))


def _integers(given: Flat, symbols: Symbols = _PLAIN) -> Iterator[tuple[Any, bool]]:
    """Each with whether it is a stride."""
    for value in given:
        if isinstance(value, Blank | HostArray):
            yield from ((n, False) for n in value.shape)
            yield from ((step, True) for step in value.strides)
        elif type(value) is int or isinstance(value, symbols.kinds):
            yield value, False


def _with_integers(given: Flat, symbols: Symbols, integers: Iterator[int]) -> Flat:
    def changed(value: Any) -> Any:
        if isinstance(value, Blank):
            shape, strides = (tuple(next(integers) for _ in value.shape) for _ in range(2))
            return Blank(value.dtype, shape, strides)
        return next(integers) if type(value) is int or isinstance(value, symbols.kinds) else value

    return tuple(map(changed, given))


def _made_dense(value: Any, model: Any) -> Any:
    if not isinstance(value, Blank):
        return value
    order = axis_order(model.shape, model.strides)
    return replace(value, strides=dense_strides(value.shape, order))


def _outline(results: Flat) -> list[object]:
    return [(x.dtype, x.shape) if isinstance(x, Result) else x for x in results]


def _evaluated(results: Flat, inputs: Sequence[Any], symbols: Symbols) -> Flat:
    def value(formula: Formula) -> Any:
        if not isinstance(formula, tuple):
            return inputs[formula.place] if isinstance(formula, Input) else formula
        name, a, b = formula
        function = {"min": symbols.least, "max": symbols.greatest}.get(name)
        return (function or getattr(operator, name))(value(a), value(b))

    return tuple(
        replace(x, shape=tuple(map(value, x.shape))) if isinstance(x, Result) else x
        for x in results
    )


def _described(result: Any, formulas: Callable[[Shape], Iterable[Formula]]) -> Flat:
    def describe(value: Any) -> Any:
        if is_mark(value) or value is None or value is NONE:
            return value if is_mark(value) else None
        # In a dry run, an array with no axes stands for a scalar.
        if not (isinstance(value, np.ndarray) or (isinstance(value, HostArray) and value.shape)):
            hint = "return an array of one element, or call it outside the traced code"
            raise NotTraceable("it returns something other than arrays", hint)
        dtype = value.dtype if isinstance(value, HostArray) else element_type(value)
        order = axis_order(tuple(map(peek, value.shape)), tuple(map(peek, value.strides)))
        return Result(dtype, tuple(formulas(value.shape)), tuple(order))

    return tuple(map(describe, flattened([result])))


# ---------------------------------------------------------------- a call that only launches


class _ShapeRecorder(Recorder):
    """It compiles nothing."""

    def launch(
        self, routine: Routine, args: Sequence[Any], keywords: Mapping[str, Any], over: Shape
    ) -> tuple[HostArray, ...]:
        outputs = bound(routine, args, keywords, over, self.device).outputs.values()
        return tuple(self.new_array(x.dtype, x.shape, x.strides, True) for x in outputs)

    def copy(self, target: HostArray, source: HostArray) -> None:
        pass

    def formulas(self, shape: Shape) -> Iterator[Formula]:
        inputs = _integers(tuple(map(unwrapped, flatten(self.values))), Symbols((Symbol,)))
        symbols = [x for x, _ in inputs if not (isinstance(x, Symbol) and x.dtype.is_float)]
        known: dict[int, Formula] = {operand: n for n, operand in self._tape.constants.items()}
        known |= {x.register: Input(at) for at, x in enumerate(symbols) if isinstance(x, Symbol)}
        for name, register, operands in self._tape.checks:
            is_known = len(operands) == 2 and all(x in known for x in operands)
            if is_known and (formula := _formula(name, *(known[x] for x in operands))):
                known[register] = formula
        for n in shape:
            yield known.get(n.register, peek(n)) if isinstance(n, Symbol) else n


def _formula(name: str, a: Formula, b: Formula) -> Formula | None:
    """Of one of a tape's instructions, if a tracer has the same."""
    if name in (*_ARITHMETIC, "min", "max"):
        return name, a, b
    if name == "shr" and isinstance(b, int):
        return "floordiv", a, 1 << b
    if name == "and" and isinstance(b, int) and b >= 0 == b & b + 1:
        return "mod", a, b + 1
    return None


def _run_dry(routine: Routine, device: Device, given: Flat, on_symbols: bool = False) -> Flat:
    def locate(value: Any) -> Located | None:
        if not isinstance(value, Blank):
            return None
        return next(addresses), value.dtype, value.shape, value.strides, False, None

    rest = iter([x if is_mark(x) or isinstance(x, Blank) else from_python(x) for x in given])
    values, keys = _as_tuples(grouped(rest)), keys_for(routine.node, list(rest))
    passed = (x for x in flatten(values) if isinstance(x, Routine))
    has_scalars = any(isinstance(x, Blank) and not x.shape for x in given)
    if has_scalars or not only_launches(routine, *passed):
        raise NotRecordable
    addresses = iter(range(1 << 52, 1 << 62, 1 << 52))
    described = Description(values, locate, from_lists=True)
    every = frozenset(range(FIRST_INPUT, FIRST_INPUT + len(described.words)))
    fixed, count = frozenset[int]() if on_symbols else every, len(values) - len(keys)
    while True:
        recorder = _ShapeRecorder(described, device, fixed, is_function=True)
        named = dict(zip(keys, recorder.values[count:], strict=True))
        try:
            with deep_stack():
                result = dry_run(recorder, routine, recorder.values[:count], named, ())
            return _described(result, recorder.formulas)
        except Exception as trouble:  # as in `record`
            if fixed == every or isinstance(trouble, NotRecordable):
                raise
            needed = trouble.registers if isinstance(trouble, NeedsValues) else fixed
            fixed = every if needed <= fixed else fixed | needed


def _as_tuples(value: Any) -> Any:
    return tuple(map(_as_tuples, value)) if isinstance(value, list | tuple) else value


# ---------------------------------------------------------------- a call that computes on the host


def _run_on_host(operation: Operation, routine: Routine, given: Flat) -> Flat:
    call, found, reason = operation.caller_of(routine.kept(calls.results_like)), [], ""
    for number, integer in ((0.5, 1), (0, 0), (-2, 2)):
        made_up = (_filled(x, number, integer) if isinstance(x, Blank) else x for x in given)
        try:
            result = call(tuple(made_up))
        except TileBasicError as error:  # perhaps only an ASSERT on these elements
            reason = error.message
        else:
            found.append(_described(result, tuple))
    if not found:
        raise NotTraceable(f"it fails without the real elements: {reason}")
    if any(_outline(other) != _outline(found[0]) for other in found):
        raise NotTraceable("the shapes of its results depend on its arrays' elements")
    return found[0]


def _filled(blank: Blank, number: float, integer: int) -> np.ndarray[Any, Any]:
    order = axis_order(blank.shape, blank.strides)
    value = np.array(number if blank.dtype.is_float else integer).astype(blank.dtype.numpy)
    return np.full([blank.shape[at] for at in order], value).transpose(np.argsort(order))
