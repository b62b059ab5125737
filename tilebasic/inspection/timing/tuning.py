"""TUNE: times each alternative of a kernel, and has the fastest remembered."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from tilebasic.errors import DoesNotFit, TileBasicError
from tilebasic.inspection.calls import KernelCall, format_chosen
from tilebasic.inspection.timing.rehearsal import Rehearsal, format_device
from tilebasic.inspection.units import format_seconds
from tilebasic.ir.printer import format_kernel
from tilebasic.runtime import tuning
from tilebasic.runtime.binding import Call
from tilebasic.runtime.stack import deep_stack
from tilebasic.runtime.storage import Place
from tilebasic.runtime.variants import Choice, Variant


class Attempt(NamedTuple):
    """An alternative's time, or why it has none."""

    label: str
    seconds: float | None
    remark: str = ""


class Tuning(NamedTuple):
    heading: str
    attempts: list[Attempt]
    winner: Attempt | None  # None if the kernel has no CHOOSE


def tune(
    call: KernelCall,
    place: Place,
    progress: Callable[[Sequence[Choice]], Iterable[Choice]] = iter,
) -> Tuning:
    """Remembers the winner. `progress` is handed the alternatives, and gives them back in turn."""
    rehearsal, device = Rehearsal(call, place), place.device
    bound, heading = rehearsal.bound, f"{call.routine.name} on {format_device(device)}"
    if not bound.variants.signature.choices:
        return Tuning(heading, [], None)
    attempts, timed = [], dict[str, tuple[float, Variant, Attempt]]()
    refusals: list[TileBasicError] = []
    for choice in progress(bound.choices):
        label = _written(bound, choice)
        try:
            with deep_stack():
                variant = bound.variant(choice)
                label, text = (
                    format_chosen(variant.lowered.chosen),
                    format_kernel(variant.lowered.kernel),
                )
                if text in timed:
                    attempts.append(Attempt(label, None, "the same code as an earlier one"))
                    continue
                seconds = rehearsal.measure(variant).seconds
        except DoesNotFit as refusal:
            refusals.append(refusal)
            attempts.append(Attempt(label, None, f"does not fit: {refusal.message}"))
            continue
        attempts.append(Attempt(label, seconds))
        timed[text] = seconds, variant, attempts[-1]
    if not timed:
        raise refusals[-1]
    _, variant, winner = min(timed.values(), key=lambda entry: entry[0])
    tuning.remember(bound, device, variant)
    return Tuning(heading, attempts, winner)


def _written(bound: Call, choice: Choice) -> str:
    """An alternative as the source spells it, for one that cannot be lowered."""
    return ", ".join(
        f"{name.text} = {at.source.line(at.line)[at.column - 1 : at.end_column - 1]}"
        for node, picked in zip(bound.variants.signature.chooses, choice, strict=True)
        for name, at in zip(node.names, (e.span for e in node.alternatives[picked]), strict=True)
    )


def describe_tuning(result: Tuning) -> Iterator[str]:
    heading, attempts, winner = result
    if winner is None or winner.seconds is None:
        yield f"{heading} has no CHOOSE, so there is nothing to tune."
        yield "A line such as CHOOSE BN FROM 256, 128, 64 gives it alternatives."
        return
    yield heading
    width = max(len(attempt.label) for attempt in attempts)
    for attempt in attempts:
        label, seconds, remark = attempt
        if seconds is not None:
            ratio = f"{seconds / winner.seconds:.2f} x as long"
            remark = f"{format_seconds(seconds):>8}  {'fastest' if attempt is winner else ratio}"
        yield f"  {label:<{width}}  {remark}"
    yield f"Launches with arrays of these shapes and types will use {winner.label}."
