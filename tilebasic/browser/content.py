"""What the page can show before Python has loaded: lessons, HELP and the editor's colours.

The site's build writes it as JSON. playground/src/content.ts has its types.
"""

import contextlib
import io

from tilebasic import __version__
from tilebasic.browser.markup import to_html
from tilebasic.course.artist import Artist
from tilebasic.course.exporting import file_name, with_try
from tilebasic.course.folder import Course
from tilebasic.course.lesson import Lesson
from tilebasic.editors import textmate
from tilebasic.host.loading import new_module
from tilebasic.render import html
from tilebasic.render.document import Document, Drawable, Verbatim
from tilebasic.render.streams import page_display
from tilebasic.repl.help import help_index, pages_on, written_pages
from tilebasic.syntax import words

_COLUMNS = 48  # of a lesson's picture


def content_of(course: Course) -> dict[str, object]:
    return {
        "version": __version__,
        "title": course.title,
        "lessons": list(map(_lesson, course.lessons)),
        "help": _help(),
        "keywords": sorted(words.KEYWORDS),
        "grammar": textmate.grammar(),
        "language": textmate.language(),
        "pictureStyle": html.STYLE,
    }


def _lesson(lesson: Lesson) -> dict[str, object]:
    elsewhere = lesson["Elsewhere"].items if "Elsewhere" in lesson else []
    return {
        "name": lesson.name,
        "number": lesson.number,
        "title": lesson.title,
        "file": file_name(lesson),
        "points": lesson.points if "Points" in lesson else None,
        "textHtml": to_html(lesson.text),
        "pictureHtml": _picture(lesson) if "Picture" in lesson else "",
        "elsewhereHtml": list(map(to_html, elsewhere)),
        "taskHtml": to_html(lesson["Task"].text),
        "hintsHtml": list(map(to_html, lesson.hints)),
        "starter": with_try(lesson, "Starter"),
        "solution": None if lesson.is_published else lesson["Solution"].code,
        "solved": None if lesson.is_published else with_try(lesson, "Solution"),
    }


def _picture(lesson: Lesson) -> str:
    """Its figures, with what it prints between them."""
    parts: list[str] = []

    def add_printed() -> None:
        if text := printed.getvalue().strip("\n"):
            parts.append(html.fragment(Document("", [Verbatim(text)]), is_styled=False))
        printed.seek(0)
        printed.truncate()

    def add(figure: Drawable, caption: str = "") -> None:
        add_printed()
        parts.append(html.fragment(figure.document(), is_styled=False, columns=_COLUMNS))
        parts.append(to_html(caption))

    with contextlib.redirect_stdout(io.StringIO()) as printed:
        token = page_display.set(add)
        try:
            Artist(add, has_colour=True).paint(lesson)
        finally:
            page_display.reset(token)
    add_printed()
    return "".join(parts)


def _help() -> list[dict[str, object]]:
    """A topic may have several pages, and other names."""
    module, named = new_module(), written_pages().items()
    return [
        {
            "name": name,
            "group": group,
            "aliases": [key for key, page in named if page.title == name != key],
            "pages": [page._asdict() for page in pages_on(name, module)],
        }
        for group, names in help_index().items()
        for name in names
    ]
