"""The versions of a kernel that have been lowered and compiled."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, TypeVar

from tilebasic.check.arguments import Argument, ConstantArgument, Lowered, Origin
from tilebasic.devices.base import Device, Executable
from tilebasic.errors import DoesNotFit
from tilebasic.ir.symbols import peek, pinned
from tilebasic.runtime.locks import compiling
from tilebasic.runtime.plans import Lookups, PlanTable
from tilebasic.values.core import Routine

if TYPE_CHECKING:
    from tilebasic.ir.hazards import Hazards

_T = TypeVar("_T")

_MOST_VARIANTS = 4096  # in each of one kernel's tables

Choice = tuple[int, ...]  # which alternative of each CHOOSE


def _runner(lowered: Lowered, device: Device) -> Device:
    if lowered.kernel.threads and not device.has_threads:
        from tilebasic.devices.reference.device import ReferenceDevice

        return ReferenceDevice()
    return device


@dataclass(eq=False)
class Variant:
    lowered: Lowered
    choice: Choice
    _compiled: dict[Device, Executable | DoesNotFit]  # shared by variants that have the same IR
    _kept: dict[Hashable, Any] = field(default_factory=dict)

    def kept(self, key: Hashable, make: Callable[[], _T]) -> _T:
        """`make()`, worked out once for each key."""
        with compiling:
            if key not in self._kept:
                self._kept[key] = make()
            found: _T = self._kept[key]
        return found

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


def _identity(lowered: Lowered) -> Hashable:
    """Other constants, or another CHOOSE, often come to the same code on the same lines."""
    import hashlib

    from tilebasic.ir.printer import format_kernel

    kernel = lowered.kernel
    return hashlib.sha256(format_kernel(kernel).encode()).digest(), *(
        op.span for op in kernel.walk() if op.effect
    )


class Variants:
    """All that is kept for one kernel."""

    def __init__(self, routine: Routine) -> None:
        self.routine = routine
        self._start_afresh()

    def _start_afresh(self) -> None:
        self.lookups = Lookups()
        self._variants: dict[Hashable, list[Variant]] = {}
        self._code: dict[Hashable, dict[Device, Executable | DoesNotFit]] = {}
        self.plans = PlanTable()
        # The checker is imported late: a program with no kernel starts without it.
        from tilebasic.check.signature import Signature

        self.signature = Signature(
            Routine(self.routine.node, partial(self.lookups.note, self.routine.resolve))
        )

    def refresh(self) -> None:
        """Forget everything if a constant or definition that the kernel uses has changed."""
        if self.lookups.has_changed():
            with compiling:
                self._start_afresh()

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
                if all(peek(number_of(size)) == value for size, value in sizes):
                    # The guards that the variant needs, and none to rule out the others.
                    for size, _ in sizes:
                        pinned(number_of(size))
                    return variant
            from tilebasic.check.kernel import lower

            lowered = lower(
                self.routine,
                dict(arguments),
                lambda size: pinned(number_of(size)),
                choice,
                over_rank,
            )
            for resolve, name, _ in lowered.resolved:
                self.lookups.note(resolve, name)
            if max(len(self._variants), len(self._code)) >= _MOST_VARIANTS:
                self._variants.clear()
                self._code.clear()
            variant = Variant(lowered, choice, self._code.setdefault(_identity(lowered), {}))
            self._variants[key] = [variant, *alike[:_MOST_VARIANTS]]
            return variant


class DerivedVariants(Variants):
    """Of a kernel that BACKWARD has made from another.

    It has that kernel's variants, until it is given the `only` one of its own.
    """

    only: Variant

    def __init__(self, routine: Routine, forward: Routine) -> None:
        self.forward = forward
        super().__init__(routine)

    @classmethod
    def adopt(cls, routine: Routine, forward: Routine) -> None:
        variants: Variants = cls(routine, forward)
        routine.keep(Variants, variants)

    def fix(self, lowered: Lowered, choice: Choice) -> None:
        self.only = Variant(lowered, choice, {})
        self.signature.choices = ()
        self.lookups.update(variants_of(self.forward).lookups)

    def refresh(self) -> None:
        """Its own is never out of date: a changed kernel has other variants to derive from."""
        if not hasattr(self, "only"):
            super().refresh()

    def find(
        self,
        arguments: Mapping[str, Argument],
        number_of: Callable[[Origin], Any],
        choice: Choice,
        over_rank: int,
    ) -> Variant:
        if hasattr(self, "only"):
            return self.only
        from tilebasic.check.kernel import FOR_GRADIENT

        arguments = {**arguments, FOR_GRADIENT: ConstantArgument(True)}
        return current_variants(self.forward).find(arguments, number_of, choice, over_rank)


def derived_variants(routine: Routine) -> DerivedVariants:
    variants = variants_of(routine)
    assert isinstance(variants, DerivedVariants)
    return variants


def variants_of(routine: Routine) -> Variants:
    return routine.kept(Variants)


def current_variants(routine: Routine) -> Variants:
    variants = variants_of(routine)
    variants.refresh()
    return variants
