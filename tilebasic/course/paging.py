"""Shows long text a screen at a time, so that none of it scrolls away unread."""

import contextlib
import io
import re
import shutil
import sys
from collections.abc import Callable

from prompt_toolkit.application import Application
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.keys import Keys
from prompt_toolkit.layout import FormattedTextControl, Layout, Window
from prompt_toolkit.utils import is_dumb_terminal

_MORE = " Enter shows more, and Q skips to the task "


class _Screen(io.StringIO):
    """Takes what is drawn for the terminal, colours and all."""

    def __init__(self) -> None:
        super().__init__()
        self._encoding = sys.stdout.encoding

    def isatty(self) -> bool:
        return True

    @property
    def encoding(self) -> str:  # type: ignore[override]
        return self._encoding


def page(show_text: Callable[[], None], show_task: Callable[[], None], rows_below: int) -> None:
    """It pauses between paragraphs. The task shares the last screen with the rows below it."""
    if not (sys.stdin.isatty() and sys.stdout.isatty()) or is_dumb_terminal():
        show_text()
        show_task()
        return
    paragraphs = re.split(r"(?<=\n\n)", _drawn(show_text))
    parts = [(text, text.count("\n")) for text in paragraphs if text]
    task = _drawn(show_task)
    parts.append((task, task.count("\n") + rows_below))
    rows, unread, is_paging = shutil.get_terminal_size().lines, 0, True
    for text, height in parts:
        if is_paging and unread and unread + height >= rows:
            is_paging, unread = _wants_more(), 0
        for line in text.splitlines(keepends=True):
            if is_paging and unread == rows - 1:  # in a paragraph taller than the screen
                is_paging, unread = _wants_more(), 0
            sys.stdout.write(line)
            unread += 1
    if is_paging and unread + rows_below > rows:
        _wants_more()


def _drawn(show: Callable[[], None]) -> str:
    with contextlib.redirect_stdout(_Screen()) as screen:
        show()
    return screen.getvalue()


def _wants_more() -> bool:
    keys = KeyBindings()

    def answer(event: KeyPressEvent, wants_more: bool = False) -> None:
        event.app.exit(result=wants_more)

    for key in ("enter", "c-j", " ", "down", "pagedown"):
        keys.add(key)(lambda event: answer(event, True))
    for key in ("q", "Q", "c-c", "c-d"):
        keys.add(key)(answer)

    @keys.add(Keys.BracketedPaste)
    def keep_for_the_editor(event: KeyPressEvent) -> None:
        event.app.key_processor.feed_multiple(event.key_sequence, first=True)
        answer(event)

    sys.stdout.flush()
    line = Window(FormattedTextControl([("reverse", _MORE)]), height=1, always_hide_cursor=True)
    return Application[bool](Layout(line), key_bindings=keys, erase_when_done=True).run()
