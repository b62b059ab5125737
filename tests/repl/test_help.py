import doctest
import re
from functools import cache
from pathlib import Path

import pytest

from tests.command import tilebasic
from tilebasic.builtins.catalog import BUILTINS
from tilebasic.host.loading import library_files, new_module
from tilebasic.repl import help as help_module
from tilebasic.repl.commands import COMMANDS
from tilebasic.repl.help import pages_on, written_pages
from tilebasic.semantics.dtypes import DType
from tilebasic.syntax import words

CONCEPTS = (
    "thread, warp, warpgroup, block, CTA, grid, kernel, register, shared memory, global memory, "
    "tensor core, coalescing, occupancy, compute capability, PTX, SASS, "
    "warp specialisation, ping-pong, epilogue, split-K"
)
WRITTEN = {page.name: page for page in written_pages().values()}


@cache  # many pages share an example
def piped(text):
    return tilebasic("--device", "reference", stdin=text)


def assert_example_is_true(page):
    status, out, err = piped(page.example)
    printed = "".join(f"{row.rstrip()}\n" for row in (out + err).splitlines())
    assert page.example and status == ("error:" in page.output), printed
    matches = doctest.OutputChecker().check_output
    assert matches(f"{page.output}\n", printed, doctest.ELLIPSIS), printed


@pytest.mark.parametrize("name", WRITTEN)
def test_a_written_example_prints_what_it_says(name):
    assert_example_is_true(WRITTEN[name])


def test_the_examples_of_built_ins_and_the_library_work_at_the_prompt():
    for key in (*BUILTINS, *library_files()):
        page = pages_on(key, new_module())[0]
        assert page.forms and page.paragraphs[0]
        assert_example_is_true(page)


def test_every_word_of_the_language_has_a_page():
    names = (*words.KEYWORDS, *COMMANDS, *DType.__members__, "END IF", "_", "-", "@", "warps")
    assert [name for name in names if not pages_on(name, new_module())] == []


@pytest.mark.parametrize("concept", CONCEPTS.split(", "))
def test_a_concept_is_tied_to_explain(concept):
    page = pages_on(concept, new_module())[-1]
    assert page.group == "Concepts"
    assert "EXPLAIN" in page.paragraphs[-1] and "EXPLAIN" in page.example


def test_the_lists_name_everything():
    shown = piped("HELP\nHELP built-ins\nHELP library").out
    names = set(shown.upper().replace(",", " ").split())
    assert {*library_files(), *(each.name for each in BUILTINS.values()), "RENUM", "WARP"} <= names


@pytest.mark.parametrize(
    ("typed", "meant"),
    [("sofmax", "Softmax"), ("pirnt", "PRINT"), ("cumsun", "CUMSUM"), ("ocupancy", "occupancy")],
)
def test_did_you_mean(typed, meant):
    status, _, err = piped(f"help {typed}")
    assert status == 1 and f"did you mean {meant}" in err


def test_the_comments_above_a_definition_are_its_help():
    typed = "' Doubles.\nFUNCTION Twice(x, by = 2)\nRETURN x\nEND FUNCTION\nHELP twice"
    assert piped(typed).out.startswith("FUNCTION Twice(x, by = 2)\n\nDoubles.\n")


def test_no_page_hides_another():
    files = Path(help_module.__file__).with_name("pages").glob("*.txt")
    headings = [
        row for file in files for row in re.findall(r"(?m)^= (.*)", file.read_text("utf-8"))
    ]
    assert sum(len(heading.split(", ")) for heading in headings) == len(written_pages())
