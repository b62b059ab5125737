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
from tilebasic.course.measures import MEASURES
from tilebasic.render.streams import tell
from tilebasic.render.terminal import draw
from tilebasic.semantics.formatting import plural

_WIDEST = 88  # of prose
_MOST_PRINTED = 12  # lines of what an answer printed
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
        Artist(say).paint(lesson)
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
    if not verdict.has_passed:
        _show_failure(verdict)
        return
    heading(f"Passed {lesson.name}: {plural(len(verdict.cases), 'case')}.", "bold green")
    for name, (own, par) in verdict.costs.items():
        what, _, spell = MEASURES[name]
        tell(f"{what.capitalize()} is {spell(own)}; par is {spell(par)}{_ratio(own, par)}.")


def _show_failure(verdict: Verdict) -> None:
    case, (first, *causes) = verdict.cases[-1], verdict.errors
    if case.call:
        title = f": {case.title}" * bool(case.title)
        kind = "Hidden case" if verdict.is_hidden else "Case"
        heading(f"Not yet. {kind} {len(verdict.cases)} fails{title}.", "bold red")
        tell(f"The grader called {case.call}.")
    else:
        heading("Not yet.", "bold red")
    if printed := case.printed.getvalue().splitlines():
        more = [f"... and {len(printed) - _MOST_PRINTED:,} more"] * (len(printed) > _MOST_PRINTED)
        print("It printed:")
        show_code("\n".join(f"  {line[:200]}" for line in printed[:_MOST_PRINTED] + more))
    tell(str(first))
    if verdict.picture:
        draw(verdict.picture)
    for cause in causes:
        tell(cause.text("note"))


def _ratio(own: int, par: int) -> str:
    if own < par:
        return ", and you beat it"
    return f", so yours is {own / par:.2f} times that" if par and own > 1.005 * par else ""
