"""Launches kernels on the host's arrays."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache, partial
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tilebasic.devices.base import Device
from tilebasic.evaluator.builtin import Builtin
from tilebasic.ir.core import Shape
from tilebasic.operations.builder import flatten
from tilebasic.runtime.arrays import from_numpy, is_whole_storage, movable, new_storage
from tilebasic.runtime.devices import find_device
from tilebasic.runtime.locks import compiling
from tilebasic.runtime.plans import Caller, LaunchPlan, PlanTable
from tilebasic.runtime.purity import only_launches
from tilebasic.runtime.storage import Placement, Storage
from tilebasic.runtime.variants import current_variants
from tilebasic.runtime.words import Description, Located, is_bare, located
from tilebasic.semantics.dtypes import DType
from tilebasic.syntax import ast
from tilebasic.values.core import HostArray, NotGiven, Routine, is_final

if TYPE_CHECKING:
    from tilebasic.devices.tape import Frame
    from tilebasic.runtime.recorder import DryRun, Recorder

Made = tuple[HostArray, ...]  # the OUT arrays that a call left out

# How a tool sees each launch: its kernel, arguments, named arguments and OVER. It gives None to let
# the launch go ahead, or else stands in for it.
Observer = Callable[[Routine, Sequence[Any], Mapping[str, Any], Shape], Made | None]

_MOST_LAPS = 32  # of a loop that is recorded at once: see `LongLoop`
INTERPRET = object()  # in place of the result of a call that has no plan


class CallForm(NamedTuple):
    """The last item of a call's tuple, which says what the ones before it are."""

    names: tuple[str, ...]  # of the arguments that follow the positional ones
    over: int  # how many extents follow those
    is_element: bool  # the call is `F(…)[0]`, which a plan may give with no array made


form_of = cache(CallForm)  # machine code knows one by its address
_ROUTED = (HostArray, int, float, np.generic, str, DType, NotGiven, Routine, Builtin, tuple)

# By ids, since a routine is slow to hash. An entry holds its own, so that no other takes the id.
Callers = dict[int, tuple[Caller, Routine]]


def _plans_of(routine: Routine) -> PlanTable | None:
    """They outlast a run, since recording a FUNCTION of many launches takes a while."""
    if isinstance(routine.node, ast.Kernel):
        return current_variants(routine).plans
    if not only_launches(routine):
        return None
    plans = routine.kept(_new_plans)
    if plans.lookups.has_changed():
        plans.clear()
    return plans


def _new_plans(routine: Routine) -> PlanTable:
    return PlanTable()


class Launcher:
    def __init__(
        self, device: str | Device | Placement | None = None, *observers: Observer
    ) -> None:
        self._wanted = None if isinstance(device, Placement) else device
        self._place = device if isinstance(device, Placement) else None
        self.observers = list(observers)
        self.settled: Callers | None = None  # set by an owner that knows of every redefinition

    @property
    def place(self) -> Placement:
        """The device is not looked for until this is first asked."""
        if self._place is None:
            self._place = Placement(find_device(self._wanted))
        return self._place

    def synchronize(self) -> None:
        if self._place:
            self._place.device.synchronize()

    def call(
        self, routine: Routine, args: Sequence[Any], keywords: Mapping[str, Any], over: Shape = ()
    ) -> Made:
        """Launch a kernel."""
        form = form_of(tuple(keywords), len(over), False)
        return self.caller(routine)((*args, *keywords.values(), *over, form)) or ()

    def caller(self, routine: Routine, dry_run: "DryRun | None" = None) -> Caller:
        """It serves while nothing is redefined and no tool starts. A FUNCTION needs `dry_run`."""
        if dry_run and (self.observers or self.settled is None or not self._place):
            return _interpreted
        if self.observers:
            return partial(self._observed, routine)
        if self.settled is None:
            return partial(self._call, routine, current_variants(routine).plans, _launch)
        if not (found := self.settled.get(id(routine))):
            found = self.settled[id(routine)] = self._new_caller(routine, dry_run), routine
        return found[0]

    def _new_caller(self, routine: Routine, dry_run: "DryRun | None") -> Caller:
        if not (plans := _plans_of(routine)):
            return _interpreted
        general = partial(self._call, routine, plans, dry_run or _launch)
        if not self.place.device.uses_llvm:
            return general
        with compiling:  # as in `find_plan`
            from tilebasic.runtime import native
        return native.caller(plans.routes, general, self.place)

    @np.errstate(all="ignore")  # as in `find_plan`
    def _observed(self, kernel: Routine, given: tuple[Any, ...]) -> object:
        *values, (names, over, is_element) = given
        if is_element:
            return INTERPRET
        end = len(values) - over
        args, named = values[: end - len(names)], values[end - len(names) : end]
        keywords, extents = dict(zip(names, named, strict=True)), tuple(values[end:])
        for observer in self.observers:
            if (made := observer(kernel, args, keywords, extents)) is not None:
                return made
        return self._call(kernel, current_variants(kernel).plans, _launch, given)

    def _call(
        self, routine: Routine, plans: PlanTable, dry_run: "DryRun", given: tuple[Any, ...]
    ) -> Any:
        """In Python, which then tells the machine code how to do the same."""
        (*values, (names, over, is_element)), place = given, self.place
        if is_element and place.device.memory:
            return INTERPRET
        dry_run = _giving_element(dry_run) if is_element else dry_run
        if isinstance(routine.node, ast.Kernel):
            values = [x if type(x) is HostArray else as_argument(x) for x in values]
        elif not all(map(is_bare, flatten(values))):
            return INTERPRET
        away: dict[Storage, int] = {}
        described = Description(values, partial(_locate, place.device, away))
        patience = not is_final(routine.resolve)
        found = find_plan(plans, routine, names, described, place.device, dry_run, over, patience)
        if not found:
            return INTERPRET
        plan, frame = found
        if any(_has_shadows(described.arrays[at]) for at in plan.assigned):
            return INTERPRET
        _bring(plan, frame, described.arrays, place)
        if place.device.uses_llvm and not (away or self.observers or self.settled is None):
            _add_route(plans, given, frame, described, plan, place)
        if plan.interprets:
            return INTERPRET
        return plan.run(frame, place.stream, partial(_make, place))


