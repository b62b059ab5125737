"""Launches kernels on the host's arrays."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from tilebasic.devices.base import Device
from tilebasic.errors import TileBasicError
from tilebasic.ir.core import Shape
from tilebasic.operations.builder import flatten
from tilebasic.runtime.arrays import fine, from_numpy, is_whole_storage, movable, strided_array
from tilebasic.runtime.devices import find_device
from tilebasic.runtime.locks import compiling
from tilebasic.runtime.plans import LaunchPlan, PlanTable
from tilebasic.runtime.purity import only_launches
from tilebasic.runtime.repeats import Repeat, repeat_key
from tilebasic.runtime.storage import Placement, Storage
from tilebasic.runtime.variants import current_variants
from tilebasic.runtime.words import Description, Located, is_bare
from tilebasic.semantics.dtypes import DType
from tilebasic.syntax import ast
from tilebasic.values.core import HostArray, Routine

if TYPE_CHECKING:
    from tilebasic.devices.tape import Frame
    from tilebasic.runtime.recorder import DryRun, Recorder

_MOST_REPEATS = 64  # for each kernel

Made = tuple[HostArray, ...]  # the OUT arrays that a call left out

# How a tool sees each launch: its kernel, arguments, named arguments and OVER. It gives None to let
# the launch go ahead, or else stands in for it.
Observer = Callable[[Routine, Sequence[Any], Mapping[str, Any], Shape], Made | None]


class Settled:
    """What stays true for as long as nothing is redefined."""

    def __init__(self) -> None:
        self.variants_of = cache(current_variants)
        self.function_plans = cache(_function_plans)


def _function_plans(routine: Routine) -> PlanTable | None:
    """They outlast a run, since recording a FUNCTION of many launches takes a while."""
    if not (routine.kept(only_launches) if _is_final(routine) else only_launches(routine)):
        return None
    plans = routine.kept(_new_plans)
    if plans.lookups.has_changed():
        plans.clear()
    return plans


def _new_plans(routine: Routine) -> PlanTable:
    return PlanTable()


def _is_final(routine: Routine) -> bool:
    """Whether nothing that it uses can be redefined, as in the library."""
    return getattr(routine.resolve, "is_final", False)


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
        self, routine: Routine, args: Sequence[Any], keywords: Mapping[str, Any], over: Shape = ()
    ) -> Made:
        for observer in self.observers:
            if (made := observer(routine, args, keywords, over)) is not None:
                return made
        variants = (self.settled.variants_of if self.settled else current_variants)(routine)
        given = (*args, *keywords.values(), *over)
        place, repeats = self.place, variants.plans.repeats
        key = (parts := repeat_key(given)) and (place.device, len(over), *parts, *keywords)
        if key and (repeat := repeats.get(key)) and (frame := repeat.frame_for(given, place)):
            return repeat.plan.run(frame, place.stream, self._make) or ()
        values = [x if type(x) is HostArray else as_argument(x) for x in given]
        device = place.device
        described = Description(values, partial(_locate, device, {}))
        found = find_plan(variants.plans, routine, keywords, described, device, _launch, len(over))
        assert found, "a kernel's launch can always be recorded"
        if key:
            if len(repeats) >= _MOST_REPEATS:
                repeats.clear()
            repeats[key] = Repeat(found[0], given, described.words) if key in repeats else None
        return self._run(*found, described.arrays) or ()

    def may_record(self, routine: Routine) -> bool:
        """Whether `call_function` is worth asking."""
        return bool(self.settled and not self.observers and self.settled.function_plans(routine))

    def call_function(
        self,
        routine: Routine,
        args: Sequence[Any],
        keywords: Mapping[str, Any],
        interpret: Callable[[], Any],
        dry_run: "DryRun",
        blame: Callable[[TileBasicError], TileBasicError],
    ) -> Any:
        """Call a FUNCTION by a plan if it can have one, and otherwise by `interpret`.

        `blame` words a launch's error as `interpret` would.
        """
        values = [*args, *keywords.values()]
        plans = self.settled and self.settled.function_plans(routine)
        if not (plans and self._place and all(map(is_bare, flatten(values)))):
            return interpret()
        device, patience = self._place.device, not _is_final(routine)
        described = Description(values, partial(_locate, device, {}))
        if not (
            found := find_plan(plans, routine, keywords, described, device, dry_run, 0, patience)
        ):
            return interpret()
        try:
            return self._run(*found, described.arrays)
        except TileBasicError as error:
            raise blame(error) from None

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
        array = strided_array(dtype, tuple(shape), tuple(strides), zeroed)
        return array, movable(array).pointer(self.place, writes=True)[0]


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
    """The plan that suits a call, recorded if need be. None if the call must be interpreted.

    The values are the arguments, the last of which have `names`, and then `over` extents.
    """
    key = (device, over, *names, *described.kinds)
    found = plans.find(key, described.words)
    if not found and (
        isinstance(routine.node, ast.Kernel) or plans.is_worth_recording(key, patience)
    ):
        with compiling:  # a child forked in the middle of an import would wait for it for ever
            from tilebasic.runtime.recorder import record

        plan = record(routine, names, over, described, device, dry_run)
        found = plans.add(key, described.words, plan)
    return None if not found or found[0].interprets else found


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
    storage, dtype, nesting = movable(value), value.dtype, value.nesting
    if (start := storage.address(device)) >> 63 > 0:
        start = -(away.setdefault(storage, len(away) + 1) << 50)
    leaves, address = fine(value) if nesting else value, start + value.offset * dtype.size
    return address, dtype, leaves.shape, leaves.strides, value.readonly, nesting
