"""Shows a lesson, and the grader's verdict."""

from collections.abc import Iterator
from typing import Any, ClassVar

from rich.console import Console, ConsoleOptions
from rich.markdown import CodeBlock, Markdown
from rich.text import Text
from rich.theme import Theme

from tilebasic.course.artist import Artist
from tilebasic.course.grader import Verdict
from tilebasic.course.lesson import Lesson
from tilebasic.course.verdicts import details, headline
from tilebasic.render.document import Document, Verbatim
from tilebasic.render.streams import tell
from tilebasic.render.terminal import console, draw, has_colour

_WIDEST = 88  # of prose
_THEME = Theme({"markdown.code": "bold cyan", "markdown.item.bullet": "none"})
_CONTROLS = dict.fromkeys([*range(9), *range(11, 32), *range(127, 160)], "?")


class _LessonCode(CodeBlock):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Text]:
        for line in str(self.text).rstrip().splitlines():
            yield Text(f"    {line}", "cyan")


class _Prose(Markdown):
    elements: ClassVar = Markdown.elements | {"fence": _LessonCode, "code_block": _LessonCode}

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Any]:
        with console.use_theme(_THEME):
            yield from super().__rich_console__(
                console, options.update_width(min(options.max_width, _WIDEST))
            )


def say(markdown: str) -> None:
    draw(_Prose(markdown.translate(_CONTROLS), justify="default", hyperlinks=False))


def show_code(code: str) -> None:
    print(code.rstrip().translate(_CONTROLS))


def heading(text: str, style: str = "bold") -> None:
    draw(Text(text.translate(_CONTROLS), style))


def show_text(lesson: Lesson, count: int) -> None:
    heading(f"Lesson {lesson.number} of {count}: {lesson.title}", "bold underline")
    print()
    say(lesson.text)
    print()
    if "Picture" in lesson:
        show_picture(lesson)
    if "Elsewhere" in lesson:
        for item in lesson["Elsewhere"].items:
            say(f"In {item}")
        print()


def show_task(lesson: Lesson) -> None:
    worth = f", for {lesson.points:g} point{'s' * (lesson.points != 1)}" * ("Points" in lesson)
    say(f"**Your task{worth}.** {lesson['Task'].text}")
    if "Try" in lesson:
        say("To see it run:")
        say(f"```\n{lesson['Try'].code}```")
    print()


def show_verdict(lesson: Lesson, verdict: Verdict) -> None:
    heading(headline(lesson, verdict), "bold green" if verdict.has_passed else "bold red")
    for part in details(verdict):
        match part:
            case str(text) | Verbatim(text, wraps=True):
                tell(text)
            case Verbatim(text):
                show_code(text)
            case _:
                draw(part)


def show_picture(lesson: Lesson) -> None:
    def show_figure(figure: Document, caption: str) -> None:
        draw(figure)
        if caption:
            say(caption)
        print()

    Artist(show_figure, has_colour(console())).paint(lesson)
