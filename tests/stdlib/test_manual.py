import re

import tilebasic as tb
from docs.generate import library_page
from tests.command import error_of


def test_the_page_has_every_entry():
    assert sorted(re.findall(r"^### (\w+)", library_page(), re.MULTILINE)) == dir(tb.std)


def test_helpers_are_private():
    assert "there is no function, kernel or array Rows" in error_of("PRINT Rows(ONES(2))")
