"""What there is to draw, apart from how it is drawn.

A `Document` is a title and a list of blocks. A block is a paragraph (a `str`), a row of panels, or
a class of `blocks`. This is a heat map with a caption:

    Document("A: 2 x 2", [[Heat("", np.eye(2))], "The diagonal is 1."]).save("a.html")
"""

import os
from abc import ABC, abstractmethod
from typing import Self

from tilebasic.atomic import write_file
from tilebasic.errors import TileBasicError
from tilebasic.packages import is_installed
from tilebasic.render.blocks import (
    Card,
    Cards,
    DocumentBlock,
    Hanging,
    Section,
    TextStyle,
    Verbatim,
)
from tilebasic.render.streams import notebook_display, page_display

__all__ = [
    "Card",
    "Cards",
    "Document",
    "DocumentBlock",
    "Drawable",
    "Hanging",
    "TextStyle",
    "Verbatim",
    "format_of",
    "message",
]


class Drawable(ABC):
    """Anything that can describe itself as a `Document`. Each renderer is loaded when used."""

    @abstractmethod
    def document(self) -> "Document": ...

    def show(self) -> None:
        """Draws it in the page or the notebook, or on stdout, in colour if that is a terminal."""
        if show := page_display.get():
            show(self)
        elif display := notebook_display():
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
        has_png = self.document().has_panels and is_installed("PIL")
        return bundle | ({"image/png": self.png()} if has_png else {})


def format_of(path: str | os.PathLike[str]) -> str:
    name = os.fsdecode(path)
    if not name.lower().endswith((".png", ".html")):
        raise TileBasicError(f"a picture's file must end in .png or .html, and {name} does not")
    return name.lower().rpartition(".")[2]


class Document(Section, Drawable):
    def document(self) -> Self:
        return self


def message(*lines: str) -> Document:
    return Document("", [Verbatim("\n".join(lines))])
