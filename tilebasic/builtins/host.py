"""The built-ins that reach outside the program: random numbers, the clock and files."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import cast

import numpy as np

from tilebasic.builtins.declaration import builtin
from tilebasic.builtins.random import random_type
from tilebasic.builtins.strings import string
from tilebasic.errors import TileBasicError
from tilebasic.operations.builder import element_type
from tilebasic.operations.eager import EagerBuilder
from tilebasic.semantics.dtypes import F32, DType
from tilebasic.semantics.formatting import format_shape
from tilebasic.semantics.promotion import SIGNIFICANT_BITS
from tilebasic.values.core import HostArray, Term


class RandomSource:
    """The source of RND, RAND and RANDN. NumPy's generators are imported at the first use."""

    def __init__(self) -> None:
        self.seed(0)

    def seed(self, seed: int | None) -> None:
        """None takes a seed from the operating system."""
        self._seed = seed
        self._generator: np.random.Generator | None = None

    @property
    def generator(self) -> "np.random.Generator":
        self._generator = self._generator or np.random.default_rng(self._seed)
        return self._generator


DICE = RandomSource()

_declare = partial(builtin, only="host", has_effects=True)


_may_use_files = ContextVar("may_use_files", default=True)


@contextmanager
def without_files() -> Iterator[None]:
    """For code that is not trusted, such as a learner's answer."""
    before = _may_use_files.set(False)
    try:
        yield
    finally:
        _may_use_files.reset(before)


def file_name(path: Term) -> str:
    if not _may_use_files.get():
        raise TileBasicError("no file may be read or written here", hint="take this call out")
    return string(path, "a file's name")


def _drawn(
    b: EagerBuilder, shape: tuple[Term, ...], dtype: DType, draw: Callable[..., object]
) -> HostArray:
    """In the type that `dtype` widens to."""
    array = cast(HostArray, b.zeros(b.extents(shape), dtype.widened))
    draw(dtype=array.dtype.numpy, out=array.numpy(write=True))
    return array


@builtin(
    "Make",
    "EMPTY(type, shape…)",
    "An uninitialised array, which saves the time of zeroing when a kernel will fill it. On the "
    "reference device every bit is set, so that a float starts as NaN.",
    "A = EMPTY(F16, 3) : A[_] = 1 : PRINT A",
    "1  1  1",
    only="host",
)
def empty(b: EagerBuilder, element: Term, first: Term, /, *rest: Term) -> HostArray:
    return b.empty(b.extents((first, *rest)), element_type(element))


@_declare(
    "Make",
    "RAND([type, ]shape…)",
    "An array of uniform random numbers in [0, 1), in F32 by default.",
    "PRINT ALL(RAND(2, 3) < 1)",
    "TRUE",
)
def uniform(b: EagerBuilder, first: Term, /, *rest: Term, type: Term = F32) -> Term:
    dtype = random_type(type)
    array = _drawn(b, (first, *rest), dtype, DICE.generator.random)
    if not dtype.is_narrow:
        return array
    steps = 2.0 ** SIGNIFICANT_BITS[dtype]  # rounding to the nearest could give 1
    return b.cast(np.floor(array.numpy() * steps) / steps, dtype)


@_declare(
    "Make",
    "RANDN([type, ]shape…)",
    "An array of normally distributed numbers, with mean 0 and variance 1, in F32 by default.",
    "PRINT ABS(MEAN(RANDN(10000))) < 0.1",
    "TRUE",
)
def normal(b: EagerBuilder, first: Term, /, *rest: Term, type: Term = F32) -> Term:
    dtype = random_type(type)
    array = _drawn(b, (first, *rest), dtype, DICE.generator.standard_normal)
    return b.cast(array.numpy(), dtype) if dtype.is_narrow else array


@_declare(
    "Host",
    "RND",
    "A uniform random number in [0, 1). Without RANDOMIZE, every run gets the same sequence.",
    "PRINT INT(RND * 6) + 1 <= 6",
    "TRUE",
    bare=True,
)
def random_number(b: EagerBuilder, classic: Term | None = None, /) -> float:
    if classic is not None and b.integer(classic, "RND's argument") != 1:
        hint = "write INT(RND * n) for an integer below n, and RANDOMIZE seed to start again"
        raise TileBasicError("RND takes no argument, or 1", hint=hint)
    return DICE.generator.random()


