"""Writes builtins.md from the built-ins' declarations, and library.md from the library's comments.

Run it with `make reference`.
"""

import re
from collections.abc import Iterator
from pathlib import Path

from tilebasic.builtins.catalog import BUILTINS, GROUPS
from tilebasic.evaluator.builtin import Builtin

ROOT = Path(__file__).parent.parent

_BUILTINS_PREFACE = """# Built-ins

<!-- Generated from tilebasic/builtins/ by `make reference`. -->

Each means the same on the host and in a kernel, unless it says otherwise. Axes count from 0, or
from the end when negative. A shape is a list of extents, or a tuple of them. Every type's name is
also a cast, as in `F16(x)`. [The language](language.md) has the rules on types and shapes.

| Group | Names |
|---|---|"""

_LIBRARY_PREFACE = """\
# The standard library

<!-- Generated from the '' comments in stdlib/ by `make reference`. -->

The library is written in TileBASIC, in `stdlib/`, and needs no `IMPORT`. From Python, each entry is
`tb.std.Name`.

- Each entry returns its result, and takes arrays of any size, strides and float type.
- "Rows" run along the last axis of an array of any rank.
- A program's own definition takes precedence over an entry with the same name.
- Only the entries here are visible to programs. The kernels behind them may change.
"""

_FIRST_FILES = (
    "matmul",
    "grouped",
    "packers",
    "quantised",
    "scaled",
    "convolution",
    "attention",
    "packed",
    "softmax",
    "norms",
)
_ENTRY = re.compile(r"((?:^''.*\n)+)(?:KERNEL|FUNCTION|SUB) (\w+)\((.*)\)[\w ]*$", re.MULTILINE)


def builtins_page() -> str:
    declared = dict.fromkeys(BUILTINS.values())
    groups = {group: [each for each in declared if each.group == group] for group in GROUPS}
    rows = (f"| {group} | {', '.join(map(_link, members))} |" for group, members in groups.items())
    parts = ["\n".join([_BUILTINS_PREFACE, *rows])]
    for group, members in groups.items():
        parts += [f"## {group} built-ins", *(part for each in members for part in _builtin(each))]
    return "\n\n".join(parts) + "\n"


def _link(builtin: Builtin) -> str:
    return f"[{builtin.name}](#{builtin.name.lower().replace('$', '')})"


def _builtin(builtin: Builtin) -> Iterator[str]:
    notes = [builtin.help, *(f"Also spelt `{alias}`." for alias in builtin.aliases)]
    if builtin.only:
        notes.append({"host": "Host only.", "kernel": "Kernels only."}[builtin.only])
    yield f"### {builtin.name}"
    yield f"`{builtin.signature}`: {' '.join(notes)}"
    yield f"```basic\n{builtin.example}\n```"
    if builtin.output:
        yield f"```text\n{builtin.output}\n```"


def library_page() -> str:
    sections = [_LIBRARY_PREFACE]
    names = [*_FIRST_FILES, *sorted(path.stem for path in ROOT.glob("stdlib/*.tbas"))]
    for name in dict.fromkeys(names):
        text = (ROOT / "stdlib" / f"{name}.tbas").read_text("utf-8")
        if entries := _ENTRY.findall(text):
            title, link = text.splitlines()[0][2:], f"[stdlib/{name}.tbas](../stdlib/{name}.tbas)"
            sections += [f"## {title}\n\n{link}\n", *(_entry(*found) for found in entries)]
    return "\n".join(sections)


def _entry(comment: str, name: str, parameters: str) -> str:
    lines = [line[3:] for line in comment.splitlines()]
    example = [line[2:] for line in lines if line.startswith("> ")]
    start = lines.index(f"> {example[0]}")
    parts = lines[:start], example, lines[start + len(example) :]
    words, code, output = map("\n".join, parts)
    heading = f"### {name}\n\n`{name}({_call_form(parameters)})`"
    return f"{heading}\n\n{words}\n\n```basic\n{code}\n```\n```text\n{output}\n```\n"


def _call_form(parameters: str) -> str:
    """As a caller writes it: no shapes, no types and no OUT arrays."""
    bare = re.sub(r" AS \w+\(.*\)|\(.*?\)| LIKE \w+|CONST ", "", parameters)
    bare = bare.replace(", Activation = Unchanged", "[, Activation]")
    return ", ".join(p.replace(" = ", " := ") for p in bare.split(", ") if "OUT " not in p)


PAGES = {ROOT / "docs" / "builtins.md": builtins_page, ROOT / "docs" / "library.md": library_page}

if __name__ == "__main__":
    for path, page in PAGES.items():
        path.write_text(page(), "utf-8")
