"""The declarations of the built-ins. Their examples are run with the rest of the manual's."""

import pytest

from tests.check.helpers import in_kernel, printed
from tilebasic.builtins.catalog import BUILTINS, GROUPS

DECLARED = list(dict.fromkeys(BUILTINS.values()))


def test_every_built_in_is_in_a_listed_group():
    assert {builtin.group for builtin in DECLARED} == set(GROUPS)


def test_every_example_uses_its_built_in():
    assert [each.name for each in DECLARED if each.name not in each.example] == []


def runs_anywhere(builtin):
    needs_host = any(word in builtin.example for word in ("DIM", "FUNCTION", "KERNEL", "LAYOUT"))
    return not builtin.only and not needs_host


@pytest.mark.parametrize("builtin", [*filter(runs_anywhere, DECLARED)], ids=lambda each: each.name)
def test_an_example_gives_the_same_in_a_kernel(builtin):
    words = printed(in_kernel(builtin.example)).split()
    for word, expected in zip(words, builtin.output.split(), strict=True):
        assert word == expected or float(word) == pytest.approx(float(expected), 1e-6)
