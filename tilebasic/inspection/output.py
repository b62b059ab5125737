"""Puts pictures and messages on a terminal, which would break a long line inside a word."""

import re
import shutil
import sys
import textwrap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TextIO, TypeVar

from tilebasic.errors import TileBasicError
from tilebasic.syntax import ast
from tilebasic.values.core import describe

if TYPE_CHECKING:
    from rich.console import Console

T = TypeVar("T")

_LABEL = re.compile(r" +\S.*?  +| *")
_CARETS = re.compile(r" +\^+")


def console(stderr: bool = False) -> "Console":
    """For the streams and the terminal as they are now."""
    from rich.console import Console

    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def draw(renderable: Any) -> None:
    """Through `print`, so that a closed pipe ends the program as it does for PRINT."""
    terminal = console()
    if terminal.is_jupyter and hasattr(renderable, "png"):
        sys.stdout.flush()
        bundle = {"image/png": renderable.png(), "text/plain": renderable.title}
        sys.modules["IPython.display"].display(bundle, raw=True)
        return
    with terminal.capture() as drawn:
        terminal.print(renderable)
    print(drawn.get(), end="")


def picture_file(expression: ast.Expr | None, value: Any) -> str | None:
    """The value of what follows a statement's TO, if it has one. Checked before anything runs."""
    if expression is None:
        return None
    if not isinstance(value, str):
        raise TileBasicError(f"TO needs a file's name, not {describe(value)}", expression.span)
    if not value.lower().endswith(".png"):
        message = f"a picture's file must end in .png, and {value} does not"
        raise TileBasicError(message, expression.span)
    return value


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[Sequence[T]], Iterator[T]]]:
    """Gives a function that goes through items, and moves a bar if stderr is a terminal.

    The bar has no thread to redraw it, which would disturb a timing.
    """
    from rich.progress import Progress

    with Progress(
        console=console(stderr=True),
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
        disable=not sys.stderr.isatty(),
    ) as bar:

        def tracked(items: Sequence[T]) -> Iterator[T]:
            task = bar.add_task(title, total=len(items))
            for done, item in enumerate(items):
                bar.update(task, completed=done, refresh=True)
                yield item

        yield tracked


def terminal_width() -> int | None:
    """None if the output goes to no terminal."""
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else None


def tell(*lines: str) -> None:
    print(fitted("\n".join(lines), sys.stdout))


def fitted(message: str, stream: TextIO) -> str:
    """A line of source stays whole over its carets, and so does all that goes to a pipe."""
    if not stream.isatty():
        return message
    lines, width = message.split("\n"), shutil.get_terminal_size().columns
    return "\n".join(
        line if _CARETS.fullmatch(line) or _CARETS.fullmatch(following) else _filled(line, width)
        for line, following in zip(lines, [*lines[1:], ""], strict=True)
    )


def _filled(line: str, width: int) -> str:
    """An indented row goes on under the end of its label."""
    label = _LABEL.match(line)
    margin = " " * min(label.end() if label else 0, width // 3)
    return textwrap.fill(
        line, width, subsequent_indent=margin, break_long_words=False, break_on_hyphens=False
    )
