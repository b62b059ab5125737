"""The versions of a kernel that have been lowered and compiled."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakValueDictionary

from tilebasic.check.arguments import Argument, ConstantArgument, Lowered, Origin
from tilebasic.devices.base import Device, Executable
from tilebasic.errors import DoesNotFit
from tilebasic.runtime.locks import compiling
from tilebasic.values.core import Resolver, Routine

if TYPE_CHECKING:
    from tilebasic.ir.hazards import Hazards

MOST_KERNELS = 128
MOST_ENTRIES = 4096  # in each of one kernel's tables

Choice = tuple[int, ...]  # which alternative of each CHOOSE

_Planned = TypeVar("_Planned")
_plan_tables: "WeakValueDictionary[int, PlanTable[Any]]" = WeakValueDictionary()


class PlanTable(dict[Hashable, _Planned]):
    """Holds calls whose CHOOSE has been settled, until a tuning makes them out of date."""

    def __init__(self) -> None:
        _plan_tables[id(self)] = self


def forget_plans() -> None:
    for reference in _plan_tables.valuerefs():
        if table := reference():
            table.clear()


def remember(table: dict[Any, Any], key: Hashable, value: object) -> None:
    if len(table) >= MOST_ENTRIES:
        table.clear()
    table[key] = value


def _runner(lowered: Lowered, device: Device) -> Device:
    if lowered.kernel.threads and not device.has_threads:
        from tilebasic.devices.reference.device import ReferenceDevice

        return ReferenceDevice()
    return device


@dataclass(eq=False)
class Variant:
    lowered: Lowered
    choice: Choice
    _compiled: dict[Device, Executable | DoesNotFit] = field(default_factory=dict)

    @cached_property
    def hazards(self) -> "Hazards":
        from tilebasic.ir.hazards import Hazards

        return Hazards(self.lowered.kernel)

    def executable(self, device: Device) -> Executable:
        with compiling:
            if device not in self._compiled:
                runner = _runner(self.lowered, device)
                try:
                    self._compiled[device] = runner.compile(self.lowered.kernel)
                except DoesNotFit as refusal:
                    self._compiled[device] = refusal
        found = self._compiled[device]
        if isinstance(found, DoesNotFit):
            raise DoesNotFit(found.message, found.span, found.hint, found.notes)
        return found


class Variants:
    """All that is kept for one kernel."""

    def __init__(self, routine: Routine) -> None:
        self.routine = routine
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._seen: dict[tuple[Resolver, str], Any] = {}
        self._variants: dict[Hashable, list[Variant]] = {}
        self.sites = PlanTable[Any]()  # by the arguments' raw shapes, strides and alignment
        # The checker is imported late: a program with no kernel starts without it.
        from tilebasic.check.signature import Signature

        self.signature = Signature(Routine(self.routine.node, self._resolve_and_note))

    def _resolve_and_note(self, key: str) -> Any:
        value = self._seen[self.routine.resolve, key] = self.routine.resolve(key)
        return value

    def refresh(self) -> None:
        """Forget everything if a constant or definition that the kernel uses has changed."""
        for (resolve, key), then in list(self._seen.items()):
            now = resolve(key)
            if now is not then and ConstantArgument(now) != ConstantArgument(then):
                with compiling:
                    self._start_afresh()
                return

    def find(
        self,
        arguments: Mapping[str, Argument],
        number_of: Callable[[Origin], Any],
        choice: Choice,
        over_rank: int,
    ) -> Variant:
        key = (frozenset(arguments.items()), choice, over_rank)
        with compiling:
            alike = self._variants.get(key, [])
            for variant in alike:
                sizes = variant.lowered.fixed.items()
                if all(number_of(size) == value for size, value in sizes):
                    return variant
            from tilebasic.check.kernel import lower

            lowered = lower(self.routine, dict(arguments), number_of, choice, over_rank)
            self._seen.update({(resolve, name): v for resolve, name, v in lowered.resolved})
            variant = Variant(lowered, choice)
            remember(self._variants, key, [variant, *alike[:MOST_ENTRIES]])
            return variant


@lru_cache(maxsize=MOST_KERNELS)
def variants_of(routine: Routine) -> Variants:
    return Variants(routine)
