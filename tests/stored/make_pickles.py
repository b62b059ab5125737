"""Writes the samples of pickles. Run it with a release installed, in an empty folder."""

import pickle
from pathlib import Path
from unittest.mock import MagicMock

import numpy as np

import tilebasic as tb
from tilebasic.notebook import register

SCALE = """\
KERNEL {name}(X(N), OUT Y(N))
  TILE X(2), Y(2)
  Y(BID) = {value}
END KERNEL
"""
ONE_KERNEL = "INPUT N, A()\nDIM A(N), B(N)\nTILE A(2), B(2)\nB(BID) = A(BID) + 1\nOUTPUT B\n"
FILES = {
    "outer.tbas": 'IMPORT "middle.tbas"\nFUNCTION Outer(x)\nRETURN Own(x) + Deep\nEND FUNCTION\n'
    "FUNCTION Own(x)\nRETURN x * 100\nEND FUNCTION\n",
    "middle.tbas": 'IMPORT "inner.tbas"\n',
    "inner.tbas": "CONST Half = 4\nCONST Deep = Half * 2\n",
}
CELLS = [
    SCALE.format(name="Alone", value="2 * X(BID)"),
    "CONST By = n + 1\nFUNCTION Own(x)\nRETURN x * By\nEND FUNCTION",
    SCALE.format(name="Helped", value="Own(X(BID))"),
    'IMPORT "outer.tbas"',
    SCALE.format(name="Importing", value="Outer(Own(X(BID)))"),
    "FUNCTION Summed(X)\nRETURN SumAll(Alone(X))\nEND FUNCTION",
    'CONST T = F64 : CONST Pair = (1, 2.5) : CONST Word$ = "abc" : CONST Small = F16(0.5)',
    "CONST L = LAYOUT((2, 3), (3, 1)) : CONST Mine = Own : CONST Theirs = SumAll",
    "FUNCTION Kinds(X)\nRETURN T(Pair[1]), LEN(Word$), Small, L(1), Mine(2), Theirs(X)\n"
    "END FUNCTION",
    "DATA 5, 6\nFUNCTION First()\nRESTORE : READ a : RETURN a\nEND FUNCTION",
]
CELLS_WITH_ARRAYS = [
    "y = Helped(x) : z = Importing(x) : s = Summed(x) : VIEW v = x[1 TO 2] : r = RESHAPE(x, 2, 2)",
    "CONST Table = TRANSPOSE(RESHAPE(ARANGE(6), 2, 3)) : CONST Ours = SUM",
    "FUNCTION Looked(i)\nRETURN Ours(Table[i, _])\nEND FUNCTION",
]


class Shell:
    def __init__(self):
        self.user_ns = {"n": 2, "x": np.float32([1, 2, 3, 4])}
        self.set_next_input, self.Completer = MagicMock(), MagicMock()
        register(self)

    def register_magic_function(self, run, *_):
        self.run = run


def save(name, value):
    Path(f"{name}.pickle").write_bytes(pickle.dumps(value))


def error_of(call):
    try:
        call()
    except tb.TileBasicError as error:
        return error


def main():
    for name, text in FILES.items():
        Path(name).write_text(text)
    x = np.float32([1, 2])
    file = tb.compile(SCALE.format(name="Double", value="2 * X(BID)"), "reference")
    one = tb.compile(ONE_KERNEL, "reference")
    file.Double(x), one(A=x)
    save("files", (file.Double, file, one, tb.std, tb.std.SumAll))
    save("imports", tb.load("outer.tbas", "reference").Outer)
    calls = [lambda: tb.compile("x = )"), lambda: tb.compile("IF 1 THEN"), lambda: file.Triple]
    save("errors", [error_of(call) for call in [*calls, lambda: Shell().run("", "PRINT q")]])

    shell, names = Shell(), ["Alone", "Helped", "Importing", "Summed", "Kinds", "First"]
    for cell in CELLS:
        shell.run("--device reference", cell)
    save("cells", {name: shell.user_ns[name] for name in names})
    for cell in CELLS_WITH_ARRAYS:
        shell.run("--device reference", cell)
    save("cells-run", {name: shell.user_ns[name] for name in [*names, "Looked"]})


if __name__ == "__main__":
    main()
