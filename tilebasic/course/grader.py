"""Runs a lesson's check on a learner's answer.

The check is a host program. `Given` starts a case, the check calls the answer, and `Expect`
compares the result with one from NumPy. Every launch of the answer runs under DEBUG's checks, with
its blocks shuffled. `AtMost("bytes")` replays the case's launches with the solution, whose count is
par. The first failure ends the check, and becomes the `Verdict`.

All that is asked of the solution is kept in a `Par`, which a published lesson holds in its place.
"""

import contextlib
import io
import math
import random
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tilebasic.builtins.catalog import BUILTINS
from tilebasic.builtins.host import DICE, without_files
from tilebasic.check.arguments import Origin
from tilebasic.course import answer
from tilebasic.course.comparing import difference
from tilebasic.course.lesson import Lesson, Par
from tilebasic.course.measures import MEASURES, measure
from tilebasic.course.reach import reaches
from tilebasic.course.scripts import ScriptInterpreter
from tilebasic.errors import Span, TileBasicError
from tilebasic.host.loading import load
from tilebasic.inspection.calls import KernelCall, format_constant, format_grid
from tilebasic.inspection.debug.report import CheckedRun, debug
from tilebasic.inspection.findings import Finding
from tilebasic.inspection.watching import WatchedLaunch
from tilebasic.ir.core import Shape
from tilebasic.layout.core import Layout
from tilebasic.render.document import Document
from tilebasic.runtime.launcher import Launcher
from tilebasic.semantics.formatting import format_shape
from tilebasic.syntax import ast
from tilebasic.values.core import HostArray, Routine, Term, describe

SECONDS_A_CASE = 15.0 if sys.platform == "emscripten" else 3.0  # a browser is slower
_MOST_BLOCKS = 100_000
_MOST_BEYOND = 1 << 16
# An answer may leave zeros as they are, or correct for padding afterwards. So these findings only
# explain a wrong result, and every other kind is a fault even when the result is right.
_HARMLESS = ("unwritten", "padding")
_SIZE_HINT = (
    "a tile that grows with {0} stops fitting when {0} is large; take a fixed number of elements "
    "at a time, as in TILE X(16)"
)


@dataclass
class Case:
    title: str = ""
    call: str = ""  # the last call of the answer
    iterations: int = 0  # of the answer's loops on the host
    printed: io.StringIO = field(default_factory=io.StringIO)
    launches: list[KernelCall] = field(default_factory=list)  # each as it was before it ran
    reports: list[CheckedRun] = field(default_factory=list)

    @property
    def findings(self) -> list[Finding]:
        return [finding for report in self.reports for finding in report.findings]

    @property
    def faults(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.kind not in _HARMLESS]


@dataclass
class Verdict:
    """On a pass, `costs` has the answer's figure and par for each measure that matters."""

    cases: list[Case]
    errors: list[TileBasicError] = field(default_factory=list)
    picture: Document | None = None
    costs: dict[str, tuple[int, int]] = field(default_factory=dict)
    par: Par = field(default_factory=dict)  # of the open cases
    is_hidden: bool = False  # the cases are the hidden ones, of which the last failed

    @property
    def has_passed(self) -> bool:
        return not self.errors


class _Failed(Exception):
    def __init__(self, *errors: TileBasicError, picture: Document | None = None) -> None:
        self.errors, self.picture = list(errors), picture


def grade(
    lesson: Lesson,
    program: ast.Program,
    seed: int | None = None,
    par: Par | None = None,
    deadline: answer.Deadline | None = None,
    with_hidden: bool = True,
) -> Verdict:
    """A fault in the answer is in the verdict. One in the lesson is raised.

    `par` is from an earlier verdict at this seed, and saves running the solution again.
    """
    seed = random.getrandbits(64) if seed is None else seed
    deadline = deadline or answer.Deadline(SECONDS_A_CASE)
    if lesson.is_published:
        return _grade_published(lesson, program, seed, deadline)
    verdict = _Grader(lesson, program, seed, par or {}, deadline).verdict(lesson.check)
    if verdict.has_passed and with_hidden and lesson.hidden:
        seed = random.Random(f"hidden {seed}").getrandbits(64)
        hidden = _Grader(lesson, program, seed, {}, deadline).verdict(lesson.hidden)
        if not hidden.has_passed:
            return replace(hidden, is_hidden=True)
        verdict.cases += hidden.cases
    return verdict


