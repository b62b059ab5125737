"""A changed solution that is wrong for some input must fail, and no verdict may rest on the seed.

A few mutants of a few lessons run by default. TILEBASIC_ALL_MUTANTS=1 runs them all.
"""

import difflib
import os
import random
from functools import cache

import pytest

from tests.course.mutants import Oracle, mutants_of
from tilebasic.course.folder import Course
from tilebasic.course.grader import grade
from tilebasic.syntax.parser import parse

LESSONS = Course().lessons
IS_FULL = bool(os.environ.get("TILEBASIC_ALL_MUTANTS"))
SEEDS = (1, 2)


@pytest.mark.timeout(1800 if IS_FULL else 300)
@pytest.mark.parametrize("lesson", LESSONS if IS_FULL else LESSONS[5::7], ids=lambda x: x.name)
def test_a_mutant_that_is_wrong_for_some_input_fails_at_every_seed(lesson):
    mutants, code = mutants_of(lesson), lesson["Solution"].code
    random.Random(lesson.name).shuffle(mutants)
    chosen = mutants if IS_FULL else mutants[:3]
    oracle = cache(lambda: Oracle(lesson, tries=6 if IS_FULL else 3))
    faults, passes = [], 0
    for text in chosen:
        program = parse(text)
        verdicts = {grade(lesson, program, seed).has_passed for seed in SEEDS}
        passes += True in verdicts
        fault = "luck" if len(verdicts) > 1 else True in verdicts and oracle().fault_in(program)
        if fault:
            lines = difflib.ndiff(code.splitlines(), text.splitlines())
            faults.append(" ".join([*(x for x in lines if x[0] in "+-"), "=>", fault]))
    print(f"{lesson.name}: {len(chosen)} mutants, of which {passes} pass", *faults, sep="\n")
    assert not faults


def test_the_search_finds_a_fault_that_only_a_long_row_shows():
    lesson = Course().find("loops")
    capped = lesson["Solution"].code.replace("TILES(X, 1)", "MIN(TILES(X, 1), 7)")
    oracle = Oracle(lesson, tries=3)
    assert "should be" in oracle.fault_in(parse(capped))
    assert oracle.fault_in(lesson.solution) is None
