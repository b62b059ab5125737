"""Launches kernels on the host's arrays."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from tilebasic.devices.base import Device
from tilebasic.errors import Span
from tilebasic.ir.core import Shape
from tilebasic.operations.builder import flatten
from tilebasic.runtime.arrays import from_numpy, is_whole_storage, movable, new_storage
from tilebasic.runtime.devices import find_device
from tilebasic.runtime.locks import compiling
from tilebasic.runtime.plans import LaunchPlan, PlanTable
from tilebasic.runtime.purity import only_launches
from tilebasic.runtime.repeats import INTERPRET, remember
from tilebasic.runtime.storage import Placement, Storage
from tilebasic.runtime.variants import current_variants
from tilebasic.runtime.words import Description, Located, is_bare, located
from tilebasic.semantics.dtypes import DType
from tilebasic.syntax import ast
from tilebasic.values.core import HostArray, Routine, is_final

if TYPE_CHECKING:
    from tilebasic.devices.tape import Frame
    from tilebasic.runtime.recorder import DryRun, Recorder

Made = tuple[HostArray, ...]  # the OUT arrays that a call left out

# How a tool sees each launch: its kernel, arguments, named arguments and OVER. It gives None to let
# the launch go ahead, or else stands in for it.
Observer = Callable[[Routine, Sequence[Any], Mapping[str, Any], Shape], Made | None]


class Settled:
    """What stays true for as long as nothing is redefined."""

    def __init__(self) -> None:
        # By id, since a routine is slow to hash. An entry holds it, so that no other takes the id.
        self.plans: dict[int, tuple[PlanTable | None, Routine]] = {}

    def find(self, routine: Routine) -> tuple[PlanTable | None, Routine]:
        return self.plans.setdefault(id(routine), (_plans_of(routine), routine))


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
        self.settled: Settled | None = None  # set by an owner that knows of every redefinition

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
        self,
        routine: Routine,
        args: Sequence[Any],
        keywords: Mapping[str, Any],
        over: Shape = (),
        site: Span | None = None,
    ) -> Made:
        """Launch a kernel. Calls at one `site` are expected to take the same plan."""
        if self.observers and (made := self._observed(routine, args, keywords, over)) is not None:
            return made
        settled, place = self.settled or Settled(), self._place or self.place
        plans, _ = settled.plans.get(id(routine)) or settled.find(routine)
        assert plans
        key: tuple[object, ...]
        given, key = args, (id(site),)
        if keywords or over:
            given, key = (*args, *keywords.values(), *over), (*key, len(over), *keywords)
        for _, _, repeat in plans.repeats.get(key, ()):
            if (made := repeat(given, place, self._make)) is not NotImplemented:
                return made or ()
        values, device = (
            [x if type(x) is HostArray else as_argument(x) for x in given],
            place.device,
        )
        described = Description(values, partial(_locate, device, {}))
        found = find_plan(plans, routine, keywords, described, device, _launch, len(over))
        assert found, "a kernel's launch can always be recorded"
        remember(plans, key, found[0], given, device)
        return self._run(*found, described.arrays) or ()

    @np.errstate(all="ignore")  # as in `find_plan`
    def _observed(
        self, routine: Routine, args: Sequence[Any], keywords: Mapping[str, Any], over: Shape
    ) -> Made | None:
        for observer in self.observers:
            if (made := observer(routine, args, keywords, over)) is not None:
                return made
        return None

    def call_function(
        self,
        routine: Routine,
        args: Sequence[Any],
        keywords: Mapping[str, Any],
        dry_run: "DryRun",
        site: Span | None,
    ) -> Any:
        """Call a FUNCTION by a plan, or give `INTERPRET`."""
        settled, place = self.settled, self._place
        if self.observers or not settled or not place:
            return INTERPRET
        plans, _ = settled.plans.get(id(routine)) or settled.find(routine)
        if not plans:
            return INTERPRET
        values, key = (*args, *keywords.values()) if keywords else args, (id(site), *keywords)
        for _, _, repeat in plans.repeats.get(key, ()):
            if (result := repeat(values, place, self._make)) is not NotImplemented:
                return result
        if not all(map(is_bare, flatten(values))):
            return INTERPRET
        device, patience = place.device, not is_final(routine.resolve)
        described = Description(values, partial(_locate, device, {}))
        found = find_plan(plans, routine, keywords, described, device, dry_run, 0, patience)
        if found:
            remember(plans, key, found[0], values, device)
        return (
            INTERPRET if not found or found[0].interprets else self._run(*found, described.arrays)
        )

    def _run(self, plan: LaunchPlan, frame: "Frame", arrays: Sequence[HostArray]) -> Any:
        place, owners = self.place, []
        for at, register, is_written, is_overwritten in plan.uses:
            array = arrays[at]
            storage = movable(array)
            if is_overwritten and storage.is_new and is_whole_storage(array):
                is_shared = sum(movable(other) is storage for other in arrays) > 1
                storage.starts_as_zeros &= is_shared
            start, owner = storage.pointer(place, is_written)
            frame[register] = start + array.offset * array.dtype.size
            owners.append(owner)
        return plan.run(frame, place.stream, self._make)

    def _make(
        self, dtype: DType, shape: Sequence[int], strides: Sequence[int], zeroed: bool
    ) -> tuple[HostArray, int]:
        storage = new_storage(dtype, math.prod(shape), zeroed)
        address, _ = storage.pointer(self._place or self.place, True)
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
    key = (device, over, *names, *described.kinds)
    found = plans.find(key, described.words)
    if not found and (
        isinstance(routine.node, ast.Kernel) or plans.is_worth_recording(key, patience)
    ):
        with compiling:  # a child forked in the middle of an import would wait for it for ever
            from tilebasic.runtime.recorder import record

        with np.errstate(all="ignore"):  # translated code, which traps overflow, may be calling
            plan = record(routine, names, over, described, device, dry_run)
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
