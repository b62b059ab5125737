"""python -m benchmarks.interpreter [NAME...]: host loops against the same loops in CPython.

Each Python loop is in a function, where CPython is quickest, and its arrays are lists. Each time is
the least processor time of a few runs, and includes parsing, profiling and translation.
"""

import contextlib
import io
import math
import sys
import textwrap
import time
import tracemalloc
from collections.abc import Callable
from fnmatch import fnmatch

from tilebasic.host.interpreter import Interpreter
from tilebasic.host.loading import load
from tilebasic.host.program import run_program
from tilebasic.runtime.launcher import Launcher
from tilebasic.syntax.parser import parse

N, RUNS = 1_000_000, 3

# Each pair leaves the same number in s.
LOOPS = {
    "FOR": ("s = 0 : FOR i = 1 TO N : s = s + i : NEXT", "s = 0\nfor i in range(1, N + 1): s += i"),
    "floats": (
        "s = 0 : FOR i = 1 TO N : x = i / N : s += 4 / (1 + x * x) : NEXT",
        "s = 0\nfor i in range(1, N + 1): x = i / N; s += 4 / (1 + x * x)",
    ),
    "IF and MOD": (
        "s = 0 : FOR i = 1 TO N\nIF i MOD 3 = 0 OR i MOD 5 = 0 THEN s += i ELSE s -= 1\nNEXT",
        "s = 0\nfor i in range(1, N + 1):\n  if i % 3 == 0 or i % 5 == 0: s += i\n  else: s -= 1",
    ),
    "WHILE": (
        """
        s = 0
        FOR i = 1 TO N \\ 100
          k = i
          WHILE k <> 1
            IF k MOD 2 THEN k = 3 * k + 1 ELSE k = k \\ 2
            s += 1
          WEND
        NEXT""",
        """
        s = 0
        for i in range(1, N // 100 + 1):
          k = i
          while k != 1:
            k = 3 * k + 1 if k % 2 else k // 2
            s += 1""",
    ),
    "GOTO and GOSUB": (
        "s = 0 : i = 0\n10 i += 1 : GOSUB 20\nIF i < N THEN 10\nEND\n20 s += i * 2 : RETURN",
        "def add(s, i): return s + i * 2\ns = i = 0\nwhile i < N: i += 1; s = add(s, i)",
    ),
    "built-ins": (
        "s = 0 : FOR i = 1 TO N : s += SQR(ABS(i - 50)) + MAX(SIN(i), 0) + INT(i / 7) : NEXT",
        "s = 0\nfor i in range(1, N + 1):\n"
        "  s += math.sqrt(abs(i - 50)) + max(math.sin(i), 0) + i // 7",
    ),
    "F64 elements": (
        """
        DIM A(N) AS F64 : s = 0
        FOR i = 1 TO N - 1 : A[i] = A[i - 1] * 0.5 + 1 : s += A[i] : NEXT""",
        "a = [0.0] * N; s = 0\nfor i in range(1, N): a[i] = a[i - 1] * 0.5 + 1; s += a[i]",
    ),
    "I32 elements": (
        """
        DIM A(N) AS I32 : s = 0
        FOR i = 2 TO N - 1
          IF A[i] = 0 THEN s += 1 : FOR j = 2 * i TO N - 1 STEP i : A[j] = 1 : NEXT
        NEXT""",
        """
        a = [0] * N; s = 0
        for i in range(2, N):
          if a[i] == 0:
            s += 1
            for j in range(2 * i, N, i): a[j] = 1""",
    ),
    "strings": (
        """
        t$ = "" : s = 0
        FOR i = 1 TO N : t$ = t$ + CHR$(65 + i MOD 26) : s += LEN(t$) : NEXT""",
        "t = ''; s = 0\nfor i in range(1, N + 1): t = t + chr(65 + i % 26); s += len(t)",
    ),
    "tuples": (
        "t = (0,) : FOR i = 1 TO N : t = t + (t[-1] + 2,) : NEXT : s = t[-1] + SIZE(t)",
        "t = [0]\nfor i in range(1, N + 1): t.append(t[-1] + 2)\ns = t[-1] + len(t)",
    ),
    "FUNCTION": (
        """
        FUNCTION F(x, y)
          RETURN x * 2 + y
        END FUNCTION
        s = 0 : FOR i = 1 TO N : s = F(i, s) : NEXT""",
        "def f(x, y): return x * 2 + y\ns = 0\nfor i in range(1, N + 1): s = f(i, s)",
    ),
    "recursion": (
        """
        FUNCTION Fib(k)
          IF k < 2 THEN RETURN k
          RETURN Fib(k - 1) + Fib(k - 2)
        END FUNCTION
        s = Fib(INT(LOG2(N) * 1.4))""",
        "def fib(k): return k if k < 2 else fib(k - 1) + fib(k - 2)\n"
        "s = fib(int(math.log2(N) * 1.4))",
    ),
}


def in_basic(text: str, count: int) -> float:
    with contextlib.redirect_stdout(io.StringIO()):
        program = parse(f"CONST N = {count}\n{text}")
        return float(run_program(program, Interpreter(Launcher("reference")))["S"])


def in_python(text: str, count: int) -> float:
    scope: dict[str, Callable[..., float]] = {}
    body = textwrap.indent(textwrap.dedent(text), "  ")
    exec(f"def run(N, math):\n{body}\n  return s", scope)
    return scope["run"](count, math)


def compare(basic: str, python: str) -> tuple[float, float]:
    """The seconds that each takes."""
    times = [math.inf, math.inf]
    for _ in range(RUNS):
        results = []
        for side, (run, text) in enumerate(((in_basic, basic), (in_python, python))):
            start = time.process_time()
            results.append(run(text, N))
            times[side] = min(times[side], time.process_time() - start)
        if not math.isclose(*results, rel_tol=1e-9):
            raise ValueError(f"the results differ: {results}")
    return times[0], times[1]


def peak(expression: str) -> float:
    """The most memory that it takes, its result included, in sizes of X."""
    start, program = parse(f"X = RAND({N}) : J = I32(X * 1E9)"), parse(f"Y = {expression}")
    frame, interpreter = load(start).frame, Interpreter(Launcher("reference"))
    interpreter.run(start.body, frame)
    tracemalloc.start()
    interpreter.run(program.body, frame)
    most = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return most / (4 * N)


def main(patterns: list[str]) -> None:
    print(f"{'loop':16} {'ms':>6} {'CPython':>8} {'ratio':>6}")
    for name, pair in LOOPS.items():
        if any(fnmatch(name, pattern) for pattern in patterns or "*"):
            ours, theirs = compare(*pair)
            print(
                f"{name:16} {ours * 1e3:6.0f} {theirs * 1e3:8.0f} {ours / theirs:6.1f}", flush=True
            )
    for expression in () if patterns else ("ERF(X)", "RANDOM(7, J)", "CLOSE(X, X)"):
        print(f"{expression:16} peaks at {peak(expression):.1f} times its array's memory")


if __name__ == "__main__":
    main(sys.argv[1:])
