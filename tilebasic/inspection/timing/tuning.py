"""TUNE: times each alternative of a kernel, and has the fastest remembered."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from tilebasic.errors import DoesNotFit, TileBasicError
from tilebasic.inspection.calls import KernelCall, format_chosen
from tilebasic.inspection.timing.rehearsal import Rehearsal, format_device
from tilebasic.inspection.units import format_seconds
from tilebasic.ir.printer import format_kernel
from tilebasic.render.document import Document, Drawable, message
from tilebasic.render.terminal import progress_bar
from tilebasic.runtime import tuning
from tilebasic.runtime.binding import Call
from tilebasic.runtime.stack import deep_stack
from tilebasic.runtime.storage import Placement
from tilebasic.runtime.variants import Choice, Variant


class Attempt(NamedTuple):
    """An alternative's time, or why it has none."""

    label: str  # such as "BN = 128"
    seconds: float | None
    remark: str = ""


@dataclass(frozen=True)
class Tuning(Drawable):
    """What TUNE found for one launch."""

    kernel: str
    device: str
    attempts: list[Attempt]
    winner: Attempt | None  # None if the kernel has no CHOOSE
    chosen: Mapping[str, object]  # the winner's constants

    def document(self) -> Document:
        heading, winner = f"{self.kernel} on {self.device}", self.winner
        if winner is None or winner.seconds is None:
            return message(
                f"{heading} has no CHOOSE, so there is nothing to tune.",
                "A line such as CHOOSE BN FROM 256, 128, 64 gives it alternatives.",
            )
        rows, width = [], max(len(attempt.label) for attempt in self.attempts)
        for attempt in self.attempts:
            label, seconds, remark = attempt
            if seconds is not None:
                ratio = seconds / winner.seconds
                rank = "fastest" if attempt is winner else f"{ratio:.2f} x as long"
                remark = f"{format_seconds(seconds):>8}  {rank}"
            rows.append(f"  {label:<{width}}  {remark}")
        ending = f"Launches with arrays of these shapes and types will use {winner.label}."
        return message(heading, *rows, ending)


def tune(call: KernelCall, place: Placement) -> Tuning:
    """Remembers the winner."""
    rehearsal, device, name = Rehearsal(call, place), place.device, call.routine.name
    bound = rehearsal.bound
    if not bound.variants.signature.choices:
        return Tuning(name, format_device(device), [], None, {})
    attempts, timed = [], dict[str, tuple[float, Variant, Attempt]]()
    refusals: list[TileBasicError] = []
    with progress_bar(f"Tuning {name}", len(bound.choices)) as advance:
        for choice in bound.choices:
            label = _written(bound, choice)
            try:
                with deep_stack():
                    variant = bound.variant(choice)
                    label = format_chosen(variant.lowered.chosen)
                    if (code := format_kernel(variant.lowered.kernel)) in timed:
                        attempts.append(Attempt(label, None, "the same code as an earlier one"))
                    else:
                        seconds = rehearsal.measure(variant).seconds
                        attempts.append(Attempt(label, seconds))
                        timed[code] = seconds, variant, attempts[-1]
            except DoesNotFit as refusal:
                refusals.append(refusal)
                attempts.append(Attempt(label, None, f"does not fit: {refusal.message}"))
            advance()
    if not timed:
        raise refusals[-1]
    _, variant, winner = min(timed.values(), key=lambda entry: entry[0])
    tuning.remember(bound, device, variant)
    return Tuning(name, format_device(device), attempts, winner, dict(variant.lowered.chosen))


def _written(bound: Call, choice: Choice) -> str:
    """An alternative as the source spells it, for one that cannot be lowered."""
    return ", ".join(
        f"{name.text} = {at.source.line(at.line)[at.column - 1 : at.end_column - 1]}"
        for node, picked in zip(bound.variants.signature.chooses, choice, strict=True)
        for name, at in zip(node.names, (e.span for e in node.alternatives[picked]), strict=True)
    )
