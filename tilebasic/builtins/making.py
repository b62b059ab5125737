"""Constants, and new tiles and arrays."""

import math

from tilebasic.builtins.declaration import builtin
from tilebasic.errors import TileBasicError
from tilebasic.ir.core import Value
from tilebasic.operations import operators, subscripts
from tilebasic.operations.builder import Builder, element_type
from tilebasic.semantics.dtypes import F32, F64
from tilebasic.values.core import NONE, Array, Data, Numeric, Term, dtype_of


def _constant(name: str, value: Term, help: str, example: str, output: str) -> None:
    builtin("Constants", name, help, example, output, bare=True)(lambda b: value)


_constant(
    "PI", math.pi, "A circle's circumference over its diameter.", "PRINT PI", "3.14159265358979"
)
_constant("INF", math.inf, "Infinity.", 'PRINT MAX(-INF, 2); " "; 1 / 0 = INF', "2 TRUE")
_constant("NAN", math.nan, "Not a number. It equals nothing.", "PRINT NAN = NAN", "FALSE")
_constant("TRUE", True, "The BOOL that counts as 1.", "PRINT TRUE + TRUE", "2")
_constant("FALSE", False, "The BOOL that counts as 0.", "PRINT NOT FALSE", "TRUE")
_constant(
    "NONE",
    NONE,
    "The value of an optional argument that was not given. GIVEN tests for it.",
    "PRINT GIVEN(NONE)",
    "FALSE",
)


@builtin(
    "Make",
    "ZEROS([type, ]shape…)",
    "Zeros, in F32 by default.",
    "PRINT ZEROS(2, 3)\nPRINT TYPEOF(ZEROS(F64, 3))",
    "0  0  0\n0  0  0\nF64",
)
def zeros(b: Builder, *shape: Term, type: Term = F32) -> Array | Data:
    extents, dtype = b.extents(shape), element_type(type)
    return b.zeros(extents, dtype) if extents else b.convert(0, dtype)


@builtin("Make", "ONES([type, ]shape…)", "Ones, in F32 by default.", "PRINT ONES(3)", "1  1  1")
def ones(b: Builder, *shape: Term, type: Term = F32) -> Data:
    return _filled(b, b.convert(1, element_type(type)), shape)


@builtin(
    "Make",
    "FULL([type, ]value, shape…)",
    "An array or tile filled with one value, in that value's type by default.",
    'PRINT FULL(7, 3); " "; TYPEOF(FULL(F16(7), 3))',
    "7  7  7 F16",
)
def full(b: Builder, value: Term, *shape: Term, type: Term | None = None) -> Data:
    number = b.scalar(value, "FULL's value")
    if type is not None and isinstance(number, int) and element_type(type).is_integer:
        number = b.typed(number, element_type(type))  # an error if it does not fit
    return _filled(b, _in_type(b, number, type), shape)


def _in_type(b: Builder, x: Numeric, type: Term | None) -> Data:
    return b.typed(x) if type is None else b.convert(x, element_type(type))


def _filled(b: Builder, number: Data, shape: tuple[Term, ...]) -> Data:
    """On the host each element has its own memory, or a kernel would be given strides of 0."""
    repeated = b.broadcast(number, b.extents(shape))
    return repeated if isinstance(repeated, Value) else repeated.copy()


@builtin(
    "Make",
    "EYE([type, ]rows[, columns])",
    "The identity matrix: ones on the diagonal and zeros elsewhere, in F32 by default.",
    "PRINT EYE(2, 3)",
    "1  0  0\n0  1  0",
)
def eye(b: Builder, rows: Term, columns: Term | None = None, *, type: Term = F32) -> Data:
    sides = (rows, rows if columns is None else columns)
    shape = b.extents([b.scalar(side, "EYE's extent") for side in sides], "EYE's extent")
    return _in_type(b, b.map("eq", b.positions(shape, 0), b.positions(shape, 1)), type)


@builtin(
    "Make",
    "ARANGE([type, ]n), ARANGE([type, ]start, stop[, step])",
    "0, 1, … n - 1, or the steps from start that come before stop. Integers give I64 by default. "
    "In a kernel their number must be a constant, though start need not be.",
    "PRINT ARANGE(4)\nPRINT ARANGE(2, 0, -0.5)",
    "0  1  2  3\n2  1.5  1  0.5",
)
def arange(
    b: Builder,
    n: Term,
    stop: Term | None = None,
    step: Term | None = None,
    *,
    type: Term | None = None,
) -> Data:
    if stop is None and step is None:
        return _in_type(b, _counts(b, n, "ARANGE's length"), type)
    bounds = (*((0, n) if stop is None else (n, stop)), 1 if step is None else step)
    start, stop, step = (b.scalar(x, "each of ARANGE's arguments") for x in bounds)
    if not any(dtype_of(x).is_float for x in (start, stop, step)):
        start, stop, step = (b.extent(x, "a bound") for x in (start, stop, step))
    length = _steps(b, start, stop, step)
    return _in_type(b, _ramp(b, start, step, _counts(b, length, "ARANGE's length")), type)


def _counts(b: Builder, n: Term, what: str) -> Data:
    return b.iota(*b.extents([b.scalar(n, what)], what))


def _steps(b: Builder, start: Numeric, stop: Numeric, step: Numeric) -> Term:
    """How many come before `stop`."""
    what = "ARANGE's length"
    step = b.data(b.constant(step, "ARANGE's step"))
    if operators.binary(b, "=", step, 0):
        raise TileBasicError("ARANGE's step cannot be 0")
    if not any(dtype_of(x).is_float for x in (start, stop, step)):
        first, end, by = (b.extent(x, what) for x in (start, stop, step))
        return subscripts.count_steps(
            b, first, b.index("sub", end, 1 if b.index("lt", 0, by) else -1), by
        )
    low, high, size = (b.convert(b.data(b.constant(x, what)), F64) for x in (start, stop, step))
    count = b.map("ceil", b.map("div", b.map("sub", high, low), size))
    if not b.map("lt", count, math.inf):
        raise TileBasicError("ARANGE needs a finite start and stop")
    return b.map("max", count, 0)


def _ramp(b: Builder, start: Numeric, step: Numeric, counts: Data) -> Numeric:
    return operators.binary(b, "+", start, operators.binary(b, "*", counts, step))


@builtin(
    "Make",
    "LINSPACE([type, ]start, stop, count)",
    "Evenly spaced floats, of which the first is start and the last is stop.",
    "PRINT LINSPACE(0, 1, 5)",
    "0  0.25  0.5  0.75  1",
)
def linspace(b: Builder, start: Term, stop: Term, count: Term, *, type: Term | None = None) -> Data:
    start, stop = (b.scalar(x, "an end of LINSPACE") for x in (start, stop))
    counts = _counts(b, count, "LINSPACE's count")
    last = max(counts.shape[0] - 1, 1)
    (start, stop), weak = b.unify((start, stop), floats=True)
    start, stop = b.weakened(start, weak), b.weakened(stop, weak)
    step = operators.binary(b, "/", operators.binary(b, "-", stop, start), last)
    (points, end), _ = b.unify((_ramp(b, start, step, counts), stop))
    return _in_type(b, b.map("select", b.map("eq", counts, last), end, points), type)