@_declare(
    "Host",
    "TIMER",
    "A clock in seconds, read once all launches have finished. Subtract two readings.",
    "start = TIMER : PRINT TIMER - start >= 0",
    "TRUE",
    bare=True,
)
def timer(b: EagerBuilder) -> float:
    b.synchronize()
    return time.perf_counter()


@_declare(
    "Host",
    "DEVICE$",
    'Where kernels are launched: "gpu" (on the tileir device too), "cpu" or "reference".',
    'PRINT DEVICE$ = "abacus"',
    "FALSE",
    bare=True,
)
def device_name(b: EagerBuilder) -> str:
    return b.device_name()


@_declare(
    "Host",
    "LOADARRAY(path$[, name$])",
    "An array from a .npy, .npz or .safetensors file, a .png, .jpg or .tif picture, or a .csv or "
    ".tsv table. A table gives its rows by its columns, or the one column that name$ heads. A "
    "column's number will do for name$, and a tuple of names or numbers gives a matrix.",
    'SAVEARRAY("a.npz", ONES(2, 3)) : PRINT SHAPE(LOADARRAY("a.npz"))',
    "(2, 3)",
)
def load(b: EagerBuilder, path: Term, name: Term | None = None) -> Term:
    from tilebasic.formats.array_files import load_array, load_columns

    def column(x: Term) -> str | int:
        return x if isinstance(x, str) else b.integer(x, "a column's number")

    if name is None or isinstance(name, str):
        array = load_array(file_name(path), name)
    elif isinstance(name, tuple):
        array = load_columns(file_name(path), list(map(column, name)))
    else:
        array = load_columns(file_name(path), [column(name)])[:, 0]
    return b.array(array) if array.ndim else array[()]


@_declare(
    "Host",
    "ARRAYNAMES(path$)",
    "The names of the arrays in a .npz or .safetensors file, or of a table's columns, as a tuple.",
    'SAVEARRAY("a.npz", ONES(2, 3)) : PRINT ARRAYNAMES("a.npz")[0]',
    "array",
)
def names(b: EagerBuilder, path: Term) -> tuple[str, ...]:
    from tilebasic.formats.array_files import array_names

    return array_names(file_name(path))


@_declare(
    "Host",
    "SAVEARRAY(path$, A[, name$[, B, name$…]])",
    "Writes a .npy, .npz, .safetensors, .csv, .tsv or .png file. A .npz or .safetensors file keeps "
    "its other arrays. In a table the arrays go side by side, and a matrix may have a tuple of "
    "names, one for each column. For a .png, A is U8 or U16, and H x W, H x W x 3 or H x W x 4.",
    'SAVEARRAY("a.csv", ARANGE(3), "n", [1, 0.5, 0.25], "x") : PRINT LOADARRAY("a.csv", "X")',
    "1  0.5  0.25",
)
def save(b: EagerBuilder, path: Term, a: Term, *others: Term) -> None:
    from tilebasic.formats.array_files import format_of, save_array, save_named

    format_of(file := file_name(path))
    b.synchronize()
    if not others:
        return save_array(file, np.asarray(b.typed(a)))
    if len(others) % 2 == 0 or any(isinstance(x, str) for x in others[1::2]):
        hint = 'write SAVEARRAY(path$, X, "x", Y, "y"), or SAVEARRAY(path$, A, ("x", "y"))'
        raise TileBasicError("each of several arrays needs a name after it", hint=hint)
    named = [
        pair
        for array, called in zip((a, *others[1::2]), others[::2], strict=True)
        for pair in _by_name(np.asarray(b.typed(array)), called)
    ]
    return save_named(file, named)


def _by_name(array: np.ndarray, called: Term) -> Iterable[tuple[str, np.ndarray]]:
    if not isinstance(called, tuple):
        return [(string(called, "an array's name"), array)]
    array = array[:, None] if array.ndim == 1 else array
    if array.shape[1:] != (len(called),):
        shape = format_shape(array.shape)
        raise TileBasicError(
            f"the tuple must name each column, but it has {len(called)} for {shape}"
        )
    return zip((string(name, "a column's name") for name in called), array.T, strict=True)
