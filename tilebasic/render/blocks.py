"""The parts of a document, as data for the renderers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from tilebasic.render.charts import Chart
from tilebasic.render.panels import Panel, Sketch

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


class Spot(NamedTuple):
    """Something to point at, and the maps that it lights."""

    label: str
    title: str
    maps: Sequence[Sketch]


@dataclass(frozen=True, kw_only=True)
class Explorer(Section):
    """HTML draws the spots in place of the section's blocks. They are made only then."""

    caption: str
    key: Mapping[str, int]  # what each colour of the maps means
    spots: Callable[[], Sequence[Spot]]
    columns: int  # of spots, or 0 to let them wrap


class Step(NamedTuple):
    line: int
    blocks: Sequence["DocumentBlock"]  # what the line did
    is_next: bool = False  # it has not run yet


@dataclass(frozen=True, kw_only=True)
class Steps(Section):
    """HTML draws one step at a time beside the listing, in place of the section's blocks."""

    listing: Mapping[int, str]  # by line number
    steps: Sequence[Step]
    first: int = 0  # the step that is shown at first


DocumentBlock = str | Verbatim | Hanging | list[Panel] | Cards | Chart | Section
