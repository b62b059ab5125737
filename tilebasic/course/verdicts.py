"""What is said of a verdict, in a terminal and in a browser alike."""

from collections.abc import Iterator

from tilebasic.course.grader import Verdict
from tilebasic.course.lesson import Lesson
from tilebasic.course.measures import MEASURES
from tilebasic.render.document import Document, Verbatim
from tilebasic.semantics.formatting import plural

_MOST_PRINTED = 12  # lines of what an answer printed


def headline(lesson: Lesson, verdict: Verdict) -> str:
    case = verdict.cases[-1]
    if verdict.has_passed:
        return f"Passed {lesson.name}: {plural(len(verdict.cases), 'case')}."
    if not case.call:
        return "Not yet."
    title = f": {case.title}" * bool(case.title)
    kind = "Hidden case" if verdict.is_hidden else "Case"
    return f"Not yet. {kind} {len(verdict.cases)} fails{title}."


def details(verdict: Verdict) -> Iterator[str | Verbatim | Document]:
    """Sentences, lines whose spacing matters, and the map of wrong cells."""
    if verdict.has_passed:
        for name, (own, par) in verdict.costs.items():
            what, _, spell = MEASURES[name]
            yield f"{what.capitalize()} is {spell(own)}; par is {spell(par)}{_ratio(own, par)}."
        return
    case, (first, *causes) = verdict.cases[-1], verdict.errors
    if case.call:
        yield f"The grader called {case.call}."
    if printed := case.printed.getvalue().splitlines():
        more = [f"... and {len(printed) - _MOST_PRINTED:,} more"] * (len(printed) > _MOST_PRINTED)
        yield "It printed:"
        lines = (f"  {line[:200]}" for line in printed[:_MOST_PRINTED] + more)
        yield Verbatim("\n".join(lines), wraps=False)
    yield Verbatim(str(first))
    if verdict.picture:
        yield verdict.picture
    yield from (Verbatim(cause.text("note")) for cause in causes)


def _ratio(own: int, par: int) -> str:
    if own < par:
        return ", and you beat it"
    return f", so yours is {own / par:.2f} times that" if par and own > 1.005 * par else ""
