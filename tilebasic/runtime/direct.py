"""Python calls on arrays that are already where the kernels run, so that nothing need be lent."""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from tilebasic.devices.base import Device
from tilebasic.devices.tape import STREAM, Frame
from tilebasic.errors import TileBasicError
from tilebasic.runtime import native
from tilebasic.runtime.devices import find_device
from tilebasic.runtime.launcher import DryRun, record_function
from tilebasic.runtime.libraries import Library, library_of, unseen_by_jit
from tilebasic.runtime.loans import device_for, from_python, keys_for
from tilebasic.runtime.plans import LaunchPlan, Maker, PlanTable
from tilebasic.runtime.purity import only_launches
from tilebasic.runtime.words import Description, Located
from tilebasic.syntax import ast
from tilebasic.values.core import MAX_AXES, Routine

# Makes any call, through the interpreter. The last values are those that the names name.
GeneralCall = Callable[[Sequence[Any], Sequence[str]], Any]

NAMES = object()  # in a call's one tuple, it stands after the values and before the names


class _NotDirect(Exception):
    pass


class DirectCaller:
    """For a routine whose definitions never change. `blame` rewords its errors."""

    def __init__(
        self,
        routine: Routine,
        wanted: str | Device | None,
        general: GeneralCall,
        dry_run: DryRun,
        blame: Callable[[TileBasicError], TileBasicError],
    ) -> None:
        self._routine, self._wanted, self._general = routine, wanted, general
        self._dry_run, self._blame = dry_run, blame
        self._plans = PlanTable()
        self._only_launches: bool | None = None
        self.call: Callable[[tuple[Any, ...]], Any] = self._call  # until machine code takes over

    def _call(self, given: tuple[Any, ...]) -> Any:
        torch = sys.modules.get("torch")
        if torch and torch._C._is_tracing():
            with unseen_by_jit(torch):
                return self._call(given)
        values, names = given, given[:0]
        if given and type(given[-1]) is str:
            count = next((at for at, value in enumerate(given) if value is NAMES), len(given))
            values, names = given[:count], given[count + 1 :]
        try:
            return self._call_directly(values, names, given)
        except TileBasicError as error:
            raise self._blame(error) from None
        except _NotDirect:
            pass
        return self._general(values, names)

    def _call_directly(self, values: Sequence[Any], names: Sequence[str], given: Any) -> Any:
        if self._only_launches is None:
            self._only_launches = only_launches(self._routine)
        if not self._only_launches:
            raise _NotDirect
        keys, seen = keys_for(self._routine.node, names) if names else [], _Seen()
        try:
            described = Description(map(from_python, values), seen.locate, from_lists=True)
            device = seen.device(self._wanted)
        except TileBasicError:  # the general call has the last word on what is wrong
            raise _NotDirect from None
        plan, frame = self._plan(described, keys, device)
        library, gpu = seen.libraries[0], seen.gpu
        make, stream = library.maker(gpu), 0 if gpu is None else library.stream(gpu)
        frame[STREAM] = stream
        if device.uses_llvm and native.may_route(given, frame):
            finish = partial(self._finish, plan, make)
            if native.add_route(self._plans.routes, given, frame, described, plan, finish):
                self.call = native.caller(self._plans.routes, self._call)
        for place, _, is_written, _ in plan.uses:
            if is_written:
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
        except TileBasicError as error:
            raise self._blame(error) from None


class _Seen:
    """The libraries of a call's arrays, and the one GPU, or None, that they are all on."""

    def __init__(self) -> None:
        self.libraries: list[Library] = []
        self.gpu: int | None = None

    def locate(self, value: Any) -> Located | None:
        library = library_of(value)
        if library is None:
            return None
        gpu, first = library.gpu_of(value), self.libraries[0] if self.libraries else library
        is_alike = gpu == self.gpu and (gpu is None or library.package == first.package)
        if not library.makes_arrays or (self.libraries and not is_alike):
            raise _NotDirect
        array = library.borrow(value, None if gpu is None else library.stream(gpu))
        is_plain = array.owner is value and 0 < len(array.shape) <= MAX_AXES
        if not is_plain or library.derivative_of(value):
            raise _NotDirect
        self.libraries.append(library)
        self.gpu = gpu
        return array.pointer, array.dtype, array.shape, array.strides, array.readonly, None

    def device(self, wanted: str | Device | None) -> Device:
        if not self.libraries:
            raise _NotDirect
        device = device_for([self.gpu], wanted) or find_device(wanted)
        if self.gpu is None and device.memory:
            raise _NotDirect
        return device
