"""What there is to draw, apart from how it is drawn.

A `Document` is a title and a list of blocks. A block is a paragraph (a `str`), a row of panels, or
one of the classes below. This is a heat map with a caption:

    Document("A: 2 x 2", [[Heat("", np.eye(2))], "The diagonal is 1."]).save("a.html")
"""

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

from tilebasic.atomic import write_file
from tilebasic.errors import TileBasicError
from tilebasic.render.panels import Panel
from tilebasic.render.streams import notebook_display

TextStyle = Literal["plain", "strong", "value", "remark", "comment"]


class Drawable(ABC):
    """Anything that can describe itself as a `Document`. Each renderer is loaded when used."""

    @abstractmethod
    def document(self) -> "Document": ...

    def show(self) -> None:
        """Draws it in the notebook, or on stdout, in colour if that is a terminal."""
        if display := notebook_display():
            display(self._repr_mimebundle_(), raw=True)
        else:
            from tilebasic.render.terminal import draw

            draw(self.document())

    def __str__(self) -> str:
        from tilebasic.render.terminal import plain_text

        return plain_text(self.document())

    def html(self) -> str:
        """A fragment with its own styles, which takes its light or dark from the page."""
        from tilebasic.render.html import fragment

        return fragment(self.document())

    def png(self) -> bytes:
        from tilebasic.render.png import draw_png

        return draw_png(self.document())

    def save(self, path: str | os.PathLike[str]) -> None:
        """As a PNG or as a web page, by the file's ending."""
        from tilebasic.render.html import page

        write_file(path, self.png() if format_of(path) == "png" else page(self.document()))

    def _repr_mimebundle_(self, **_: object) -> dict[str, str | bytes]:
        """IPython's hook. The PNG is for viewers that strip styles, such as GitHub's."""
        bundle: dict[str, str | bytes] = {"text/plain": str(self), "text/html": self.html()}
        return bundle | ({"image/png": self.png()} if self.document().has_panels else {})


def format_of(path: str | os.PathLike[str]) -> str:
    name = os.fsdecode(path)
    if not name.lower().endswith((".png", ".html")):
        raise TileBasicError(f"a picture's file must end in .png or .html, and {name} does not")
    return name.lower().rpartition(".")[2]


@dataclass(frozen=True)
class Verbatim:
    """Lines whose spacing matters. A terminal wraps them only if `wraps`, and a pipe never does."""

    text: str
    style: TextStyle = "plain"
    wraps: bool = True
    figure: "Document | None" = None  # HTML and PNG draw this instead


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
class Document(Drawable):
    title: str
    blocks: Sequence["DocumentBlock"]
    lines: int = 24  # the most that one panel takes in a terminal

    def document(self) -> Self:
        return self

    @property
    def has_panels(self) -> bool:
        return any(
            block.has_panels if isinstance(block, Document) else isinstance(block, Cards | list)
            for block in self.blocks
        )


DocumentBlock = str | Verbatim | Hanging | list[Panel] | Cards | Document


def message(*lines: str) -> Document:
    return Document("", [Verbatim("\n".join(lines))])
