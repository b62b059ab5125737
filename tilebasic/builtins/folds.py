"""Reductions, scans and sorting."""

import math
from collections.abc import Sequence
from functools import reduce

from tilebasic.builtins.declaration import builtin
from tilebasic.errors import TileBasicError
from tilebasic.evaluator.builtin import Builtin
from tilebasic.operations import operators
from tilebasic.operations.builder import Builder, flatten
from tilebasic.operations.sums import integer_mean, summable
from tilebasic.semantics.formatting import plural
from tilebasic.values.core import (
    Data,
    Numeric,
    Routine,
    Term,
    describe,
    dtype_of,
    is_weak,
    shape_of,
)

_GRID = "x = RESHAPE(ARANGE(6), 2, 3)\n"


def _widened(b: Builder, x: Term) -> Data:
    x = b.typed(x)
    return b.cast(x, dtype_of(x).widened)


def axes_of(b: Builder, x: Data, along: Term | None) -> tuple[int, ...]:
    if along is None:
        return tuple(range(len(shape_of(x))))
    return tuple(sorted({b.axis(axis, x) for axis in flatten([along])}))


def reduced(b: Builder, combiner: str, x: Data, along: Term | None) -> Data:
    axes = axes_of(b, x, along)
    if combiner in ("min", "max"):
        refuse_empty(combiner.upper(), x, axes)
    result = b.reduce(combiner, x, axes) if axes else x
    return b.reshape(result, ()) if along is None else result


def refuse_empty(name: str, x: Data, axes: Sequence[int]) -> None:
    if any(shape_of(x)[axis] == 0 for axis in axes):
        raise TileBasicError(f"{name} of no elements has no value")


@builtin(
    "Reduce",
    "SUM(x [ALONG axis])",
    "The sum, in 64 bits for integers. Like every reduction, it skips absent lanes, and gives a "
    "scalar or, with ALONG, keeps that axis at size 1.",
    _GRID + "PRINT SUM(x)\nPRINT SUM(x ALONG 1)",
    "15\n 3\n12",
)
def total(b: Builder, x: Term, *, along: Term | None = None) -> Numeric:
    return reduced(b, "add", summable(b, x), along)


@builtin(
    "Reduce",
    "PROD(x [ALONG axis])",
    "The product of the elements, in 64 bits for integers.",
    "PRINT PROD(ARANGE(5) + 1)",
    "120",
)
def product(b: Builder, x: Term, *, along: Term | None = None) -> Numeric:
    return reduced(b, "mul", summable(b, x), along)


def _extreme(combiner: str, word: str, output: str) -> None:
    name = combiner.upper()

    def build(b: Builder, x: Term, *others: Term, along: Term | None = None) -> Term:
        def of_two(x: Term, y: Term) -> Term:
            pair = (x, y) if is_weak(x) or is_weak(y) else b.either_present(x, y)
            return operators.keeping_type(b, combiner, *pair)

        if others and along is not None:
            raise TileBasicError(f"{name} takes several values or ALONG, not both")
        if others:
            # A neutral lane beside an absent one is absent, and data would then replace both.
            values = [x, *others]
            if len(values) > 2:
                values = sorted(map(b.data, values), key=b.is_all_present)
            return reduce(of_two, values)
        x = b.typed(x)
        return b.cast(reduced(b, combiner, _widened(b, x), along), dtype_of(x))

    builtin(
        "Reduce",
        f"{name}(x [ALONG axis]), {name}(a, b)",
        f"The {word} element of x or, given several values, the element-wise {word}. "
        "NaN propagates.",
        f"x = ARANGE(4)\nPRINT {name}(x)\nPRINT {name}(x, 2)",
        output,
    )(build)


_extreme("min", "least", "0\n0  1  2  2")
_extreme("max", "greatest", "3\n2  2  2  3")


@builtin(
    "Reduce",
    "MEAN(x [ALONG axis])",
    "The arithmetic mean. Absent lanes are not counted.",
    _GRID + "PRINT MEAN(x ALONG 0)",
    "1.5  2.5  3.5",
)
def mean(b: Builder, x: Term, *, along: Term | None = None) -> Numeric:
    x = b.typed(x)
    count = b.count_present(x, axes_of(b, x, along))
    count = b.reshape(count, ()) if along is None else count
    if not dtype_of(x).is_float:
        return integer_mean(b, x, count, lambda part: reduced(b, "add", part, along))
    x = _widened(b, x)
    return b.map("div", reduced(b, "add", x, along), b.typed(count, dtype_of(x)))


@builtin(
    "Reduce",
    "ANY(x [ALONG axis])",
    "Whether any element is true.",
    "PRINT ANY(ARANGE(4) > 2)",
    "TRUE",
)
def any_true(b: Builder, x: Term, *, along: Term | None = None) -> Numeric:
    return b.weakened(reduced(b, "or", b.typed(b.truth(x)), along), False)


@builtin(
    "Reduce",
    "ALL(x [ALONG axis])",
    "Whether every element is true.",
    "PRINT ALL(ARANGE(4) > 2)",
    "FALSE",
)
def all_true(b: Builder, x: Term, *, along: Term | None = None) -> Numeric:
    return b.weakened(reduced(b, "and", b.typed(b.truth(x)), along), False)


