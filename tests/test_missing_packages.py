"""A browser has no llvmlite, ml_dtypes, Pillow or safetensors, and some other platforms lack one.

If a test here fails, import the package inside the function that needs it, and do not ask for the
NumPy type of BF16 or an F8 until a program uses one.
"""

import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging import tags
from packaging.requirements import Requirement

from hatch_build import Dependencies
from tilebasic.course.folder import Course

ROOT = Path(__file__).parent.parent
WITHOUT = (
    "import sys; sys.modules.update(llvmlite=None, ml_dtypes=None, PIL=None, safetensors=None)\n"
)
KERNEL = "KERNEL K(X(N), OUT Y(N))\nTILE X(4), Y(4)\nY(BID) = X(BID) * 2\nEND KERNEL\n"


def python(code, *arguments, stdin=""):
    command = [sys.executable, "-c", WITHOUT + code, *arguments]
    return subprocess.run(command, input=stdin, capture_output=True, text=True, check=False)


def tilebasic(*arguments, stdin=""):
    return python("from tilebasic.cli import main; sys.exit(main())", *arguments, stdin=stdin)


def test_every_lesson_is_shown_and_tried_and_a_sample_is_graded():
    run = python("""
from tilebasic.course import folder, grader, pages
from pathlib import Path
import tilebasic as tb
for lesson in folder.Course().lessons:
    pages.show_text(lesson, 1)
    Path('try.tbas').write_text("".join(lesson[x].code for x in ("Solution", "Try") if x in lesson))
    tb.run('try.tbas')
    if lesson.number % 8 == 3:
        grader.grade_solution(lesson, 1)
""")
    assert (run.returncode, run.stderr) == (0, "")
    assert run.stdout.count("\nLesson ") + 1 == len(Course().lessons)


@pytest.mark.slow
def test_the_course_verifies():
    run = tilebasic("learn", "verify")
    assert (run.returncode, run.stderr) == (0, "")


def test_the_prompt_and_its_tools_run_on_the_reference_device():
    tools = "".join(f"{word} K(ONES(6))\n" for word in ("DEBUG", "TRACE", "TIME", "ENTER"))
    lines = "STEP\nCONT\nHELP MMA\nSOFTMAX(F16(ONES(2)))\nVARS\nDEVICE\n"
    run = tilebasic(stdin=f"{KERNEL}K(ONES(3))\n{tools}{lines}")
    assert (run.returncode, run.stderr) == (0, "")
    assert "2  2  2" in run.stdout and "0.5  0.5" in run.stdout
    assert run.stdout.splitlines()[-1].startswith("reference: ")


def test_what_needs_a_package_says_so():
    Path("a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + bytes(40))
    Path("a.safetensors").write_bytes(bytes(16))
    needs = {
        "PRINT BF16(1)": "ml_dtypes",
        "PRINT F8E4M3(ONES(2))": "ml_dtypes",
        "EXPLAIN K(ONES(4))": "llvmlite",
        "DEVICE cpu": "llvmlite",
        "DEVICE gpu": "llvmlite",
        'SHOW ONES(2) TO "b.png"': "pillow",
        'A = LOADARRAY("a.png")': "pillow",
        'A = LOADARRAY("a.safetensors", "x")': "safetensors",
    }
    err = tilebasic(stdin=KERNEL + "".join(f"{line}\n" for line in needs)).stderr
    errors = [line.split("error: ")[1] for line in err.splitlines() if "error: " in line]
    assert [error.partition(" is not installed")[0] for error in errors] == list(needs.values())
    assert err.startswith("<prompt>:1:") and "pip install pillow" in err


def test_python_calls_kernels():
    run = python(f"""
import numpy as np, tilebasic as tb
print(tb.compile({KERNEL!r}).K(np.ones(2)), tb.std.Softmax(np.ones(2)))
try:
    tb.compile({KERNEL!r}, device="cpu").K(np.ones(2))
except tb.TileBasicError as error:
    print(error.message)
""")
    assert run.stdout.startswith("[2. 2.] [0.5 0.5]\nllvmlite is not installed"), run.stderr


def test_doctor_finds_no_fault_and_says_why_the_default_is_reference():
    run = tilebasic("doctor")
    lines = {line[:11].strip(): line[11:] for line in run.stdout.splitlines()}
    assert run.returncode == 0
    assert lines["cpu"] == lines["gpu"] == "not usable: llvmlite is not installed"
    assert lines["default"] == "reference, since llvmlite is not installed"


@pytest.mark.parametrize(
    ("system", "machine", "tag", "left_out"),
    [
        ("linux", "x86_64", "manylinux_2_28_x86_64", ""),
        ("linux", "aarch64", "manylinux_2_28_aarch64", ""),
        ("win32", "AMD64", "win_amd64", ""),
        ("darwin", "arm64", "macosx_14_0_arm64", "cuda"),
        ("darwin", "x86_64", "macosx_14_0_x86_64", "cuda llvmlite"),
        ("linux", "x86_64", "musllinux_1_2_x86_64", "cuda llvmlite ml_dtypes"),
    ],
)
def test_a_platform_is_asked_only_for_what_has_wheels(system, machine, tag, left_out, monkeypatch):
    monkeypatch.setattr(tags, "platform_tags", lambda: [tag])
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
    hook = Dependencies(str(ROOT), settings["tool"]["hatch"]["metadata"]["hooks"]["custom"])
    hook.update(metadata := {})
    platform = {"sys_platform": system, "platform_machine": machine}
    requirements = map(Requirement, metadata["dependencies"])
    names = {
        x.name.split("-")[0] for x in requirements if not x.marker or x.marker.evaluate(platform)
    }
    assert {"numpy", "cuda", "llvmlite", "ml_dtypes"} - names == set(left_out.split())
