"""The conformance suite holds every device to NumPy written by hand. Compiling is most of its
cost, so each kernel checks many things."""

import re

import ml_dtypes
import numpy as np
import pytest

import tilebasic as tb
from tests.conftest import DEVICES

TYPES = {
    name: np.dtype(kind)
    for name, kind in {
        "BOOL": np.bool_,
        "I8": np.int8,
        "I16": np.int16,
        "I32": np.int32,
        "I64": np.int64,
        "U8": np.uint8,
        "U16": np.uint16,
        "U32": np.uint32,
        "U64": np.uint64,
        "F8E4M3": ml_dtypes.float8_e4m3fn,
        "F8E5M2": ml_dtypes.float8_e5m2,
        "F16": np.float16,
        "BF16": ml_dtypes.bfloat16,
        "F32": np.float32,
        "F64": np.float64,
    }.items()
}
NAMES = {dtype: name for name, dtype in TYPES.items()}

# For kernels that the two emulated GPUs would compile alike.
one_emulator = pytest.mark.devices(*(name for name in DEVICES if name != "sm_80"))


def is_float(dtype):
    return "F" in NAMES[np.dtype(dtype)]


def kernel(source, device):
    """The text's first KERNEL."""
    return getattr(tb.compile(source, device=device), re.search(r"KERNEL (\w+)\(", source)[1])


def floats(*shape, dtype="F32", seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(TYPES[dtype])


def integers(*shape, low=-9, high=9, dtype="I32", seed=0):
    """Small enough that their sums and products are exact, in any order and as floats too."""
    numbers = np.random.default_rng([seed, *shape]).integers(low, high + 1, shape)
    return numbers.astype(TYPES[dtype])


def difference(actual, expected, rtol=0.0, atol=0.0):
    """What is wrong, or None. NaN equals NaN, and -0 equals 0."""
    expected = np.asarray(expected)
    if actual.shape != expected.shape:
        return f"has the shape {actual.shape}, not {expected.shape}"
    if is_float(actual.dtype):
        actual, expected = actual.astype(np.float64), expected.astype(np.float64)
        wrong = ~np.isclose(actual, expected, rtol, atol, equal_nan=True)
    else:
        wrong = actual != expected
    if not wrong.any():
        return None
    first = [tuple(at) for at in np.argwhere(wrong)[:3].tolist()]
    examples = "; ".join(f"{actual[at]}, not {expected[at]}, at {at}" for at in first)
    return f"{wrong.sum()} of {wrong.size} are wrong: {examples}"


def assert_equal(actual, expected, rtol=0.0, atol=0.0):
    __tracebackhide__ = True
    if wrong := difference(actual, expected, rtol, atol):
        pytest.fail(wrong)


def check_table(device, inputs, table, *, before="", definitions="", rtol=0.0, atol=0.0):
    """Evaluate many expressions in one block of one kernel.

    Each array of `inputs` is loaded whole into a tile of its name, and each number is a scalar
    parameter. `table` gives each expression's value, in the type that it is stored as.
    """
    __tracebackhide__ = True
    table = {text: np.atleast_1d(expected) for text, expected in table.items()}
    parameters, lines = [], []
    for name, given in inputs.items():
        if isinstance(given, np.ndarray):
            parameters.append(f"{name}_in({', '.join(map(str, given.shape))})")
            lines.append(f"{name} = {name}_in[_]")
        else:
            parameters.append(name)
    lines.append(before)
    for at, (text, expected) in enumerate(table.items()):
        extents = ", ".join(map(str, expected.shape))
        parameters.append(f"OUT Result{at}({extents}) AS {NAMES[expected.dtype]}")
        lines.append(f"Result{at}[{'0' if expected.shape == (1,) else '_'}] = {text}")
    header = f"KERNEL Table({', '.join(parameters)})"
    source = "\n".join([header, "GRID 1", *lines, "END KERNEL", definitions])
    results = kernel(source, device)(*inputs.values())
    results = results if isinstance(results, tuple) else (results,)
    faults = [
        f"{text}: {wrong}"
        for (text, expected), actual in zip(table.items(), results, strict=True)
        if (wrong := difference(actual, expected, rtol, atol))
    ]
    if faults:
        pytest.fail("\n".join(faults))
