"""HELP. Its pages come from pages/, from the built-ins' declarations and from '' comments."""

import difflib
import re
import textwrap
from collections.abc import Iterable
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from tilebasic.builtins.catalog import BUILTINS, GROUPS
from tilebasic.errors import TileBasicError
from tilebasic.evaluator.builtin import Builtin
from tilebasic.host.loading import find_in_library, library_files, new_module
from tilebasic.host.module import Module
from tilebasic.repl.console import Console
from tilebasic.syntax.foreign import advice_on
from tilebasic.syntax.headings import description_of, header_of
from tilebasic.values.core import Routine

_WRITTEN = ("Commands", "Statements", "Inspecting", "Language", "Concepts")
_IDEA = " (idea)"  # marks a concept that has the name of a statement
_WIDEST = 88
_INTRODUCTION = """\
A statement runs at once, an expression prints its value, a block waits for its end, and a \
numbered line is stored. HELP and any name below explains it. New to tiles? LEARN starts the \
course, and HELP START is a one-minute tour."""


class Page(NamedTuple):
    name: str
    group: str
    forms: list[str]
    paragraphs: list[str]
    example: str  # what to type
    output: str  # with ... for what may vary

    @property
    def title(self) -> str:
        return self.name.removesuffix(_IDEA)


def _page(name: str, group: str, forms: list[str], rows: list[str]) -> Page:
    """Text, then the lines of an example, each after `>`, then what they print."""
    typed = [at for at, row in enumerate(rows) if row.startswith("> ")]
    first, last = (typed[0], typed[-1] + 1) if typed else (len(rows), len(rows))
    paragraphs = [" ".join(run) for has_text, run in groupby(rows[:first], bool) if has_text]
    example = "\n".join(row[2:] for row in rows[first:last])
    return Page(name, group, forms, paragraphs, example, "\n".join(rows[last:]).rstrip())


@cache
def written_pages() -> dict[str, Page]:
    """By each of their names. A page starts with `= names`, and its forms with `: `."""
    pages: dict[str, Page] = {}
    for group in _WRITTEN:
        text = (Path(__file__).parent / "pages" / f"{group.lower()}.txt").read_text("utf-8")
        for part in re.split(r"^= ", text, flags=re.MULTILINE)[1:]:
            heading, *rows = part.split("\n")
            names = heading.split(", ")
            forms = [row[2:] for row in rows if row.startswith(": ")]
            page = _page(names[0], group, forms, rows[len(forms) :])
            pages |= dict.fromkeys(map(str.upper, names), page)
    return pages


def library_names() -> list[str]:
    """As they are spelt, with no file parsed."""
    texts = {path: path.read_text("utf-8") for path in set(library_files().values())}
    found = (
        re.search(rf"^(?:KERNEL|FUNCTION|SUB) ({key})\b", texts[path], re.IGNORECASE | re.MULTILINE)
        for key, path in library_files().items()
    )
    return sorted(match[1] for match in found if match)


def _builtin_page(builtin: Builtin) -> Page:
    notes = [builtin.help, *(f"Also spelt {alias}." for alias in builtin.aliases)]
    notes += [f"{builtin.only.title()} only."] if builtin.only else []
    text = " ".join(notes).replace("`", "")
    forms = [builtin.signature]
    return Page(builtin.name, builtin.group, forms, [text], builtin.example, builtin.output)


def _routine_page(routine: Routine) -> Page:
    page = _page(routine.name, "Library", [header_of(routine.node)], description_of(routine.node))
    page.paragraphs.append(f"LIST {routine.name} shows its source.")
    return page


def pages_on(topic: str, module: Module) -> list[Page]:
    """There can be several: THREADS is a statement, and threads are a concept."""
    key = " ".join(topic.upper().replace("-", " ").split()) or topic
    own = next((m.routines[key] for m in (module, *module.imports) if key in m.routines), None)
    routine = own or find_in_library(key)
    pages = [_routine_page(routine)] if routine else []
    pages += [_builtin_page(BUILTINS[key])] if key in BUILTINS else []
    written = written_pages()
    pages += [written[name] for name in (key, key + _IDEA.upper()) if name in written]
    return pages or [
        written[name] for name in (key.removesuffix("S"), f"{key}S") if name in written
    ]


def help_index() -> dict[str, list[str]]:
    pages = {page.name: page for page in written_pages().values()}.values()
    builtins = dict.fromkeys(BUILTINS.values())
    index = {group: [p.title for p in pages if p.group == group] for group in _WRITTEN}
    index |= {group: [b.name for b in builtins if b.group == group] for group in GROUPS}
    return index | {"Library": library_names()}


def show_help(topic: str, module: Module, console: Console) -> None:
    index = help_index()
    if not topic:
        _say(_INTRODUCTION, console)
        print()
        more = {"More": ["built-ins", "library"]}
        _show_index({group: index[group] for group in _WRITTEN} | more, console)
    elif topic.upper().replace("-", "").removesuffix("S") == "BUILTIN":
        _show_index({group: index[group] for group in GROUPS}, console)
    elif pages := pages_on(topic, module):
        for at, page in enumerate(pages):
            print(end="\n" * bool(at))
            _show_page(page, console)
    elif topic.title() in index:
        _show_index({topic.title(): index[topic.title()]}, console)
    elif (advice := advice_on(topic)) and " " not in topic.strip():
        _say(f"For {topic}: {advice.hint}.", console)
        for page in pages_on(advice.topic, new_module())[:1]:
            print()
            _show_page(page, console)
    elif "." in topic and (pages := pages_on(topic.rpartition(".")[2].removesuffix("()"), module)):
        _show_page(pages[0], console)
    else:
        known = [*written_pages(), *module.routines, *BUILTINS, *index]
        hint = _nearest(topic, [*known, *(name for names in index.values() for name in names)])
        if topic.upper() in module.frame.variables:
            hint = f"it is a variable of yours: type {topic} to see it"
        raise TileBasicError(f"there is no help on {topic}", hint=hint)


def _nearest(topic: str, names: Iterable[str]) -> str:
    spelt = {name.upper(): name for name in names if not name.endswith(_IDEA.upper())}
    close = difflib.get_close_matches(topic.upper(), spelt, 3, 0.7)
    close = close or [key for key in spelt if topic.upper() in key][:3]
    if not close:
        return "HELP alone lists the topics"
    return f"did you mean {' or '.join(spelt[key] for key in close)}?"


def _show_index(index: dict[str, list[str]], console: Console) -> None:
    margin = max(map(len, index)) + 2
    for group, names in index.items():
        joined = ", ".join(name.replace(" ", "\xa0") for name in names)
        _say(joined.replace(",", "") if joined.isupper() else joined, console, group.ljust(margin))


def _show_page(page: Page, console: Console) -> None:
    if page.forms:
        console.code("\n".join(page.forms))
    else:
        console.heading(page.title[0].upper() + page.title[1:])
    for paragraph in page.paragraphs:
        print()
        _say(paragraph, console)
    if page.example:
        console.heading("\nExample")
        console.code(textwrap.indent(page.example, "  "))
    if page.output:
        console.heading("prints")
        print(textwrap.indent(page.output, "  "))


def _say(text: str, console: Console, label: str = "") -> None:
    width = max(min(console.width or _WIDEST, _WIDEST) - 1, len(label) + 8)
    margin = " " * len(label)
    filled = textwrap.fill(
        text, width, initial_indent=label, subsequent_indent=margin, break_on_hyphens=False
    )
    print(filled.replace("\xa0", " "))