def _grade_published(
    lesson: Lesson, program: ast.Program, seed: int, deadline: answer.Deadline
) -> Verdict:
    """On new data if par is always the same, and otherwise at a seed where it was counted."""
    samples = list(lesson.pars.items())
    counted_at, par = samples[seed % len(samples)]
    if len(samples) == 1:
        grader = _Grader(lesson, program, seed, par, deadline)
        verdict = grader.verdict(lesson.check)
        if not grader.has_lacked_par:
            return verdict
    return _Grader(lesson, program, counted_at, par, deadline).verdict(lesson.check)


def grade_solution(lesson: Lesson, seed: int, with_hidden: bool = True) -> Verdict:
    """Raises an error if it fails."""
    verdict = grade(lesson, lesson.solution, seed, with_hidden=with_hidden)
    if not verdict.has_passed:
        message = f"the solution fails: {verdict.errors[0].message}"
        raise TileBasicError(message, lesson["Solution"].span, "learn verify tests a course")
    return verdict


class _Grader(ScriptInterpreter, answer.LimitedInterpreter):
    def __init__(
        self, lesson: Lesson, program: ast.Program, seed: int, par: Par, deadline: answer.Deadline
    ) -> None:
        super().__init__(Launcher("reference", self._observe), deadline)
        self._par, self.has_lacked_par = dict(par), False
        self._lesson, self._program = lesson, program
        # The data must not depend on how many launches the answer makes.
        self._random, self._shuffles = random.Random(seed), random.Random(f"blocks {seed}")
        self.answer = answer.load_answer(program, self.deadline, self.launcher)
        self._solution = None if lesson.is_published else load(lesson.solution)
        self._cases = [Case()]
        self._costs: dict[str, tuple[int, int]] = {}
        self._measured: tuple[int, Counter[str], dict[str, int]] | None = None
        self._comparisons = 0
        self._output = contextlib.ExitStack()
        self.verbs = {
            "GIVEN": self._given,
            "EXPECT": self._expect,
            "ATMOST": self._at_most,
            "ANYSIZE": self._any_size,
            "BEYOND": self._beyond,
            "EXPECTLAYOUT": self._expect_layout,
            "EXPECTVIEW": self._expect_view,
            "LOOPSATMOST": self._loops_at_most,
            "REQUIRE": self._require,
            "FORBID": self._forbid,
            "PRINTED$": lambda: self._case.printed.getvalue(),
        }

    @property
    def _case(self) -> Case:
        return self._cases[-1]

    def verdict(self, check: ast.Program) -> Verdict:
        entries = self._lesson.entries
        dice = vars(DICE).copy()  # the prompt's own random numbers go on as they were
        try:
            with self._output:
                self._start_case()
                with self._blaming_the_answer():
                    routines = {
                        key: answer.entry_of(self.answer, self._program, node)
                        for key, node in entries.items()
                    }
                self.run_script(check, routines)
                self._end_case()
                if not self._comparisons:
                    section = self._lesson["Check" if check is self._lesson.check else "Hidden"]
                    raise TileBasicError("the check has no Expect", section.span)
                if "bytes" not in self._costs and (cost := self._cost("bytes"))[1]:
                    self._costs = {"bytes": cost, **self._costs}
        except _Failed as failed:
            return Verdict(self._cases, failed.errors, failed.picture)
        finally:
            vars(DICE).update(dice)
        return Verdict(self._cases, costs=self._costs, par=self._par)

    # Calls of the answer

    def call_routine(
        self, routine: Routine, args: Sequence[Any], keywords: Mapping[str, Any], span: Span | None
    ) -> Any:
        if routine.resolve is not self.answer or self.frame.resolve is self.answer:
            return super().call_routine(routine, args, keywords, span)
        self._case.call = f"{routine.name}({', '.join(map(_sketch, (*args, *keywords.values())))})"
        before = self.iterations
        with self._blaming_the_answer():
            result = super().call_routine(routine, args, keywords, None)
        self._case.iterations += self.iterations - before
        return result

    @contextlib.contextmanager
    def _blaming_the_answer(self) -> Iterator[None]:
        try:
            with without_files():
                yield
        except TileBasicError as error:
            raise _Failed(error) from None

    def _observe(
        self, routine: Routine, args: Sequence[Any], keywords: Mapping[str, Any], over: Shape
    ) -> tuple[HostArray, ...] | None:
        if routine.resolve is not self.answer:
            return None
        return self.watch(KernelCall.of(routine, args, keywords, over))

    def watch(self, call: KernelCall) -> tuple[HostArray, ...]:
        before = call.detached()
        grid = WatchedLaunch(before).grid
        if math.prod(grid) > _MOST_BLOCKS:
            message = f"a grid of {format_grid(grid)} is far more than this case needs"
            raise TileBasicError(message, call.routine.node.name.span)
        report = debug(call, self._shuffles.getrandbits(32), extra=[self.deadline])
        if not report.has_finished:
            raise report.findings[-1].as_error()
        self._case.launches.append(before)
        self._case.reports.append(report)
        return report.launch.made

    # The check's verbs

    def _given(self, case: str) -> None:
        self._end_case()
        if self._case.title or self._case.call:
            self._cases.append(Case())
        self._case.title = case
        self._start_case()

    def _start_case(self) -> None:
        self._output.enter_context(contextlib.redirect_stdout(self._case.printed))
        self._measured = None
        self.deadline.restart()
        DICE.seed(self._random.getrandbits(64))

    def _end_case(self) -> None:
        self.ports.end_line()
        if faults := self._case.faults:
            raise _Failed(faults[0].as_error())

    def _expect(self, got: Any, want: Any, tolerance: float = 1e-4) -> None:
        self._comparisons += 1
        if wrong := difference(got, want, tolerance, self._case.reports):
            causes = (x.as_error() for x in (self._case.faults or self._case.findings)[:2])
            raise _Failed(TileBasicError(wrong.message, wrong.span), *causes, picture=wrong.picture)

    def _expect_layout(self, got: Term, want: Term) -> None:
        if not isinstance(got, Layout):
            raise _Failed(TileBasicError(f"the result should be a layout, but is {describe(got)}"))
        self._expect(got, want)

    def _expect_view(self, got: Term, base: Term) -> None:
        if not isinstance(base, HostArray):
            raise TileBasicError(f"ExpectView needs an array last, but got {describe(base)}")
        if not isinstance(got, HostArray) or got.storage is not base.storage:
            hint = "a view gives new indices to the same memory, and moves no element"
            raise _Failed(TileBasicError("the result should be a view, not a copy", hint=hint))

    def _loops_at_most(self, times: float) -> None:
        if (count := self._case.iterations) > times:
            message = f"this goes round {count:,} times, and the lesson allows {times:g}"
            raise _Failed(TileBasicError(message, hint="work on whole arrays at once"))

    def _at_most(self, measure: str, times: float = 1) -> None:
        name = measure.lower()
        if name not in MEASURES:
            hint = f"the measures are {', '.join(MEASURES)}"
            raise TileBasicError(f"there is no measure called {measure}", hint=hint)
        if not self._case.launches:
            raise TileBasicError("AtMost comes after the launches that it measures")
        self._end_case()
        own, par = self._costs[name] = self._cost(name)
        what, advice, spell = MEASURES[name]
        if own > times * par:
            limit = "par" if times == 1 else f"{times:g} times par"
            message = f"{what} is {spell(own)}, and par is {spell(par)}"
            raise _Failed(TileBasicError(f"{message}; this lesson allows {limit}", hint=advice))

    def _cost(self, name: str) -> tuple[int, int]:
        """The answer's and the solution's, on the launches of this case."""
        launches = self._case.launches
        if not self._measured or self._measured[0] != len(launches):
            keys = [call.routine.node.name.key for call in launches]
            if not keys or not all(key in self._lesson.entries for key in keys):
                return 0, 0  # a FUNCTION launched kernels of its own, which have no counterparts
            shapes = [_sketch(x) for c in launches for x in c.args if not isinstance(x, float)]
            self.deadline.restart()
            with contextlib.redirect_stdout(io.StringIO()):
                par = self._ask_solution(
                    ", ".join(shapes), launches, lambda calls: measure(calls, self.deadline)
                )
                if par is None:
                    return 0, 0
                with self._blaming_the_answer():
                    own = measure(launches, self.deadline)
            self._measured = len(launches), own, par
        return self._measured[1][name], self._measured[2].get(name, 0)

    def _ask_solution(
        self,
        question: str,
        launches: Sequence[KernelCall],
        work: Callable[[list[KernelCall]], Mapping[str, int]],
    ) -> dict[str, int] | None:
        """`work` gets the launches as the solution's. None if a published lesson cannot say."""
        key = f"case {len(self._cases)}: {question}"
        if key not in self._par and self._solution:
            routines = self._solution.routines
            calls = [c._replace(routine=routines[c.routine.node.name.key]) for c in launches]
            self._par[key] = dict(work(calls))
        self.has_lacked_par |= key not in self._par
        return self._par.get(key)

    def _any_size(self, name: str) -> None:
        if not self._case.launches:
            raise TileBasicError("AnySize comes after the launches that it looks at")
        self._end_case()
        for call, report in zip(self._case.launches, self._case.reports, strict=True):
            node = call.routine.node
            if any(x in report.launch.recording.lowered.fixed for x in self._extents(call, name)):
                message = f"{node.name.text} needs {name} to be a constant, as a tile's extent is"
                raise _Failed(TileBasicError(message, node.name.span, _SIZE_HINT.format(name)))
            if node.name.key in self._lesson.entries:
                self._refuse_limits(call, name)

    def _refuse_limits(self, call: KernelCall, size: str) -> None:
        node = call.routine.node
        question = f"limits of {node.name.key} in {size}"
        allowed = self._ask_solution(question, [call], lambda own: self._limits(own[0], size))
        for at, limit in self._limits(call, size).items():
            if allowed is not None and at not in allowed:
                message = (
                    f"however large {size} is, {node.name.text} stops after "
                    f"{limit:,} elements of {node.parameters[int(at)].name.text}"
                )
                hint = f"let the grid or a loop grow with {size}; TILES counts an array's tiles"
                raise _Failed(TileBasicError(message, node.name.span, hint))

    def _extents(self, call: KernelCall, size: str) -> list[Origin]:
        node = call.routine.node
        places = _places_of(size, self._lesson.entries.get(node.name.key, node))
        return [Origin("extent", node.parameters[at].name.key, axis) for at, axis in places]

    def _limits(self, call: KernelCall, size: str) -> dict[str, int]:
        """How far the call can get in each array that it stops short in, by the array's place."""
        keys = [parameter.name.key for parameter in call.routine.node.parameters]
        found = reaches(call, self._extents(call, size))
        furthest = {keys.index(key): max(each, default=math.inf) for key, each in found.items()}
        return {str(at): int(reach) for at, reach in furthest.items() if reach < math.inf}

    def _beyond(self, name: str) -> int:
        if not self._case.launches:
            raise TileBasicError("Beyond comes after the launches that it looks at")
        found = (reaches(call, self._extents(call, name)) for call in self._case.launches)
        every = (reach for arrays in found for each in arrays.values() for reach in each)
        return int(max((reach for reach in every if reach <= _MOST_BEYOND), default=0))

    def _require(self, word: str) -> None:
        self._end_case()
        if not self._uses(word):
            raise _Failed(TileBasicError(f"this lesson is about {word}, so the answer must use it"))

    def _forbid(self, word: str) -> None:
        if uses := self._uses(word):
            raise _Failed(TileBasicError(f"this lesson is to be done without {word}", uses[0].span))

    def _uses(self, word: str) -> list[ast.Node]:
        """A built-in that is called, or a statement that starts with the word."""
        nodes = answer.nodes_used(self._program, list(self._lesson.entries))
        return [node for node in nodes if _usual(_word_of(node)) == _usual(word.upper())]


def _places_of(size: str, node: ast.Definition) -> list[tuple[int, int]]:
    """Each parameter and axis that has this size. An answer may have renamed it."""
    places = [
        (at, axis)
        for at, parameter in enumerate(node.parameters)
        for axis, extent in enumerate(parameter.extents or ())
        if isinstance(extent, ast.Name) and extent.key == size.upper()
    ]
    if not places:
        raise TileBasicError(f"{node.name.text} has no size called {size}")
    return places


def _word_of(node: ast.Node) -> str:
    if isinstance(node, ast.Call) and isinstance(node.callee, ast.Name):
        return node.callee.key
    return type(node).__name__.upper() if isinstance(node, ast.Statement) else ""


def _usual(key: str) -> str:
    """SQRT is SQR."""
    return BUILTINS[key].name if key in BUILTINS else key


def _sketch(value: Any) -> str:
    if getattr(value, "shape", ()) and hasattr(value, "dtype"):
        return f"array of {format_shape(value.shape)}"
    return format_constant(value)
