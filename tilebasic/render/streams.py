"""Where output goes, and how plain messages are fitted to it. This loads nothing slow."""

import re
import shutil
import sys
import textwrap
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TextIO

_LABEL = re.compile(r" +\S.*?  +| *")
_CARETS = re.compile(r" +\^+")

# A web page that is running the program sets this, to be given each `Drawable` that is shown.
page_display = ContextVar[Callable[[Any], None] | None]("page_display", default=None)


def shows_html() -> bool:
    return bool(page_display.get() or notebook_display())


def notebook_display() -> Callable[..., object] | None:
    """IPython's `display`, in a notebook but not in IPython's own terminal."""
    ipython = sys.modules.get("IPython")
    if ipython is None or not hasattr(ipython.get_ipython(), "kernel"):
        return None
    sys.stdout.flush()  # so that what was printed comes first
    display: Callable[..., object] = sys.modules["IPython.display"].display
    return display


def terminal_width() -> int | None:
    """None if the output goes to no terminal."""
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else None


def tell(*lines: str) -> None:
    print(fitted("\n".join(lines), sys.stdout))


def fitted(message: str, stream: TextIO) -> str:
    """What goes to a pipe is not wrapped."""
    return wrapped(message, shutil.get_terminal_size().columns) if stream.isatty() else message


def wrapped(message: str, width: int) -> str:
    """Breaks lines between words, except for a line of source over its carets."""
    lines = message.split("\n")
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
