"""Spans of source text, and the errors that users see. Code tells errors apart by their types."""

import os
from collections.abc import Sequence
from dataclasses import astuple, dataclass, field

from tilebasic.memory import is_out_of_memory
from tilebasic.packages import explain_missing, missing_module

_WIDEST = 200  # of a line in a message
_CONTROLS = dict.fromkeys([*range(32), *range(127, 160)], "?")  # a terminal would obey them


@dataclass(frozen=True, slots=True)
class Source:
    """A named text whose lines end in a line feed."""

    name: str
    text: str = field(repr=False)

    def line(self, number: int) -> str:
        lines = self.text.split("\n")
        return lines[number - 1] if 0 < number <= len(lines) else ""


@dataclass(slots=True, unsafe_hash=True)  # never changed, but a frozen one is far slower to make
class Span:
    """A stretch of one source. Lines and columns count from 1, and the end is exclusive.

    `with span:` gives the span to any error inside that has none yet.
    """

    source: Source
    line: int
    column: int
    end_line: int
    end_column: int

    # Release 0.2.0 pickled an error's span in this form.
    def __getstate__(self) -> list[object]:
        return [getattr(self, name) for name in self.__match_args__]

    def __setstate__(self, state: list[object]) -> None:
        for name, value in zip(self.__match_args__, state, strict=True):
            setattr(self, name, value)

    def __str__(self) -> str:
        return f"{self.source.name}:{self.line}:{self.column}"

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, Exception) and (
            isinstance(error, TileBasicError | MemoryError) or missing_module(error)
        ):
            raise TileBasicError.of(error).at(self) from None

    @property
    def text(self) -> str:
        """What it covers of its first line."""
        end = self.end_column - 1 if self.end_line == self.line else None
        return self.source.line(self.line)[self.column - 1 : end]

    def excerpt(self) -> str:
        """The span's first line, with carets under the span."""
        text = self.source.line(self.line)
        end = self.end_column if self.end_line == self.line else len(text) + 1
        before = len(text[: self.column - 1].expandtabs(4))
        width = len(text[: end - 1].expandtabs(4)) - before
        start = before - _WIDEST // 2 if before >= _WIDEST else 0
        shown = text.expandtabs(4)[start : start + _WIDEST].translate(_CONTROLS)
        carets = "^" * max(min(width, start + _WIDEST - before), 1)
        return f"  {shown}\n  {' ' * (before - start)}{carets}"


class TileBasicError(Exception):
    """A fault in the user's program, its input or its machine."""

    def __init__(
        self,
        message: str,
        span: Span | None = None,
        hint: str = "",
        notes: tuple[tuple[str, Span], ...] = (),
    ) -> None:
        super().__init__(message)
        self.message = message
        self.span = span
        self.hint = hint
        self.notes = notes

    @staticmethod
    def of(error: Exception) -> "TileBasicError":
        """Any exception, as users are to see it."""
        if isinstance(error, TileBasicError):
            return error
        if is_out_of_memory(error):
            return TileBasicError("there is not enough memory")
        if module := missing_module(error):
            return MissingPackage.called(module)
        if isinstance(error, OSError) and error.strerror:
            return TileBasicError(
                ": ".join(map(str, filter(None, (error.filename, error.strerror))))
            )
        if os.environ.get("TILEBASIC_TRACEBACK"):
            raise error
        hint = "this is a fault in TileBASIC; set TILEBASIC_TRACEBACK=1 to see where"
        return TileBasicError(f"internal error: {type(error).__name__}: {error}", hint=hint)

    def at(self, span: Span | None) -> "TileBasicError":
        """Give the error a place, unless it has one."""
        self.span = self.span or span
        return self

    def __reduce__(self) -> tuple[object, ...]:
        notes = [(text, astuple(span)) for text, span in self.notes]
        parts = self.message, self.span and astuple(self.span), self.hint, notes
        return unpickle_error, (1, type(self).__name__, *parts)

    def __str__(self) -> str:
        return self.text("error")

    def text(self, severity: str) -> str:
        lines = [f"{severity}: {self.message}"]
        if self.span:
            lines = [f"{self.span}: {lines[0]}", self.span.excerpt()]
        for text, span in self.notes:
            lines += [f"{span}: note: {text}", span.excerpt()]
        if self.hint:
            lines.append(f"hint: {self.hint}")
        return "\n".join(lines)


_Place = tuple[tuple[str, str], int, int, int, int]


def unpickle_error(
    version: int,
    kind: str,
    message: str,
    place: _Place | None,
    hint: str,
    notes: list[tuple[str, _Place]],
) -> TileBasicError:
    """The one function that an error's pickle names. A kind that is unknown here is the base."""

    def span(place: _Place) -> Span:
        return Span(Source(*place[0]), *place[1:])

    kinds = [TileBasicError]
    for each in kinds:
        kinds += each.__subclasses__()
    found = next((each for each in kinds if each.__name__ == kind), TileBasicError)
    error, spans = found.__new__(found), tuple((text, span(at)) for text, at in notes)
    TileBasicError.__init__(error, message, span(place) if place else None, hint, spans)
    return error


class MissingPackage(TileBasicError):
    """A feature needs a package that this platform may have no wheel of."""

    @classmethod
    def called(cls, module: str) -> "MissingPackage":
        message, hint = explain_missing(module)
        return cls(message, hint=hint)


class StrayWord(TileBasicError):
    """The word under the span means nothing where it stands."""


class NoValue(StrayWord):
    """A name was read before it was assigned."""


class CheckFailed(TileBasicError):
    """A run-time check failed: a subscript, a division or an ASSERT."""

    in_kernel = False  # a device reported it, and a GPU may do so during a later launch
    reason = ""  # the message of an ASSERT that has one

    @classmethod
    def by(
        cls, message: Sequence[object], span: Span | None = None, hint: str = "", block: str = ""
    ) -> "CheckFailed":
        """`message` is in pieces, and `block` says which block of which kernel failed."""
        error = cls("".join(map(str, message)) + (block and f" (in {block})"), span, hint)
        error.in_kernel = bool(block)
        if isinstance(message[0], Assertion):
            error.reason = "".join(map(str, message[1:]))
        return error


class Assertion(str):
    """The first piece of the message of an ASSERT's check. The program's own text follows."""


class ConstantHasEffects(TileBasicError):
    """A check met a CONST that only running the program may work out, such as one from RND."""


class Race(TileBasicError):
    """A launch is refused, since its result would depend on the order of its blocks."""


class DoesNotFit(TileBasicError):
    """A kernel's tiles need more than its device has."""
