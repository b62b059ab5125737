"""Records the launch plans that an export holds.

The first is for the arguments given, with guards that ask only for what its code assumes. A few
things make a launch differ whatever the code, such as an empty grid. So sizes of 0, of 1 and of one
vector are tried too, as slices and as dense arrays, and so are integers of each sign. They get
plans of their own where those so far do not take them. A plan holds for one value of each BOOL,
so all this is done for each setting of those.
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
from tilebasic.ir.symbols import compute, generalising, peek
from tilebasic.operations.builder import flatten
from tilebasic.operations.symbolic import unwrapped
from tilebasic.runtime.arrays import movable, new_array
from tilebasic.runtime.launcher import Launcher
from tilebasic.runtime.plans import LaunchPlan
from tilebasic.runtime.purity import EFFECTS
from tilebasic.runtime.recorder import NotRecordable, Recorder, record
from tilebasic.runtime.strides import axis_order, dense_strides, overlaps_itself, reach
from tilebasic.runtime.words import ArrayKind, Description, Located, located
from tilebasic.semantics.dtypes import I64, U64
from tilebasic.syntax import ast
from tilebasic.values.core import HostArray, Routine

_ONLY_LAUNCHES = "an exported FUNCTION may only look at sizes, make arrays and launch kernels"
_VECTOR_BYTES, _MOST_PLANS, _MOST_FLAGS = 16, 48, 6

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
    """The values are the arguments that `names` has, then arrays for results, and then OVER's.

    The `flags` among the names are BOOLs, given as 0 or 1.
    """

    def __init__(
        self,
        routine: Routine,
        names: Sequence[str],
        flags: Sequence[str],
        over: int,
        device: Device,
    ) -> None:
        if len(flags) > _MOST_FLAGS:
            message = f"an export can take {_MOST_FLAGS} BOOLs, but this call has {len(flags)}"
            raise TileBasicError(message, hint="leave some to their defaults, or pass integers")
        self._flags = flags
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
        given |= {name: bool(unwrapped(given[name])) for name in self._flags}
        if isinstance(routine.node, ast.Kernel):
            recorder.launch(routine, [], given, over)
            return
        launcher = Launcher(self._device, recorder.launch)
        interpreter = _Blaming(launcher, builder=DryBuilder(launcher, recorder, True))
        try:
            result = interpreter.call_from_python(routine, [], given)
            values: list[Any] = [] if result is None else list(flatten([result]))
            if not all(isinstance(value, HostArray) and value.shape for value in values):
                message = f"{routine.name} must return only arrays to be exported"
                raise TileBasicError(message, routine.node.name.span)
            if not (targets := [x for name, x in named.items() if name not in given]):
                self.results = [new_array(x.dtype, tuple(map(peek, x.shape))) for x in values]
                return
            if [(x.dtype, x.shape) for x in targets] != [(x.dtype, x.shape) for x in values]:
                raise TileBasicError("the results have other types or shapes")
            if not _are_separate(targets, values, self._device):
                raise TileBasicError("the results overlap")
            for target, value in zip(targets, values, strict=True):
                recorder.copy(target, value)
        except TileBasicError as error:
            self._error = error
            raise

    def plans(self, described: Description, parameters: Sequence[Parameter]) -> list[LaunchPlan]:
        example = described.words
        places = [parameter.first for parameter in parameters if parameter.is_flag]
        _, *others = itertools.product(*((example[at], 1 - example[at]) for at in places))
        plans = self._plans_near(described, parameters)
        for setting in others:
            changes = dict(zip(places, setting, strict=True))
            described.words = [changes.get(at, word) for at, word in enumerate(example)]
            with suppress(TileBasicError):  # C is then told which value the code needs
                plans += self._plans_near(described, parameters)
        described.words = example
        return plans

    def _plans_near(
        self, described: Description, parameters: Sequence[Parameter]
    ) -> list[LaunchPlan]:
        plans = [self.plan(described)]
        example = described.words
        slices = _edge_cases(example, _alternatives(parameters, plans[0]))
        for words in (x for each in slices for x in (each, _made_dense(each, parameters))):
            if len(plans) == _MOST_PLANS:
                break
            if all(plan.playback.check(words) is None for plan in plans):
                described.words = words
                with suppress(TileBasicError):  # such a call is an error from Python too
                    plans.append(self.plan(described))
        return plans


def _are_separate(targets: list[HostArray], sources: list[HostArray], device: Device) -> bool:
    """Whether no target overlaps itself, another target or a source."""

    def span(x: HostArray) -> list[int]:
        start = movable(x).address(device)
        return [start + (x.offset + end) * x.dtype.size for end in reach(x.shape, x.strides)]

    written, read = ([span(x) for x in arrays if 0 not in x.shape] for arrays in (targets, sources))
    pairs = (*itertools.combinations(written, 2), *itertools.product(written, read))
    meet = (compute("lt", a[0], b[1]) & compute("lt", b[0], a[1]) for a, b in pairs)
    return not any(meet) and not any(overlaps_itself(x.shape, x.strides) for x in targets)


def describe(values: Sequence[Any]) -> Description:
    """Each storage gets an address of its own, far from the others and as aligned as it is."""
    storages: dict[object, int] = {}

    def locate(x: object) -> Located | None:
        if not isinstance(x, HostArray):
            return None
        if x.nesting:
            raise TileBasicError("an array with a nested layout is no DLTensor", hint="RESHAPE it")
        storage = movable(x)
        start = storages.setdefault(storage, len(storages) + 1 << 50)
        skew = getattr(storage, "start", 0) % _VECTOR_BYTES  # of memory that Python has lent
        return located(x, start + skew)

    return Description(values, locate, from_lists=True)


def _alternatives(parameters: Sequence[Parameter], plan: LaunchPlan) -> list[_Alternatives]:
    """Sizes that must be equal change together. A word that a guard fixes does not change."""
    vectors, changes = dict[int, int](), list[_Alternatives]()
    for _, kind, first, example in parameters:
        if isinstance(kind, ArrayKind):
            for axis, stride in enumerate(example[1 + kind.rank :]):
                vectors[first + 1 + axis] = _VECTOR_BYTES // kind.dtype.size if stride == 1 else 1
        elif kind.dtype.is_integer:
            low, high = (I64 if kind.dtype is U64 else kind.dtype).limits  # of its word
            changes.append(({first}, [x for x in (1, -1, 1 << 40, -1 << 40) if low <= x <= high]))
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
    """With none changed, then one, two, three and all. Strides stay, as they do in a slice."""
    for count in sorted({0, 1, 2, 3, len(alternatives)}):
        for chosen in itertools.combinations(alternatives, count):
            for values in itertools.product(*(x if count < 4 else x[:1] for _, x in chosen)):
                pairs = zip(chosen, values, strict=True)
                changes = {at: value for (places, _), value in pairs for at in places}
                yield [changes.get(at, word) for at, word in enumerate(example)]


def _made_dense(words: list[int], parameters: Sequence[Parameter]) -> list[int]:
    """A stride that is never stepped along stays the example's, as it does in a call from C."""
    dense = list(words)
    for _, kind, first, example in parameters:
        if isinstance(kind, ArrayKind):
            rank = kind.rank
            shape = tuple(words[first + 1 : first + 1 + rank])
            order = axis_order(tuple(example[1 : 1 + rank]), tuple(example[1 + rank :]))
            for axis, stride in enumerate(dense_strides(shape, order)):
                if shape[axis] > 1 and 0 not in shape:
                    dense[first + 1 + rank + axis] = stride
    return dense
