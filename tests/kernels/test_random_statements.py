"""A random statement gives the same value, of the same type, on the host and in a kernel.

Integers must be equal. Floats differ by their rounding, so only those of one step are subtracted,
compared or floored. All are stored in F64, which shows one that was rounded to F32 too early.
"""

import random

import numpy as np
import pytest

import tilebasic as tb
from tests.kernels.helpers import NAMES, TYPES, check_table, is_float

LANES = 8
INTEGERS = ("BOOL", "I8", "U8", "I16", "U16", "I32", "U32", "I64")
FLOATS = ("F8E4M3", "F16", "BF16", "F32", "F64")
FORMS = {
    "integer": [
        *(f"x{name}" for name in INTEGERS),
        "ARANGE(8)",
        "(1700000000 + ARANGE(8))",
        "x{INTEGER}[3]",
    ],
    "float": [f"x{name}" for name in FLOATS],
    "count": ["2", "7", "-3", "100", "n"],
    "plain": ["0.1", "2.5", "-0.7", "1700000003.5", "PI", "dt"],
    "relation": ["=", "<>", "<", "<=", ">", ">="],
    "INTEGER": INTEGERS,
    "step": [
        "({integer} / {count})",
        "({integer} * {plain})",
        "({integer} - {plain})",
        "({float} - {integer})",
        "({float} * {count})",
        "{float}",
        "{plain}",
    ],
}
NESTED = {
    "integer": [
        *(f"({{integer}} {op} {{integer}})" for op in "+-*"),
        *(f"({{integer}} {op} {{count}})" for op in ("+", "*", "\\", "MOD")),
        "({integer} \\ (I32({integer}) OR 1))",
        "(I32({integer}) AND &HFFFF0000)",
        "(-{integer})",
        "({integer} ^ 2)",
        "({integer} {relation} {step})",
        "({step} {relation} {integer})",
        *(f"{name}({{integer}})" for name in ("SUM", "PROD", "CUMSUM", "MAX", "ABS", "{INTEGER}")),
        "MIN({integer}, {integer})",
        "WHERE({integer} > 0, {integer}, {integer})",
        "INT({step})",
    ],
    "float": [
        "{step}",
        "({float} * {step})",
        "({step} / (ABS({float}) + 1))",
        "SQR(ABS({float}))",
        "MAX({float}, {step})",
        "SUM(ABS({float} + ZEROS(8)))",
        "MEAN({integer})",
        "CUMSUM(ABS({integer}) / 3 + ARANGE(8) * 0)",
    ],
}


class Writer(dict):
    def __init__(self, dice, depth):
        self.dice, self.depth = dice, depth

    def __missing__(self, kind):
        is_nested = self.depth > 0 and kind in NESTED
        form = self.dice.choice((NESTED if is_nested else FORMS)[kind])
        depth = self.dice.randrange(self.depth) if is_nested else 0
        return form.format_map(Writer(self.dice, depth))


def make_inputs(seed):
    rng, inputs = np.random.default_rng(seed), {"n": 1000, "dt": 0.01}
    for name in FLOATS:
        inputs[f"x{name}"] = (rng.standard_normal(LANES) * 30).astype(TYPES[name])
    for name in INTEGERS:
        bits = rng.integers(0, 256, LANES * TYPES[name].itemsize, np.uint8)
        inputs[f"x{name}"] = bits > 127 if name == "BOOL" else bits.view(TYPES[name])
    return inputs


def on_the_host(statement, inputs):
    """The value that it leaves in v, and its type. None if the host refuses it."""
    copies = " : ".join(f"{name} = {name}_in" for name in inputs)
    source = f"""
        FUNCTION Run({", ".join(f"{name}_in" for name in inputs)})
          {copies} : {statement}
          RETURN BROADCAST(v, 8), BROADCAST(F64(v), 8)
        END FUNCTION
    """
    try:
        return tb.compile(source, device="reference").Run(*inputs.values())
    except tb.TileBasicError:
        return None  # a scalar has overflowed, or a plain number does not fit its operand


def check_seed(seed, device, count):
    dice, inputs = random.Random(seed), make_inputs(seed)
    lines, tables = [], {1e-13: {}, 1e-5: {}}
    while len(lines) < count:
        kind = dice.choice(["integer", "float"])
        first, second = (Writer(dice, depth)[kind] for depth in (3, 1))
        update = dice.choice(["", f" : v *= {second}", " : v += 100" * (kind == "integer")])
        statement, name = f"v = {first}{update}", f"v{len(lines)}"
        if (results := on_the_host(statement, inputs)) is None:
            continue
        value, wide = results
        lines.append(f"{statement} : {name} = v")
        is_rounded = any(word in statement for word in ("xF8", "xF16", "xBF", "xF32", "ZEROS"))
        text = f"BROADCAST({name}, 8) ' {statement}"
        if is_float(value.dtype):
            tables[1e-5 if is_rounded else 1e-13][text.replace(name, f"F64({name})", 1)] = wide
        else:
            tables[1e-13][text] = value
        if value.dtype != np.float64:  # a weak float alone is F64 only on the host
            lines[-1] += f' : ASSERT TYPEOF(v) = {NAMES[value.dtype]}, "{statement}"'
    for rtol, table in tables.items():
        if table:
            check_table(device, inputs, table, before="\n".join(lines), rtol=rtol)


@pytest.mark.devices("reference")
@pytest.mark.parametrize("seed", range(1, 3))
def test_on_the_reference_device(seed, device):
    check_seed(seed, device, 40)


def test_on_every_device(device):
    check_seed(0, device, 16)
