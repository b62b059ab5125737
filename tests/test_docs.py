"""Runs the manual's examples, and holds its pages to the code.

A `text` block that comes next holds all that an example prints, with `...` for what may vary.
An example that starts with a file's name in a comment is saved, for those after it to use, and
is run only if it shows its output. A `csv` block is saved under the name on the line above it.
"""

import doctest
import re
from pathlib import Path

import numpy as np
import pytest

import tilebasic as tb
from docs import generate
from tests.check.helpers import lowered
from tests.command import tilebasic
from tilebasic.ir import ops
from tilebasic.ir.simplify import simplify
from tilebasic.ir.verifier import verify

ROOT = Path(__file__).parent.parent
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


def examples(page):
    """Each example's line, its text, and the output shown for it or None."""
    text = page.read_text("utf-8")
    blocks = list(FENCED.finditer(text))
    for block, following in zip(blocks, [*blocks[1:], None], strict=False):
        if block[1] == "basic":
            shown = following[2] if following and following[1] == "text" else None
            yield text.count("\n", 0, block.start()) + 1, block[2], shown


def trimmed(text):
    return "".join(f"{line.rstrip()}\n" for line in text.splitlines())


PAGES = [
    page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if [*examples(page)]
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples(page):
    faults = []
    for name, table in re.findall(r"`(\w+\.csv)`.*\n\n```csv\n([^`]*)", page.read_text("utf-8")):
        Path(name).write_text(table, "utf-8")
    for line, text, shown in examples(page):
        named = re.match(r"' (\S+\.t?bas)\n", text)
        path = Path(named[1] if named else "main.tbas")
        path.write_text(text, "utf-8")
        if named and shown is None:
            continue
        status, out, err = tilebasic(path, "--device", "reference")
        expected, printed = trimmed(shown or ""), trimmed(out + err)
        matches = doctest.OutputChecker().check_output(expected, printed, doctest.ELLIPSIS)
        if not matches or (status and "error:" not in expected):
            faults.append(f"{page.name}:{line} ends with status {status}, and prints:\n{printed}")
    assert not faults, "\n".join(faults)


def read(name):
    return (ROOT / name).read_text("utf-8")


def blocks(name, language):
    return [code for kind, code in FENCED.findall(read(name)) if kind == language]


@pytest.mark.parametrize("path", generate.PAGES, ids=lambda path: path.name)
def test_a_generated_page_is_current(path):
    assert path.read_text("utf-8") == generate.PAGES[path](), "run `python docs/generate.py`"


def test_the_readmes_session():
    (session,) = blocks("README.md", "session")
    typed, shown, is_typed = [], [], False
    for row in session.splitlines(keepends=True):
        is_typed = row.startswith("> ") or (is_typed and row.startswith("  "))
        typed += [row[2:]] if is_typed else []
        shown += [] if is_typed else [row]
    _, out, err = tilebasic("--device", "reference", stdin="".join(typed))
    assert trimmed(out + err) == "".join(shown)


def test_the_readmes_kernel_is_the_one_that_make_runs():
    kernel = blocks("README.md", "basic")[0].partition("END KERNEL")[0]
    assert "MMA" in kernel and kernel in read("programs/matmul.tbas")


def test_the_table_for_numpy_users():
    table = read("docs/coming-from-numpy.md").partition("## What differs")[0]
    rows = re.findall(r"^\| `(.*)` \| `(.*)` \|$", table, re.MULTILINE)
    assert len(rows) == table.count("\n| `") > 0
    a, v = np.float32(np.arange(12).reshape(3, 4) * 5 % 12 - 4), np.float32([3, -1, 3, 0])
    for theirs, ours in rows:
        text = f"FUNCTION F(A, v)\nRETURN {ours}\nEND FUNCTION"
        found = tb.compile(text, device="reference").F(a, v)
        wanted = eval(theirs, {"np": np, "A": a, "v": v})
        np.testing.assert_allclose(found, wanted, rtol=1e-6, strict=True, err_msg=ours)


def test_the_kernel_for_numpy_users():
    page = "docs/coming-from-numpy.md"
    Path("softmax.tbas").write_text(blocks(page, "basic")[-1], "utf-8")
    exec("".join(blocks(page, "python")), {})


def test_the_built_in_for_contributors_is_real():
    shown = re.sub(r"  # .*", "", blocks("CONTRIBUTING.md", "python")[0])
    assert shown in read("tilebasic/builtins/maths.py")


def test_the_pass_for_contributors_works():
    def functions(kernel):
        verify(kernel)
        return {op.function for op in simplify(kernel).walk() if isinstance(op, ops.Map)}

    exec(blocks("CONTRIBUTING.md", "python")[1], names := {})
    text = "KERNEL K(X(N), OUT Y(N))\nTILE X(4), Y(4)\nY(BID) = ABS(-X(BID))\nEND KERNEL"
    kernel = lowered(text, X=np.ones(8, np.float32), Y=np.ones(8, np.float32)).kernel
    assert functions(kernel) - functions(names["drop_negations"](kernel)) == {"neg"}


def drawn_tree():
    """Each path in the drawing, with its job."""
    (drawing,) = [code for code in blocks("docs/architecture.md", "") if "├──" in code]
    jobs, parents = {}, []
    for row in drawing.splitlines():
        lines, name, job = re.fullmatch(r"([│├└─ ]*)(\S+) *(.*)", row).groups()
        parents[len(lines) // 4 :] = [name]
        jobs["".join(parents)] = job
    return jobs


def test_the_drawn_tree_is_the_real_one():
    drawn = set(drawn_tree())
    tops = {"tilebasic", *(path.partition("/")[0] for path in drawn)} - {"tests"}
    files = [path for top in tops for path in ROOT.glob(f"{top}/**/[!.]*.*")]
    made = {"__pycache__", "node_modules"}
    folders = {path.parent for path in files if not made & set(path.parts)}
    real = {f"{folder.relative_to(ROOT).as_posix()}/" for folder in folders} | {"tests/"}
    real |= {f"tilebasic/{path.name}" for path in ROOT.glob("tilebasic/[!_]*.py")}
    assert drawn == real, "docs/architecture.md draws the tree"


def test_each_folder_has_one_job():
    jobs = {path: job for path, job in drawn_tree().items() if path != "tilebasic/"}
    assert [path for path, job in jobs.items() if not job or "and" in job.split()] == []


@pytest.mark.parametrize("page", ["docs/architecture.md", "CONTRIBUTING.md"])
def test_the_files_that_a_page_names_exist(page):
    tops = ("tilebasic", "tests", "docs")
    known = [path.as_posix() for top in tops for path in ROOT.glob(f"{top}/**/*.py")]
    named = re.findall(r"`([\w/]+\.py)`", read(page))
    assert named
    assert [name for name in named if not any(path.endswith(f"/{name}") for path in known)] == []
