"""ENTER as a picture: each line of a block, with what it assigned drawn beside the listing."""

import contextlib
import io
from collections.abc import Sequence
from dataclasses import replace
from textwrap import dedent

import numpy as np

from tilebasic.errors import TileBasicError
from tilebasic.inspection.calls import KernelCall
from tilebasic.inspection.enter.events import StepEvent
from tilebasic.inspection.enter.stepper import Stepper
from tilebasic.inspection.enter.threads import ByThread
from tilebasic.ir.core import Shape
from tilebasic.render.blocks import Step, Steps
from tilebasic.render.document import Document, DocumentBlock, Drawable

_MOST_STEPS = 64
_MOST_CELLS, _MOST_IN_A_TILE = 16384, 1024  # a larger tile is drawn as an image


def walk_through(call: KernelCall, at: Shape, line: int | None) -> Document:
    """Where there is no prompt to pause at, the block runs on, and its steps are recorded."""
    events: list[StepEvent] = []

    def record(event: Drawable) -> None:
        assert isinstance(event, StepEvent)
        events.append(event)

    stepper = Stepper(call, at, record)
    if line is not None and stepper.line != line:
        stepper.run_to(line)
    ending = ""
    for _ in range(_MOST_STEPS):
        if stepper.line is None or sum(map(_cells, events)) > _MOST_CELLS:
            break
        try:
            with contextlib.redirect_stdout(io.StringIO()) as printed:
                stepper.step()
        except TileBasicError as error:
            ending = str(error)
            break
        if said := printed.getvalue().rstrip():
            last = max(at for at, event in enumerate(events) if event.kind == "line")
            events.insert(last + 1, StepEvent("answer", said))
    if stepper.line is not None:
        ending = ending or f"The rest, from line {stepper.line}, is not drawn."
    steps = [step for step in _steps(events) if not step.is_next]
    text = [event.document() for event in events if event.kind != "next"]
    still = Document("", [StepEvent("remark", ending).document()] if ending else [])
    picture = Steps("", text, listing=stepper.listing, steps=steps)
    return Document(f"{stepper.place}, line by line", [picture, still])


def progress_of(stepper: Stepper, events: Sequence[StepEvent]) -> Document:
    """What one command at a prompt did. It opens at the last line that ran."""
    steps = _steps(events)
    ran = [step for step in steps if not step.is_next]
    if not steps:
        return Document("", [event.document() for event in events])
    marks = [at for at, event in enumerate(events) if event.kind in ("line", "next")]
    before, during = events[: marks[0]], events[marks[0] :]
    after = events[marks[-1] :] if ran and steps[-1].is_next else []
    shown = ran or steps
    text = [event.document() for event in during[: len(during) - len(after)]]
    picture = Steps("", text, listing=stepper.listing, steps=shown, first=len(shown) - 1)
    return Document("", [*(x.document() for x in before), picture, *(x.document() for x in after)])


def _steps(events: Sequence[StepEvent]) -> list[Step]:
    steps: list[Step] = []
    blocks: list[DocumentBlock] = []
    for event in events:
        if event.line is not None:
            steps.append(Step(event.line, blocks := [], event.kind == "next"))
        else:
            blocks.append(replace(event, text=dedent(event.text)).document())
    return steps


def _cells(event: StepEvent) -> int:
    value = event.value.numbers if isinstance(event.value, ByThread) else event.value
    return min(value.size, _MOST_IN_A_TILE) if isinstance(value, np.ndarray) else 0