def as_result(made: Made | None) -> HostArray | Made | None:
    """The OUT array that a launch made, a tuple of several, or None."""
    return made[0] if made and len(made) == 1 else made or None


def _has_shadows(array: HostArray) -> bool:
    """A copy must keep marks and unrounded elements, which only the host has."""
    return array.storage.exact is not None or array.storage.marks is not None


def _interpreted(*_: object) -> object:
    return INTERPRET


def _add_route(
    plans: PlanTable,
    given: tuple[Any, ...],
    frame: "Frame",
    described: Description,
    plan: LaunchPlan,
    place: Placement,
) -> None:
    """Its arrays were on the device, so the machine code has missed it for want of a route."""
    from tilebasic.runtime import native

    def finish(address: int, stopped_before: int, place: Placement) -> Any:
        return plan.finish(address, stopped_before, partial(_make, place))

    values = tuple(islice(native.listed(given), native.MOST_VALUES + 1))
    is_usual = not (plan.assigned or plan.waits) and all(isinstance(x, _ROUTED) for x in values)
    if is_usual and native.may_route(values, frame):
        ending = _interpreted if plan.interprets else finish
        native.add_route(plans.routes, given, frame, described, plan, ending, place)


def _bring(plan: LaunchPlan, frame: "Frame", arrays: Sequence[HostArray], place: Placement) -> None:
    """Moves the arrays that the plan uses to the device, and tells it where they are."""
    for at, register, is_written, is_overwritten in plan.uses:
        array = arrays[at]
        storage = movable(array)
        if is_overwritten and storage.is_new and is_whole_storage(array):
            is_shared = sum(movable(other) is storage for other in arrays) > 1
            storage.starts_as_zeros &= is_shared
        start, _ = storage.pointer(place, is_written)
        frame[register] = start + array.offset * array.dtype.size


def _make(
    place: Placement, dtype: DType, shape: Sequence[int], strides: Sequence[int], zeroed: bool
) -> tuple[HostArray, int]:
    storage = new_storage(dtype, math.prod(shape), zeroed)
    address, _ = storage.pointer(place, True)
    return HostArray.over(storage, dtype, tuple(shape), tuple(strides)), address


def find_plan(
    plans: PlanTable,
    routine: Routine,
    names: Collection[str],
    described: Description,
    device: Device,
    dry_run: "DryRun",
    over: int = 0,
    patience: int = 0,
) -> tuple[LaunchPlan, "Frame"] | None:
    """The plan that suits a call, recorded if need be. None if that is not worth doing yet.

    The values are the arguments, the last of which have `names`, and then `over` extents.
    """
    key = (device, dry_run, over, *names, *described.kinds)
    found = plans.find(key, described.words)
    is_due = bool(found and (waits := found[0].waits) and next(waits, None) is None)
    is_kernel = isinstance(routine.node, ast.Kernel)
    if is_due or (not found and (is_kernel or plans.is_worth_recording(key, patience))):
        most_laps = math.inf if is_due or is_final(routine.resolve) else _MOST_LAPS
        with compiling:  # a child forked in the middle of an import would wait for it for ever
            from tilebasic.runtime.recorder import record

        with np.errstate(all="ignore"):  # translated code, which traps overflow, may be calling
            plan = record(routine, names, over, described, device, dry_run, most_laps)
        found = plans.add(key, described.words, plan)
    return found


def _launch(
    recorder: "Recorder",
    kernel: Routine,
    args: Sequence[Any],
    named: Mapping[str, Any],
    over: Shape,
) -> Made | None:
    return recorder.launch(kernel, args, named, over) or None


@cache
def _giving_element(dry_run: "DryRun") -> "DryRun":
    def run(recorder: "Recorder", routine: Routine, *arguments: Any) -> HostArray:
        from tilebasic.runtime.recorder import NotRecordable

        result = dry_run(recorder, routine, *arguments)
        result = as_result(result) if isinstance(routine.node, ast.Kernel) else result
        if type(result) is not HostArray or result.shape != (1,):
            raise NotRecordable
        return result.but(shape=(), strides=())

    return run


def as_argument(value: Any) -> Any:
    """The result of one of the host's expressions is NumPy's."""
    if not isinstance(value, np.ndarray):
        return value
    return from_numpy(value) if value.ndim else value[()]


def _locate(device: Device, away: dict[Storage, int], value: Any) -> Located | None:
    """`away` numbers the storages that are not on the device yet, for stand-in addresses."""
    if not isinstance(value, HostArray):
        return None
    storage = movable(value)
    if (start := storage.address(device)) >> 63 > 0:
        start = -(away.setdefault(storage, len(away) + 1) << 50)
    return located(value, start)
