"""A `Finding` is one fault that DEBUG reports."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Literal

from tilebasic.errors import Span, TileBasicError
from tilebasic.ir.core import Shape


@dataclass(frozen=True)
class Finding:
    kind: Literal["race", "unwritten", "padding", "waiting", "unset", "sync"]
    message: str
    span: Span | None
    block: Shape | None  # its coordinates
    hint: str
    notes: tuple[tuple[str, Span], ...] = ()

    @property
    def key(self) -> Hashable:
        """The same for a finding that another launch repeats."""
        return self.kind, self.span

    def as_error(self) -> TileBasicError:
        return TileBasicError(self.message, self.span, self.hint, self.notes)

    def __str__(self) -> str:
        return self.as_error().text("warning")


def note(text: str, span: Span | None, unless: Span | None = None) -> tuple[tuple[str, Span], ...]:
    return ((text, span),) if span and span != unless else ()


def format_line(span: Span | None) -> str:
    return f"line {span.line}" if span else "some line"
