"""The lessons that ship."""

import re

import pytest

from tilebasic.course.folder import Course
from tilebasic.course.verifying import flaws_of

LESSONS = Course().lessons
each_lesson = pytest.mark.parametrize("lesson", LESSONS, ids=lambda lesson: lesson.name)


@each_lesson
def test_the_solution_passes_and_the_starter_and_mistakes_fail_for_their_reasons(lesson):
    assert [str(flaw.error) for flaw in flaws_of(lesson, seed=lesson.number)] == []


@each_lesson
def test_a_lesson_has_every_part(lesson):
    assert lesson.path.name.startswith(f"{lesson.number:02}-")
    assert lesson.text and "Picture" in lesson and "Try" in lesson
    assert len(lesson.hints) >= 2 and len(lesson.mistakes) >= 2
    assert [item.split(":")[0] for item in lesson["Elsewhere"].items[:2]] == ["Triton", "cuTile"]
    assert lesson["Starter"].program().definitions.keys() == lesson.solution.definitions.keys()


def test_answers_to_all_the_lessons_can_live_in_one_program():
    names = [key for lesson in LESSONS for key in lesson.solution.definitions]
    assert len(names) == len(set(names)) >= 34


@each_lesson
def test_no_verdict_rests_on_the_answers_words(lesson):
    assert not re.search(r"\b(Require|Forbid)\(", lesson["Check"].code)
