"""Runs the host programs that a lesson holds, with the extra SUBs that each may call."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

from tilebasic.errors import Span, TileBasicError
from tilebasic.evaluator.calls import match_arguments
from tilebasic.host.interpreter import Interpreter
from tilebasic.host.loading import load, new_module
from tilebasic.host.module import Module
from tilebasic.syntax import ast
from tilebasic.syntax.parser import parse
from tilebasic.values.core import Routine

# Their bodies and defaults are in Python.
_DECLARATIONS = """
SUB Given(case$) : END SUB
SUB Expect(got, want, tolerance = 0) : END SUB
SUB AtMost(measure$, times = 0) : END SUB
SUB AnySize(name$) : END SUB
FUNCTION Beyond(name$) : END FUNCTION
SUB ExpectLayout(got, want) : END SUB
SUB ExpectView(got, base) : END SUB
SUB LoopsAtMost(times) : END SUB
SUB Require(word$) : END SUB
SUB Forbid(word$) : END SUB
FUNCTION Printed$() : END FUNCTION
SUB Draw(title$, value, groups = 0) : END SUB
SUB Caption(text$ = "") : END SUB
"""


@cache
def _declared() -> Module:
    return load(parse(_DECLARATIONS, "the course"))


class ScriptInterpreter(Interpreter):
    verbs: Mapping[str, Callable[..., Any]]
    refuses_lost_writes = False  # the verbs see arrays, and a launch may be only measured

    def run_script(self, program: ast.Program, routines: Mapping[str, Routine]) -> None:
        """It sees its own definitions, then `routines` and the verbs, then the library."""
        module, extras = load(program), new_module()
        extras.routines = {key: _declared().routines[key] for key in self.verbs} | dict(routines)
        module.imports.append(extras)
        self.run(program.body, module.frame)

    def call_routine(
        self, routine: Routine, args: Sequence[Any], keywords: Mapping[str, Any], span: Span | None
    ) -> Any:
        if routine.resolve is not _declared():
            return super().call_routine(routine, args, keywords, span)
        self.enter(routine, args, keywords)  # for its errors alone: binding copies an array
        given = match_arguments(routine, args, keywords)
        named = {key.lower().rstrip("$"): value for key, value in given.items()}
        if any(type(named.get(name, 1)) not in (int, float) for name in ("tolerance", "times")):
            raise TileBasicError(f"{routine.name}'s last argument must be a plain number", span)
        return self.verbs[routine.node.name.key](**named)
