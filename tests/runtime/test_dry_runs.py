"""A plan gives what the interpreter does, at any sizes that pass its guards.

More seeds: python -m tests.runtime.test_dry_runs FIRST COUNT
"""

import random
import sys

import numpy as np
import pytest

import tilebasic as tb
from tilebasic.builtins.catalog import BUILTINS
from tilebasic.devices.base import Device, Executable
from tilebasic.host.interpreter import Interpreter

OPERATORS = ("+", "-", "*", "\\", "MOD", "/", "^", "SHL", "SHR", "AND", "OR", "XOR", "<", "=", ">=")
LEAVES = ("SIZE(X, 0)", "SIZE(X, 1)", "STRIDE(X, 0)", "n", "n", "a", "h", "2", "3", "-1", "0.5")
FUNCTIONS = sorted(key for key, builtin in BUILTINS.items() if builtin.only != "kernel")
COMMON = {
    1: ("NEXTPOW2", "ABS", "INT", "I32", "U8", "U64", "F32", "F16", "BOOL", "-", "LEN(STR$({}))"),
    2: ("MIN", "MAX", "CDIV"),
    3: ("CLAMP", "WHERE"),
}
VIEWS = (
    *(
        "X",
        "TRANSPOSE(X)",
        "RESHAPE(X, -1)",
        "RESHAPE(X, SIZE(X, 1), -1)",
        "X[({}) MOD SIZE(X, 0)]",
        "X[_, 1 TO MIN({}, SIZE(X, 1) - 1)]",
    ),
    *("X[SIZE(X, 0) - 1 TO {} STEP -1]", "X[0 TO SIZE(X, 0) - 1 STEP 1 + {}]", "EMPTY(F32, {}, 2)"),
)
SOURCE = """
KERNEL Take(X(), OUT Y(count), count, scale {type})
  GRID {grid}
  IF count = 123456 THEN PRINT SIZE(X); scale
END KERNEL
FUNCTION F(X, n, a, h)
  Y = Take({view}, count := {count}, scale := {scale})
  total = 0
  FOR i = 1 TO {trips} : total += i : NEXT
  RETURN SIZE(Y), total, {value}
END FUNCTION
"""


class Logging(Device, Executable):
    name, description, processors, log = "logging", "", 1, None

    def compile(self, kernel):
        return self

    def launch(self, arrays, scalars, stream=0):
        self.log.append(([(x.shape, x.strides) for x in arrays], list(map(repr, scalars))))


def expression(dice, depth, leaves=LEAVES):
    if not depth or dice.random() < 0.25:
        return dice.choice(leaves)
    parts = [expression(dice, depth - 1, leaves) for _ in range(dice.choice([1, 2, 2, 3]))]
    if len(parts) == 2 and dice.random() < 0.7:
        return f"({parts[0]} {dice.choice(OPERATORS[: dice.choice([5, 99])])} {parts[1]})"
    name = dice.choice(COMMON[len(parts)] if dice.random() < 0.85 else FUNCTIONS)
    return (name if "{}" in name else name + "({})").format(", ".join(parts))


def outcome(device, call, *arguments):
    device.log = []
    try:
        return repr(call(*arguments)), device.log
    except tb.TileBasicError as error:
        return str(error)


def compare(seed):
    dice, device = random.Random(seed), Logging()

    def small():
        return expression(dice, 1, LEAVES[:5] + LEAVES[7:10]) if dice.random() < 0.3 else "n"

    source = SOURCE.format(
        type=dice.choice(["", "", "AS F32", "AS I16", "AS BF16"]),
        grid=dice.choice(["count", "CDIV(SIZE(X), 3), 2", "INT(count / 2.5)"]),
        view=dice.choice(VIEWS).format(small(), small()),
        count=small(),
        scale=expression(dice, dice.randint(0, 1)),
        trips=dice.choice(["2", "2", "n MOD 3"]),
        value=expression(dice, 2),
    )
    if any(name in source for name in ("RND", "RAND", "TIMER", "SAVE", "LOAD")):
        return
    function = tb.compile(source, device).F
    for _ in range(8):
        x = np.ones((dice.randint(1, 6), dice.randint(1, 6)), np.float32)
        arguments = x, dice.randint(0, 4), dice.choice([0.1, -2.0]), np.int32(dice.randint(-2, 9))
        interpreted = outcome(
            device, function._call_through, Interpreter.call_from_python, arguments, {}
        )
        assert outcome(device, function, *arguments) == interpreted, (source, x.shape, arguments)


@pytest.mark.parametrize("first", [0, 10])
def test_random_functions(first):
    for seed in range(first, first + 10):
        compare(seed)


if __name__ == "__main__":
    start, count = map(int, sys.argv[1:])
    for each in range(start, start + count):
        try:
            compare(each)
        except Exception as fault:
            print(each, type(fault).__name__, fault)
