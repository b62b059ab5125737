"""Small changes to a lesson's solution, and a search for inputs on which one is wrong.

The search knows nothing of the lesson's verdicts. It takes the calls that the check makes, changes
their sizes, values and signs at random, and compares the mutant's results with the solution's.
"""

import contextlib
import io
import math
import re
from unittest import mock

import numpy as np

from tilebasic.course import answer, grader
from tilebasic.course.comparing import difference
from tilebasic.errors import TileBasicError
from tilebasic.host.loading import load
from tilebasic.runtime.launcher import Launcher, as_argument
from tilebasic.syntax import ast
from tilebasic.syntax.parser import parse
from tilebasic.values.core import HostArray

SWAPS = {
    r" \+ ": [" - "],
    r" - ": [" + "],
    r" \* ": [" + "],
    r" / ": [" * "],
    r" \+= ": [" = "],
    r" < ": [" <= "],
    r" <= ": [" < "],
    r" > ": [" >= "],
    r"\bMAX\b": ["MIN"],
    r"\bMIN\b": ["MAX"],
    r"\bSUM\b": ["MAX"],
    r"\bMEAN\b": ["SUM"],
    r"\b(ABS|SQR|TRANSPOSE|COLUMN)\b": [""],
    r"-INF": ["0", "-1E4"],
    r"\bBID\b(?!\()": ["0"],
    r"\bTID\b(?!\()": ["0"],
    r"\b[MNK]\b": ["32"],
    r"\b([ij])\b(?! =)": ["0"],
    r"CDIV\((\w+), (\w+)\)": [r"\1 \\ \2", r"MIN(\g<0>, 15)"],
    r"TILES\(\w+(, \d)?\)": ["7", r"MIN(\g<0>, 7)", r"MIN(\g<0>, 15)"],
    r"(?m)^ +(?!FOR|NEXT|TILE|GRID|THREADS|SHARED|RETURN)\S.*": [""],
}


def mutants_of(lesson):
    """The first line of each definition is left as it is."""
    code, found = lesson["Solution"].code, []

    def change(match, text):
        if code[code.rfind("\n", 0, match.start()) + 1] == " ":
            found.append(code[: match.start()] + text + code[match.end() :])

    for pattern, texts in SWAPS.items():
        for match in re.finditer(pattern, code):
            for text in texts:
                change(match, match.expand(text))
    for match in re.finditer(r"(?<![\w.])\d+(?![\w.])", code):
        change(match, str(int(match[0]) + 1))
        change(match, str(abs(int(match[0]) - 1)))
    return [text for text in dict.fromkeys(found) if text != code and _parses(text)]


def _parses(text):
    with contextlib.suppress(TileBasicError):
        return parse(text)


def calls_of(lesson):
    """The name and the arguments of each call of the solution that the check makes."""
    calls, usual = [], grader._Grader.call_routine

    def spy(self, routine, args, keywords, span):
        if routine.resolve is self.answer and self.frame.resolve is not self.answer:
            copies = [x.numpy().copy() if isinstance(x, HostArray) else x for x in args]
            calls.append((routine.node, copies))
        return usual(self, routine, args, keywords, span)

    with mock.patch.object(grader._Grader, "call_routine", spy):
        grader.grade(lesson, lesson.solution, 0)
    return calls


def _varied(node, args, free, length, random):
    """One of the `free` sizes becomes `length`. The others only shrink."""
    if not isinstance(node, ast.Kernel):
        times = int(random.integers(1, 5))
        return [x * times if isinstance(x, int) else _redrawn(x, x.shape, random) for x in args]
    outs = sum(isinstance(x, np.ndarray) for x in args) > sum(
        p.is_array and not p.is_out for p in node.parameters
    )
    arrays = iter(p for p in node.parameters if p.is_array and (outs or not p.is_out))
    sizes = {str(random.choice(free)): length} if free else {}

    def size(extent, was):
        if not isinstance(extent, ast.Name):
            return was
        return sizes.setdefault(extent.key, int(random.choice([was, random.integers(was) + 1])))

    def vary(x):
        if not isinstance(x, np.ndarray):
            return x
        p = next(arrays)
        shape = tuple(map(size, p.extents, x.shape)) if p.extents else x.shape
        return np.zeros(shape, x.dtype) if p.is_out else _redrawn(x, shape, random)

    return list(map(vary, args))


def _redrawn(x, shape, random):
    drawn = random.choice(x.ravel(), shape)
    return -drawn if x.dtype.kind == "f" and random.random() < 0.5 else drawn


def _result(program, node, args):
    interpreter = answer.LimitedInterpreter(Launcher("reference"), answer.Deadline(math.inf))
    args = [as_argument(x.copy()) if isinstance(x, np.ndarray) else x for x in args]
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        result = interpreter.call_from_python(load(program).routines[node.name.key], args, {})
    if result is None:
        return printed.getvalue(), *(x for x in args if isinstance(x, HostArray))
    return result


class Oracle:
    def __init__(self, lesson, tries):
        random, calls = np.random.default_rng(lesson.number), calls_of(lesson)
        free = [size.upper() for size in re.findall(r'AnySize\("(\w+)"\)', lesson["Check"].code)]
        if "at most" in lesson["Task"].text:  # of the length of a row
            free = [size for size in free if size != "N"]
        self._known = []
        for at in range(tries):
            node, args = calls[-1 - at % len(calls)]
            args = _varied(node, args, free, (260, 70, 33, 129, 1, 97)[at % 6], random)
            with contextlib.suppress(TileBasicError):  # such as an index into a table that shrank
                self._known.append((node, args, _result(lesson.solution, node, args)))
        assert self._known

    def fault_in(self, program):
        """None if it is right on every input tried."""
        for node, args, want in self._known:
            shapes = [getattr(x, "shape", x) for x in args]
            try:
                if wrong := difference(_result(program, node, args), want, 1e-3, []):
                    return f"{shapes}: {wrong.message}"
            except TileBasicError as error:
                return f"{shapes}: {error.message}"
        return None
