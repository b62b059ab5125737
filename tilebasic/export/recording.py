"""Records the launch plans that an export holds.

The first is for the arguments given, with guards that ask only for what its code assumes. A few
things make a launch differ whatever the code, such as an empty grid. So sizes of 0, of 1 and of one
vector are tried too, and so are integers of each sign. They get plans of their own where those so
far do not take them.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from tilebasic.devices.base import Device
from tilebasic.devices.tape import FIRST_INPUT
from tilebasic.errors import Span, TileBasicError
from tilebasic.export.interface import Parameter
from tilebasic.host.interpreter import Interpreter
from tilebasic.host.symbolic import DryBuilder
from tilebasic.ir.core import Shape
from tilebasic.ir.symbols import generalising, peek
from tilebasic.operations.builder import flatten
from tilebasic.runtime.arrays import new_array
from tilebasic.runtime.launcher import Launcher
from tilebasic.runtime.plans import LaunchPlan
from tilebasic.runtime.purity import EFFECTS
from tilebasic.runtime.recorder import NotRecordable, Recorder, record
from tilebasic.runtime.words import ArrayKind, Description
from tilebasic.syntax import ast
from tilebasic.values.core import HostArray, Routine

_ONLY_LAUNCHES = "an exported FUNCTION may only look at sizes, make arrays and launch kernels"
_VECTOR_BYTES, _MOST_PLANS = 16, 48

_Alternatives = tuple[set[int], list[int]]  # the places of some words, and values to try in them


class _Blaming(Interpreter):
    def execute(self, node: ast.Statement) -> None:
        self._blaming(node.span, super().execute, node)

    def evaluate(self, node: ast.Expr) -> Any:
        return self._blaming(node.span, super().evaluate, node)

    @staticmethod
    def _blaming(span: Span, action: Any, node: ast.Node) -> Any:
        try:
            return action(node)
        except NotRecordable:
            message = "this needs an array's elements on the host, so it cannot be exported"
            raise TileBasicError(message, span, _ONLY_LAUNCHES) from None


class Recording:
    """The values are the arguments that `names` has, then arrays for results, and then OVER's."""

    def __init__(self, routine: Routine, names: Sequence[str], over: int, device: Device) -> None:
        self._routine, self._names, self._over, self._device = routine, list(names), over, device
        self.results: list[HostArray] = []  # arrays like those that a FUNCTION returned
        self._error: TileBasicError | None = None

    def plan(self, described: Description) -> LaunchPlan:
        routine = self._routine
        for node in ast.statements(routine.node.body):
            if isinstance(routine.node, ast.Function) and isinstance(node, EFFECTS):
                raise TileBasicError("this cannot be exported", node.span, _ONLY_LAUNCHES)
        names = [*self._names, *map(str, range(len(self.results)))]
        with generalising():
            plan = record(routine, names, self._over, described, self._device, self._dry_run)
        if plan.interprets:
            message = f"{routine.name} cannot be exported"
            raise self._error or TileBasicError(message, routine.node.name.span, _ONLY_LAUNCHES)
        if plan.playback.handlers:
            message = f"{routine.name} takes a scalar of a narrow float type, which C cannot pass"
            raise TileBasicError(message, routine.node.name.span, "declare it AS F32")
        return plan

    def _dry_run(
        self, recorder: Recorder, routine: Routine, _: object, named: Mapping[str, Any], over: Shape
    ) -> None:
        given = {name: named[name] for name in self._names}
        if isinstance(routine.node, ast.Kernel):
            recorder.launch(routine, [], given, over)
            return
        launcher = Launcher(self._device, recorder.launch)
        interpreter = _Blaming(launcher, builder=DryBuilder(launcher, recorder, True))
        try:
            result = interpreter.call_from_python(routine, [], given)
            for at, value in enumerate([] if result is None else flatten([result])):
                if not (isinstance(value, HostArray) and value.shape):
                    message = f"{routine.name} must return only arrays to be exported"
                    raise TileBasicError(message, routine.node.name.span)
                if (target := named.get(str(at))) is None:
                    self.results[at:] = [new_array(value.dtype, tuple(map(peek, value.shape)))]
                elif target.shape == value.shape:
                    recorder.copy(target, value)
                else:
                    raise TileBasicError("the result has another shape")
        except TileBasicError as error:
            self._error = error
            raise

    def plans(self, described: Description, parameters: Sequence[Parameter]) -> list[LaunchPlan]:
        plans = [self.plan(described)]
        example = described.words
        for words in _edge_cases(example, _alternatives(parameters, plans[0])):
            is_taken = any(plan.playback.check(words) is not None for plan in plans)
            if not is_taken and len(plans) < _MOST_PLANS:
                described.words = words
                with suppress(TileBasicError):  # such a call is an error from Python too
                    plans.append(self.plan(described))
        described.words = example
        return plans


