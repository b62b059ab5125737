"""Python calls on arrays that are already where the kernels run, with no interpreter between."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from tilebasic.devices.base import Device
from tilebasic.devices.tape import STREAM, Frame
from tilebasic.errors import TileBasicError
from tilebasic.runtime import native
from tilebasic.runtime.launcher import find_plan
from tilebasic.runtime.libraries import has_dispatch_mode, library_of, tracer_of, unseen_by_jit
from tilebasic.runtime.loans import Loan, keys_for
from tilebasic.runtime.plans import LaunchPlan, Maker, PlanTable
from tilebasic.runtime.purity import only_launches
from tilebasic.runtime.words import Description, Located
from tilebasic.values.core import Routine

if TYPE_CHECKING:
    from tilebasic.runtime.recorder import DryRun

# Makes any call, through the interpreter. The last values are those that the keys name.
GeneralCall = Callable[[Loan, Sequence[str]], Any]

# A call is one flat tuple, since that is what machine code reads: the values, `NAMES`, and the
# names of the last values. A list or a tuple among them stands between two marks. Each mark
# has a type of its own, so that the types of a call tell its form.
NAMES, OPEN_LIST, OPEN_TUPLE, CLOSE = (type("Mark", (), {})() for _ in range(4))
Flat = tuple[Any, ...]
_GROUPS = (tuple, list)


class DirectCaller:
    """For a routine whose definitions never change. `blame` rewords its errors."""

    def __init__(
        self,
        routine: Routine,
        wanted: str | Device | None,
        general: GeneralCall,
        dry_run: "DryRun",
        blame: Callable[[TileBasicError], TileBasicError],
    ) -> None:
        self._routine, self._wanted, self._general = routine, wanted, general
        self._dry_run, self._blame = dry_run, blame
        self._plans = PlanTable()
        self.differentiate: Callable[[Flat], Any] | None = None  # for a call that needs a gradient
        # For a call that the named framework is tracing. It may give NotImplemented.
        self.trace: Callable[[str, Flat], Any] | None = None
        self.call: Callable[[tuple[Any, ...]], Any] = self._call  # until machine code takes over

    def _call(self, given: tuple[Any, ...]) -> Any:
        torch = sys.modules.get("torch")
        if torch and torch._C._is_tracing():
            with unseen_by_jit(torch):
                return self._call(given)
        needs_gradient, tracer = False, None
        for value in given:
            if isinstance(value, _GROUPS):
                return self.call(tuple(flattened(given)))
            needs_gradient = needs_gradient or getattr(value, "requires_grad", False) is True
            tracer = tracer or tracer_of(type(value))
        tracer = tracer or ("torch" if torch and has_dispatch_mode(torch) else None)
        if tracer and self.trace:
            try:
                if (result := self.trace(tracer, given)) is not NotImplemented:
                    return result
            except TileBasicError as error:
                raise self._blame(error) from None
        if needs_gradient and torch and self.differentiate and _is_recording(torch):
            return self.differentiate(given)
        rest = iter(given)
        values, names = grouped(rest), list(rest)
        node = self._routine.node
        keys, loan = (
            keys_for(node, names) if names else [],
            Loan(values, self._wanted, node.name.text),
        )
        try:
            if self._only_launches and loan.is_direct and (found := self._plan(loan, keys)):
                return self._run(loan, given, *found)
        except TileBasicError as error:
            raise self._blame(error) from None
        return self._general(loan, keys)

    @cached_property
    def _only_launches(self) -> bool:
        return only_launches(self._routine)

    def _plan(self, loan: Loan, keys: list[str]) -> tuple[Description, LaunchPlan, Frame] | None:
        def locate(value: Any) -> Located | None:
            if not library_of(value):
                return None
            address, dtype, shape, strides, _, readonly = next(arrays)
            return address, dtype, shape, strides, readonly, None

        arrays, device, routine = iter(loan.arrays), loan.launcher.place.device, self._routine
        described = Description(loan.given, locate, from_lists=True)
        found = find_plan(self._plans, routine, keys, described, device, self._dry_run)
        return None if not found or found[0].interprets else (described, *found)

    def _run(
        self, loan: Loan, given: Any, described: Description, plan: LaunchPlan, frame: Frame
    ) -> Any:
        make, (device, stream, _) = loan.library.maker(loan.gpu), loan.launcher.place
        frame[STREAM] = stream
        if device.uses_llvm and native.may_route(given, frame):
            finish = partial(self._finish, plan, make)
            if native.add_route(self._plans.routes, given, frame, described, plan, finish):
                self.call = native.caller(self._plans.routes, self._call)
        for library, array in (loan.lenders[use.place] for use in plan.uses if use.is_written):
            library.note_change(array)
        return plan.run(frame, stream, make)

    def _finish(
        self, plan: LaunchPlan, make: Maker, address: int, stopped_before: int, _: None
    ) -> Any:
        try:
            return plan.finish(address, stopped_before, make)
        except TileBasicError as error:
            raise self._blame(error) from None


def _is_recording(torch: Any) -> bool:
    return bool(torch.is_grad_enabled() and not torch._C._are_functorch_transforms_active())


def is_mark(value: object) -> bool:
    return value is NAMES or value is OPEN_LIST or value is OPEN_TUPLE or value is CLOSE


def flattened(values: Iterable[Any]) -> Iterator[Any]:
    for value in values:
        if isinstance(value, _GROUPS):
            yield from (
                OPEN_LIST if isinstance(value, list) else OPEN_TUPLE,
                *flattened(value),
                CLOSE,
            )
        else:
            yield value


def grouped(flat: Iterator[Any]) -> list[Any]:
    """Undoes `flattened`, up to the first mark that ends a group."""
    values: list[Any] = []
    for value in flat:
        if value is CLOSE or value is NAMES:
            break
        if value is OPEN_LIST or value is OPEN_TUPLE:
            value = (list if value is OPEN_LIST else tuple)(grouped(flat))
        values.append(value)
    return values
