"""Python calls on arrays that are already where the kernels run, so that nothing need be lent."""

import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from functools import partial
from typing import Any

from tilebasic.devices.base import ArrayRef, Device
from tilebasic.devices.tape import STREAM, Frame
from tilebasic.errors import TileBasicError
from tilebasic.runtime import native
from tilebasic.runtime.devices import find_device
from tilebasic.runtime.launcher import DryRun, record_function
from tilebasic.runtime.libraries import Library, library_of, unseen_by_jit
from tilebasic.runtime.loans import constant_from_python, device_for
from tilebasic.runtime.plans import LaunchPlan, Maker, PlanTable
from tilebasic.runtime.purity import only_launches
from tilebasic.runtime.words import Description
from tilebasic.syntax import ast
from tilebasic.values.core import MAX_AXES, Routine

# Makes any call, through the interpreter. The last values are those that the names name.
GeneralCall = Callable[[Sequence[Any], Sequence[str]], Any]

NAMES = object()  # in a call's one tuple, it stands after the values and before the names


class _NotDirect(Exception):
    pass


class DirectCaller:
    """For a routine whose definitions never change. Each call is made inside `around()`."""

    def __init__(
        self,
        routine: Routine,
        wanted: str | Device | None,
        general: GeneralCall,
        dry_run: DryRun,
        around: Callable[[], AbstractContextManager[None]],
    ) -> None:
        self._routine, self._wanted, self._general = routine, wanted, general
        self._dry_run, self._around = dry_run, around
        self._plans = PlanTable()
        self._only_launches: bool | None = None
        self.call: Callable[[tuple[Any, ...]], Any] = self._call  # until machine code takes over

    def _call(self, given: tuple[Any, ...]) -> Any:
        torch = sys.modules.get("torch")
        if torch and torch._C._is_tracing():
            with unseen_by_jit(torch):
                return self._call(given)
        count = next((at for at, value in enumerate(given) if value is NAMES), len(given))
        values, names = given[:count], given[count + 1 :]
        with self._around():
            with suppress(_NotDirect):
                return self._call_directly(values, names, given)
            return self._general(values, names)

    def _call_directly(self, values: Sequence[Any], names: Sequence[str], given: Any) -> Any:
        if self._only_launches is None:
            self._only_launches = only_launches(self._routine)
        keys, seen = [name.upper() for name in names], _Seen()
        if not self._only_launches or len(set(keys)) < len(keys):
            raise _NotDirect
        try:
            described = Description(map(_with_constants, values), seen.locate)
            device = seen.device(self._wanted)
        except TileBasicError:  # the general call has the last word on what is wrong
            raise _NotDirect from None
        plan, frame = self._plan(described, keys, device)
        library, gpu = seen.libraries[0], seen.gpu
        make, stream = library.maker(gpu), 0 if gpu is None else library.stream(gpu)
        written = [use.place for use in plan.uses if use.is_written]
        frame[STREAM] = stream
        if device.uses_llvm:
            finish = partial(self._finish, plan, make)
            if native.add_route(self._plans.routes, given, frame, described, plan, finish, NAMES):
                self.call = native.caller(self._plans.routes, self._call)
        for place in written:
            seen.libraries[place].note_change(described.arrays[place])
        return plan.run(frame, stream, make)

    def _plan(
        self, described: Description, keys: Sequence[str], device: Device
    ) -> tuple[LaunchPlan, Frame]:
        key, routine = (device, *keys, *described.kinds), self._routine
        found = self._plans.find(key, described.words)
        is_kernel = isinstance(routine.node, ast.Kernel)
        if found is None and (is_kernel or self._plans.is_worth_recording(key)):
            plan = record_function(routine, keys, described, device, self._dry_run)
            found = self._plans.add(key, described.words, plan)
        if found is None or found[0].interprets:
            raise _NotDirect
        return found

    def _finish(self, plan: LaunchPlan, make: Maker, address: int, stopped_before: int) -> Any:
        """What the machine code leaves to Python: new arrays and results, or a stop."""
        frame = plan.playback.frame_type.from_address(address)
        try:
            if stopped_before:
                return plan.playback.resume(frame, stopped_before)
            return plan.run(frame, frame[STREAM], make)
        except TileBasicError:
            with self._around():
                raise


def _with_constants(value: Any) -> Any:
    return value if library_of(value) else constant_from_python(value)


class _Seen:
    """The libraries of a call's arrays, and the one GPU, or None, that they are all on."""

    def __init__(self) -> None:
        self.libraries: list[Library] = []
        self.gpu: int | None = None

    def locate(self, value: Any) -> tuple[ArrayRef, None] | None:
        library = library_of(value)
        if library is None:
            return None
        gpu, first = library.gpu_of(value), (*self.libraries, library)[0]
        is_alike = gpu == self.gpu and (gpu is None or library.package == first.package)
        if not library.makes_arrays or (self.libraries and not is_alike):
            raise _NotDirect
        array = library.borrow(value, None if gpu is None else library.stream(gpu))
        is_plain = array.owner is value and 0 < len(array.shape) <= MAX_AXES
        if not is_plain or library.derivative_of(value):
            raise _NotDirect
        self.libraries.append(library)
        self.gpu = gpu
        return array, None

    def device(self, wanted: str | Device | None) -> Device:
        if not self.libraries:
            raise _NotDirect
        device = device_for([self.gpu], wanted) or find_device(wanted)
        if self.gpu is None and device.memory:
            raise _NotDirect
        return device