def describe(values: Sequence[Any]) -> Description:
    """Each storage gets an address of its own, far from the others and as aligned as it is."""
    storages: dict[object, int] = {}

    def locate(x: Any) -> Any:
        if not isinstance(x, HostArray):
            return None
        if x.nesting:
            raise TileBasicError("an array with a nested layout is no DLTensor", hint="RESHAPE it")
        storage = getattr(x.storage, "base", x.storage)
        start = storages.setdefault(storage, len(storages) + 1 << 50)
        skew = getattr(storage, "start", 0) % _VECTOR_BYTES  # of memory that Python has lent
        return start + skew + x.offset * x.dtype.size, x.dtype, x.shape, x.strides, x.readonly, None

    return Description(values, locate, from_lists=True)


def _alternatives(parameters: Sequence[Parameter], plan: LaunchPlan) -> list[_Alternatives]:
    """Sizes that must be equal change together. A word that a guard fixes does not change."""
    vectors, changes = dict[int, int](), list[_Alternatives]()
    for _, kind, first, example in parameters:
        if isinstance(kind, ArrayKind):
            for axis, stride in enumerate(example[1 + kind.rank :]):
                vectors[first + 1 + axis] = _VECTOR_BYTES // kind.dtype.size if stride == 1 else 1
        elif kind.dtype.is_integer:
            others = [
                x for x in (1, -1, 1 << 40) if kind.dtype.limits[0] <= x <= kind.dtype.limits[1]
            ]
            changes.append(({first}, others))
    tape, groups = plan.playback, {at: {at} for at in vectors}
    equalities, fixed = {}, set()
    for operation, result, operands in tape.instructions[: tape.first_step]:
        places = [x - FIRST_INPUT for x in operands]
        if operation == "eq" and groups.keys() >= set(places):
            equalities[result] = places
        elif operation == "guard" and operands[1] == operands[2]:
            fixed.add(places[0])
            if operands[0] in equalities and tape.constants[~operands[1]]:
                joined = set.union(*(groups[at] for at in equalities[operands[0]]))
                groups |= dict.fromkeys(joined, joined)
    words = {p.first + at: word for p in parameters for at, word in enumerate(p.example)}
    for at, group in groups.items():
        if at == min(group):  # its least size is no less aligned than the example's
            changes.append((group, [math.gcd(words[at], max(vectors[x] for x in group)), 0]))
    return [(places, values) for places, values in changes if not places & fixed]


def _edge_cases(example: list[int], alternatives: Sequence[_Alternatives]) -> Iterator[list[int]]:
    """With one thing changed, then two, three and all. Strides stay, as they do in a slice."""
    for count in sorted({1, 2, 3, len(alternatives)}):
        for chosen in itertools.combinations(alternatives, count):
            for values in itertools.product(*(x if count < 4 else x[:1] for _, x in chosen)):
                pairs = zip(chosen, values, strict=True)
                changes = {at: value for (places, _), value in pairs for at in places}
                yield [changes.get(at, word) for at, word in enumerate(example)]
