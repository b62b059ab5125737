"""`learn publish`: the learners' copy of a course.

Each lesson loses its solution, its hidden cases and its mistakes. What the grader would have asked
of the solution takes their place: the first lines of its definitions, and par. A picture that calls
the solution becomes text.
"""

import contextlib
import io
import json
import random
from collections.abc import Callable, Iterator
from pathlib import Path

from tilebasic.atomic import write_file, writing
from tilebasic.course import pages
from tilebasic.course.folder import FORMAT, MANIFEST, Course
from tilebasic.course.grader import grade_solution
from tilebasic.course.lesson import Lesson, Par
from tilebasic.errors import TileBasicError
from tilebasic.syntax import ast
from tilebasic.syntax.parser import parse_file
from tilebasic.syntax.source import read_text, text_of

_KEPT = ("Elsewhere", "Task", "Points", "Starter", "Try", "Hints", "Check")
_TRIALS = 4  # seeds at which par is counted, to see whether it varies
_SAMPLES = 12  # and those that are kept if it does


def publish(course: Course, folder: Path, advance: Callable[[], None]) -> None:
    """It writes only in an empty folder, or over an earlier copy of the same course."""
    course.require_solutions("publish")
    stale = _earlier_lessons(course, folder)
    title = json.dumps(course.title, ensure_ascii=False)
    files = {MANIFEST: f"format = {FORMAT}\ntitle = {title}\npublished = true\n"}
    for lesson in course.lessons:
        files[lesson.path.name] = _copy_of(lesson)
        files |= imports_of(lesson, _kept(lesson), course.folder)
        advance()
    for name, text in files.items():
        with writing(folder / name):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
        write_file(folder / name, text)
    for path in stale:
        if path.name not in files:
            with writing(path):
                path.unlink()


def _earlier_lessons(course: Course, folder: Path) -> list[Path]:
    with writing(folder):
        if not folder.exists() or all(path.name.startswith(".") for path in folder.iterdir()):
            return []
    with contextlib.suppress(TileBasicError):
        earlier = Course(folder)
        if earlier.is_published and earlier.title == course.title:
            return [lesson.path for lesson in earlier.lessons]
    hint = "name a new folder, or one that holds a published copy of this course"
    raise TileBasicError(f"{folder} is not empty", hint=hint)


def _copy_of(lesson: Lesson) -> str:
    parts = [f"# {lesson.title}", lesson.text]
    if _draws_the_solution(lesson):
        with contextlib.redirect_stdout(io.StringIO()) as drawn:
            pages.show_picture(lesson)
        parts.append(f"```text\n{drawn.getvalue().rstrip()}\n```")
    for heading in _kept(lesson):
        parts += f"## {heading}", lesson[heading].text
    par = json.dumps(_par_of(lesson), indent=1)
    parts += "## Interface", f"```tbas\n{''.join(_interface(lesson))}```"
    parts += "## Par", f"```json\n{par}\n```"
    return "\n\n".join(filter(None, parts)) + "\n"


def _kept(lesson: Lesson) -> list[str]:
    headings = _KEPT if _draws_the_solution(lesson) else ("Picture", *_KEPT)
    return [heading for heading in headings if heading in lesson]


def _draws_the_solution(lesson: Lesson) -> bool:
    nodes = ast.walk(*lesson["Picture"].program().block) if "Picture" in lesson else ()
    return any(isinstance(x, ast.Name) and x.key in lesson.solution.definitions for x in nodes)


def _par_of(lesson: Lesson) -> dict[str, Par]:
    """By seed. If par is the same at every seed, one is enough."""
    seeds = random.Random(lesson.name).sample(range(1 << 30), _SAMPLES)
    first = grade_solution(lesson, seeds[0]).par
    samples = {str(seeds[0]): first}
    for seed in seeds[1:]:
        samples[str(seed)] = grade_solution(lesson, seed, with_hidden=False).par
        if len(samples) == _TRIALS and all(par == first for par in samples.values()):
            return {str(seeds[0]): first}
    return samples


def _interface(lesson: Lesson) -> Iterator[str]:
    """The starter's first lines where they serve, as a default value may be the answer."""
    starters = lesson["Starter"].program().definitions
    for key, node in lesson.solution.definitions.items():
        if key in starters and _outline(starters[key]) == _outline(node):
            node = starters[key]
        elif key not in lesson.entries:
            continue
        parameters = ", ".join(text_of(parameter.span) for parameter in node.parameters)
        yield f"{node.words} {node.name.text}({parameters})\nEND {node.words.split()[-1]}\n"


def _outline(node: ast.Definition) -> str:
    return repr((node.words, [(p.is_out, p.extents, p.like) for p in node.parameters])).upper()


def imports_of(lesson: Lesson, headings: list[str], root: Path) -> dict[str, str]:
    """The files in the course's folder that these sections' programs import."""
    programs = [lesson[x].program() for x in headings if x in ("Check", "Picture", "Solution")]
    files: dict[str, str] = {}
    for program in programs:
        for node in (x for x in program.body if isinstance(x, ast.Import)):
            path = (Path(program.source.name).parent / node.path).resolve()
            if not path.is_relative_to(root.resolve()):
                hint = "move the file there, so that it can be published"
                raise TileBasicError("this file is outside the course's folder", node.span, hint)
            if (name := str(path.relative_to(root.resolve()))) not in files:
                files[name] = read_text(path)
                programs.append(parse_file(path))
    return files
