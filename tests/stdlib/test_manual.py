"""docs/library.md is made from the library: python -m tests.stdlib.test_manual > docs/library.md"""

import re
from pathlib import Path

import tilebasic as tb
from tests.command import error_of

ROOT = Path(__file__).parents[2]
FILES = ("matmul", "attention", "softmax", "norms", "activations", "elementwise", "moving", "sums")
FILES += ("sorting",)
ENTRY = re.compile(r"((?:^''.*\n)+)(?:KERNEL|FUNCTION) (\w+)\((.*)\)$", re.MULTILINE)

PREFACE = """\
# The standard library

The library is written in TileBASIC, in [stdlib/](../stdlib), and needs no `IMPORT`. From Python,
each entry is `tb.std.Name`.

- Each entry returns its result, and takes arrays of any size, strides and float type.
- "Rows" run along the last axis of an array of any rank.
- A program's own definitions hide these.
- Only the entries here are visible to programs. The kernels behind them may change.

This page is generated from the comments that start with `''`, by
`python -m tests.stdlib.test_manual > docs/library.md`.
"""


def call_form(parameters):
    """As a caller writes it: no shapes, no types and no OUT arrays."""
    bare = re.sub(r"\(.*?\)| LIKE \w+|CONST ", "", parameters).replace(
        ", Activation = Unchanged", "[, Activation]"
    )
    return ", ".join(p.replace(" = ", " := ") for p in bare.split(", ") if "OUT " not in p)


def entry(comment, name, parameters):
    lines = [line[3:] for line in comment.splitlines()]
    example = [line[2:] for line in lines if line.startswith("> ")]
    start = lines.index(f"> {example[0]}")
    parts = lines[:start], example, lines[start + len(example) :]
    words, code, output = map("\n".join, parts)
    heading = f"### {name}\n\n`{name}({call_form(parameters)})`"
    return f"{heading}\n\n{words}\n\n```basic\n{code}\n```\n```text\n{output}\n```\n"


def page():
    sections = [PREFACE]
    for name in FILES:
        text = (ROOT / "stdlib" / f"{name}.tbas").read_text("utf-8")
        title, link = text.splitlines()[0][2:], f"[stdlib/{name}.tbas](../stdlib/{name}.tbas)"
        sections += [f"## {title}\n\n{link}\n", *(entry(*found) for found in ENTRY.findall(text))]
    return "\n".join(sections)


def test_the_page_is_current_and_complete():
    assert (ROOT / "docs" / "library.md").read_text("utf-8") == page(), __doc__
    assert sorted(re.findall(r"^### (\w+)", page(), re.MULTILINE)) == dir(tb.std)


def test_helpers_are_private():
    assert "there is no function, kernel or array Rows" in error_of("PRINT Rows(ONES(2))")


if __name__ == "__main__":
    print(page(), end="")
