"""TIME of what is no launch: an expression, or a FUNCTION that runs only on the host."""

import statistics
import time
from dataclasses import dataclass

from tilebasic.evaluator.builtin import Builtin
from tilebasic.evaluator.calls import is_in_library
from tilebasic.host.interpreter import Interpreter
from tilebasic.inspection.timing.rehearsal import MOST_RUNS, PATIENCE
from tilebasic.inspection.units import format_median
from tilebasic.render.document import Document, Drawable, message
from tilebasic.syntax import ast
from tilebasic.syntax.source import text_of
from tilebasic.values.core import Routine

_LONGEST_FIRST_RUN = 10  # seconds, which may nearly all have gone on compiling


@dataclass(frozen=True)
class HostTiming(Drawable):
    expression: ast.Expr
    seconds: float  # the median
    runs: int

    def document(self) -> Document:
        heading = f"{text_of(self.expression.span)} on the host"
        return message(heading, f"  time      {format_median(self.seconds, self.runs)}")


def time_expression(interpreter: Interpreter, node: ast.Expr) -> HostTiming:
    """It is evaluated again and again, unless that could be noticed."""

    def run() -> float:
        start = time.perf_counter()
        interpreter.evaluate(node)
        interpreter.launcher.synchronize()
        return time.perf_counter() - start

    interpreter.launcher.synchronize()
    samples = [run()]
    if samples[0] < _LONGEST_FIRST_RUN and not _may_have_effects(interpreter, node):
        samples, end = [run()], time.perf_counter() + PATIENCE
        while len(samples) < MOST_RUNS and time.perf_counter() < end:
            samples.append(run())
    return HostTiming(node, statistics.median(samples), len(samples))


def _may_have_effects(interpreter: Interpreter, node: ast.Expr) -> bool:
    for name in (part for part in ast.walk(node) if isinstance(part, ast.Name)):
        meanings = interpreter.frame.variables, interpreter.builtins
        for found in (interpreter.frame.resolve(name.key), *(x.get(name.key) for x in meanings)):
            if isinstance(found, Routine) and not _is_library_function(found):
                return True
            if isinstance(found, Builtin) and found.has_effects:
                return True
    return False


def _is_library_function(routine: Routine) -> bool:
    """Those only return their results. A kernel may be given an array to write."""
    return isinstance(routine.node, ast.Function) and is_in_library(routine.node.span)