def flat(b: Builder, x: Data) -> Data:
    return b.reshape(x, (math.prod(shape_of(x)),))


def _position(combiner: str, word: str, output: str) -> None:
    name = f"ARG{combiner.upper()}"

    def build(b: Builder, x: Term, *, along: Term | None = None) -> Numeric:
        x = _widened(b, x)
        x, axis = (flat(b, x), 0) if along is None else (x, b.axis(along, x))
        refuse_empty(name, x, [axis])
        found = b.first_extreme(combiner, x, axis)
        return b.reshape(found, ()) if along is None else found

    builtin(
        "Reduce",
        f"{name}(x [ALONG axis])",
        f"The index of the first {word} element, or of the first NaN if there is one. "
        "With no axis, it is an index into x flattened in row-major order.",
        f"PRINT {name}(ABS(ARANGE(5) - 2))",
        output,
    )(build)


_position("min", "least", "2")
_position("max", "greatest", "0")


def _fold(
    b: Builder, name: str, function: Term, values: Sequence[Term], along: Term | None
) -> Term:
    if not isinstance(function, Routine | Builtin):
        hint = f"give its name alone: {name}(MAX, x)"
        raise TileBasicError(f"{name} needs a function first, not {describe(function)}", hint=hint)
    xs = [b.typed(x) for x in values]
    shape = b.common_shape(xs, values)
    xs = [b.broadcast(x, shape) for x in xs]
    to_scalar = along is None and name == "REDUCE"
    xs = [flat(b, x) for x in xs] if to_scalar else xs
    axis = b.axis(-1 if along is None else along, xs[0])
    if name == "REDUCE":
        refuse_empty(name, xs[0], [axis])

    def combine(operands: Sequence[Data]) -> list[Numeric]:
        result = b.call(function, operands)
        results = result if isinstance(result, tuple) else (result,)
        if len(results) != len(xs):
            wanted = plural(len(xs), "value")
            raise TileBasicError(f"{function.name} must return {wanted} here, not {len(results)}")
        numbers = list(map(b.data, results))
        if any(shape_of(x) not in ((), shape_of(operands[0])) for x in numbers):
            raise TileBasicError(f"{function.name} must return scalars when {name} calls it")
        return numbers

    folded = b.fold(combine, xs, axis, running=name == "SCAN")
    folded = [b.reshape(x, ()) for x in folded] if to_scalar else folded
    return folded[0] if len(folded) == 1 else tuple(folded)


@builtin(
    "Reduce",
    "REDUCE(F, x… [ALONG axis])",
    "Reduces with your own associative FUNCTION F(a, b). Given n tiles, it reduces them "
    "together: F takes the n values of the earlier element, then the n of the later one, and "
    "returns n values.",
    "FUNCTION Either(a, b)\n  RETURN a OR b\nEND FUNCTION\nPRINT REDUCE(Either, 1 SHL ARANGE(4))",
    "15",
)
def reduce_with(b: Builder, f: Term, x: Term, *others: Term, along: Term | None = None) -> Term:
    return _fold(b, "REDUCE", f, (x, *others), along)


@builtin(
    "Scan",
    "CUMSUM(x [ALONG axis])",
    "The cumulative (inclusive prefix) sum. Like every scan, it works along the last axis by "
    "default.",
    "PRINT CUMSUM(ARANGE(4))",
    "0  1  3  6",
)
def cumsum(b: Builder, x: Term, *, along: Term = -1) -> Numeric:
    return b.scan("add", summable(b, x), b.axis(along, x))


@builtin(
    "Scan",
    "CUMPROD(x [ALONG axis])",
    "The cumulative product.",
    "PRINT CUMPROD(FULL(2, 3))",
    "2  4  8",
)
def cumprod(b: Builder, x: Term, *, along: Term = -1) -> Numeric:
    return b.scan("mul", summable(b, x), b.axis(along, x))


@builtin(
    "Scan",
    "SORT(x [ALONG axis])",
    "Sorts in ascending order, with NaN last.",
    "PRINT SORT(ABS(ARANGE(4) - 2))",
    "0  1  1  2",
)
def sort(b: Builder, x: Term, *, along: Term = -1) -> Numeric:
    return b.sort(b.typed(x), b.axis(along, x), positions=False)


@builtin(
    "Scan",
    "ARGSORT(x [ALONG axis])",
    "The indices that would sort x. The sort is stable: equal elements keep their order.",
    "PRINT ARGSORT(ABS(ARANGE(4) - 2))",
    "2  1  3  0",
)
def argsort(b: Builder, x: Term, *, along: Term = -1) -> Numeric:
    return b.sort(b.typed(x), b.axis(along, x), positions=True)


@builtin(
    "Scan",
    "SCAN(F, x… [ALONG axis])",
    "An inclusive scan with your own associative FUNCTION. F is as for REDUCE.",
    "PRINT SCAN(MAX, ARANGE(6) MOD 3)",
    "0  1  2  2  2  2",
)
def scan_with(b: Builder, f: Term, x: Term, *others: Term, along: Term | None = None) -> Term:
    return _fold(b, "SCAN", f, (x, *others), along)
