"""The parts of a document, as data for the renderers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from tilebasic.render.charts import Chart
from tilebasic.render.panels import Panel

TextStyle = Literal["plain", "strong", "value", "remark", "comment"]


@dataclass(frozen=True)
class Verbatim:
    """Lines whose spacing matters. A terminal wraps them only if `wraps`, and a pipe never does."""

    text: str
    style: TextStyle = "plain"
    wraps: bool = True
    figure: "Section | None" = None  # HTML and PNG draw this instead


@dataclass(frozen=True)
class Hanging:
    """A paragraph that wraps to the right of its lead, such as a line's number or a row's name."""

    lead: str
    text: str
    style: TextStyle = "plain"


class Card(NamedTuple):
    title: str
    panels: Sequence[Panel]


@dataclass(frozen=True)
class Cards:
    """Like things to compare: framed and in columns on a page, one under another in a terminal."""

    cards: Sequence[Card]


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence["DocumentBlock"]
    lines: int = 24  # the most that one panel takes in a terminal

    @property
    def has_panels(self) -> bool:
        return any(
            block.has_panels
            if isinstance(block, Section)
            else isinstance(block, Cards | list | Chart)
            for block in self.blocks
        )


DocumentBlock = str | Verbatim | Hanging | list[Panel] | Cards | Chart | Section
