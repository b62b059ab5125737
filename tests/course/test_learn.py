"""The `learn` command, LEARN at the prompt, progress, and a teacher's folder."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.command import tilebasic
from tilebasic.course.folder import Course

COURSE = Course()
MANUAL = (Path(__file__).parents[2] / "docs" / "course.md").read_text("utf-8")
MANIFEST = re.search(r"```toml\n(.*?)```", MANUAL, re.S)[1]
LOUDER = re.search(r"````markdown\n(.*?)````", MANUAL, re.S)[1]
PROGRESS = Path("state/progress.json")
RELEASED_PROGRESS = """{"format": 1, "courses": {
  "Tile programming in TileBASIC":
    {"current": "softmax", "passed": ["print", "tile"], "hints": {"softmax": 1}},
  "Signals": {"current": "louder", "passed": ["louder"], "hints": {}}
}}"""


def learn(*words, stdin=""):
    return tilebasic("learn", *words, stdin=stdin)


def solve(name):
    Path("answer.tbas").write_text(learn("solution", name).out)
    return learn("check", name, "answer.tbas")


def passed(*words):
    return [x.split()[0] for x in learn("list", *words).out.splitlines() if " passed " in x]


def teachers(lesson=LOUDER, manifest=MANIFEST, name="01-louder.md"):
    Path("mine").mkdir(exist_ok=True)
    Path("mine/course.toml").write_bytes(manifest.encode())
    Path("mine/README.md").write_text("Not a lesson.")
    Path("mine", name).write_bytes(lesson.encode())
    return "--course", "mine"


def test_list_has_a_line_for_each_lesson_with_its_name_first():
    names = [line.split()[0] for line in learn("list").out.splitlines()]
    assert names == [path.stem[3:] for path in sorted(COURSE.folder.glob("*.md"))]
    assert not PROGRESS.exists()


def test_export_writes_starters_that_compile_and_never_overwrites():
    assert f"Wrote {len(COURSE.lessons)} starters" in learn("export", "a/b").out
    assert tilebasic("check", *Path("a/b").iterdir()) == (0, "", "")
    assert tilebasic("a/b/01-print.tbas").out.split() == list("12345")
    assert learn("check", "edges", "a/b/05-edges.tbas").status == 1
    Path("a/b/05-edges.tbas").write_text("my work")
    Path("a/b/03-tile.tbas").unlink()
    assert "Wrote 1 starter in" in learn("export", "a/b").out
    assert Path("a/b/05-edges.tbas").read_text() == "my work"
    status, _, err = learn("export", "a/b/05-edges.tbas")
    assert status == 1 and f"cannot write {Path('a/b/05-edges.tbas')}" in err


@pytest.mark.parametrize("word", ["5", "05", "edges", "EDGES", "05-edges"])
def test_show_takes_a_name_or_a_number(word):
    out = learn("show", word).out
    assert out.startswith(f"Lesson 5 of {len(COURSE.lessons)}: Edges\n")
    assert re.search(r"9 +10 +\. +\.", out) and "In Triton" in out and "GRID N \\ 16" in out
    assert "\x1b" not in out


def test_a_picture_without_colour_still_picks_out_its_cells():
    assert re.search(r"\[5\] +0 +0 +0", learn("show", "masks").out)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["learn", "lst"], "learn takes list"),
        (["learn", "check", "edges"], "learn check takes LESSON FILE"),
        (["learn", "list", "more"], "learn list takes nothing"),
        (["learn", "show", "edgs"], "did you mean edges?"),
        (["learn", "check", "0", "x.tbas"], "there is no lesson 0"),
        (["learn", "--debug"], "--debug is only for running a FILE"),
        (["x.tbas", "--course", "mine"], "--course is only for learn"),
    ],
)
def test_wrong_command_lines(words, message):
    status, out, err = tilebasic(*words)
    assert (status, out) == (2, "") and message in err


def test_a_missing_answer_fails():
    status, out, _ = learn("check", "edges", "nowhere.tbas")
    assert status == 1 and "cannot read nowhere.tbas" in out


def test_hints_come_one_at_a_time():
    counts = [learn("hint", "softmax").out.count("Hint ") for _ in range(4)]
    assert counts == [1, 2, 3, 3]
    assert "tilebasic learn solution softmax" in learn("hint", "softmax").out


def test_progress_lasts_and_is_kept_for_each_course():
    assert "Next: tilebasic learn show arrays" in solve("print").out
    solve("print"), solve("tile")
    assert passed() == ["print", "tile"]
    assert passed(*teachers()) == []
    stored = json.loads(PROGRESS.read_text())
    assert stored["format"] == 1 and stored["courses"][COURSE.title]["passed"] == ["print", "tile"]


def test_several_processes_at_once_lose_no_passes():
    script = """
import sys
from tilebasic.course.progress import Progress
print(flush=True), input()
for number in range(20):
    with Progress("Signals").changing() as record:
        record.passed.append(f"{sys.argv[1]}{number}")
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    workers = [subprocess.Popen([sys.executable, "-c", script, name], **pipes) for name in "abc"]
    for worker in workers:
        worker.stdout.readline()
    for worker in workers:
        worker.stdin.write(b"\n"), worker.stdin.flush()
    for worker in workers:
        worker.communicate()
    assert len(set(json.loads(PROGRESS.read_text())["courses"]["Signals"]["passed"])) == 60


def test_progress_as_first_released_opens_whole():
    PROGRESS.parent.mkdir()
    PROGRESS.write_text(RELEASED_PROGRESS)
    assert passed() == ["print", "tile"]
    assert learn().out.startswith("Lesson 15 ")
    assert learn("hint", "softmax").out.count("Hint ") == 2
    expected = json.loads(RELEASED_PROGRESS.replace('"softmax": 1', '"softmax": 2'))
    assert json.loads(PROGRESS.read_text()) == expected


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("{", "damaged"),
        ("[]", "damaged"),
        ('{"format": 1, "courses": {"x": {"passed": 3}}}', "damaged"),
        ('{"format": 2}', "another version"),
    ],
)
def test_progress_that_cannot_be_read_is_left_alone(text, words):
    PROGRESS.parent.mkdir()
    PROGRESS.write_text(text)
    status, _, err = solve("print")
    assert status == 0 and words in err and err.count("warning") == 1
    assert PROGRESS.read_text() == text


def test_a_pass_counts_even_if_it_cannot_be_saved():
    Path("state").write_text("a file")
    status, _, err = solve("print")
    assert status == 0 and "progress is not being saved" in err


def test_the_prompt_checks_an_answer_as_it_is_entered_and_goes_on():
    first = COURSE.lessons[0]
    typed = (
        f"{first['Starter'].code}LEARN HINT\n{first['Solution'].code}LEARN\nLEARN NEXT\nLEARN 1\n"
    )
    status, out, err = learn(stdin=typed)
    assert (status, err) == (0, "")
    order = (
        "Lesson 1 .*Not yet.*Hint 1 .*Passed print.*Lesson 2 .*Lesson 3 .*Lesson 1 .*EDIT Squares"
    )
    assert re.search(order, out, re.S)
    assert learn().out.startswith("Lesson 2 ")


def test_the_manuals_lesson_is_sound_however_it_is_saved():
    course = teachers("\ufeff" + LOUDER.replace("\n", "\r\n"), "\ufeff" + MANIFEST)
    assert learn("verify", *course) == (0, "louder: sound\n", "")
    answer = learn("solution", "1", *course).out
    assert "That completes Signals" in learn(*course, stdin=answer).out
    learn("export", "out", *course)
    assert (
        f"--course {Path('mine').resolve()} check louder" in Path("out/01-louder.tbas").read_text()
    )


def test_a_mistake_in_a_released_course_that_is_now_right_is_obsolete():
    status, out, err = learn("verify", "--course", Path(__file__).parent / "released-0.2.0")
    assert status == 0 and out.count(": sound, with obsolete parts\n") == 3
    assert re.findall("note: this mistake is obsolete\n +## Mistake: (.*)", err) == [
        "no padding chosen",
        "no padding chosen",
        "padding on one side only",
    ]


def test_a_starter_that_only_lacked_a_pad_is_obsolete():
    text = (Path(__file__).parent / "released-0.2.0" / "12-padding.md").read_text()
    lesson = text.partition("## Mistake")[0].replace("32) PAD 0,", "32),")
    status, _, err = learn("verify", *teachers(lesson))
    assert status == 0 and "note: the starter is obsolete" in err


def test_a_mistake_that_never_was_one_is_still_a_fault():
    gather = COURSE.find("gather").path.read_text().replace("Ids(8) PAD -1,", "Ids(4 + 4),")
    status, _, err = learn("verify", *teachers(gather))
    assert status == 1 and "this mistake passes" in err


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("gain * F64(X)", "F64(X)", "the solution fails"),
        ("Y(16)\nEND", "Y(16)\nY(BID) = gain * X(BID)\nEND", "the starter passes"),
        ("+ Y(0) = gain * X(0)", "+ Y(BID) = X(BID) * gain", "this mistake passes"),
        ("> race between blocks", "> padding", 'does not say "padding"'),
        ("- Y(BID) =", "- Z(BID) =", "the solution has no lines"),
        ("Expect(Louder(X, gain), gain * F64(X))", "Y = Louder(X, gain)", "has no Expect"),
        ("Louder(X, gain), gain", "X, gain", "calls nothing in the solution"),
        ('"bytes"', '"joules"', "no measure called joules"),
        ("RANDN(50)", "RANDM(50)", "01-louder.md:34:5: error"),
        ("## Check", '## Picture\n```\nDraw("", ONES(0), ONES(0))\n```\n## Check', "some elements"),
        ("## Check", "## Test", "no section called Test"),
        ("## Task", "", "needs a section '## Task'"),
        ("# Louder", "Louder", "starts with its title"),
        ("X(0)\n```", "X(0)\n", "never closed"),
    ],
)
def test_a_faulty_lesson_is_explained(old, new, words):
    assert old in LOUDER
    status, _, err = learn("verify", *teachers(LOUDER.replace(old, new)))
    assert status == 1 and words in err, err


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"manifest": 'format = 3\ntitle = "x"'}, "needs a newer TileBASIC"),
        ({"manifest": 'title = "x"'}, "must give a format and a title"),
        ({"manifest": "format ="}, "course.toml: "),
        ({"name": "louder.md"}, "has no lessons"),
        ({"name": "1 two words.md"}, "does not have a lesson's name"),
    ],
)
def test_a_faulty_folder_is_explained(changes, words):
    status, _, err = learn("list", *teachers(**changes))
    assert status == 1 and words in err, err


def test_a_built_in_is_forbidden_in_any_spelling():
    course = teachers(LOUDER.replace('AtMost("bytes")', 'Forbid("SQR")'))
    answer = learn("solution", "1", *course).out.replace("gain *", "SQRT(gain ^ 2) *")
    Path("answer.tbas").write_text(answer)
    assert "to be done without SQR" in learn("check", "1", "answer.tbas", *course).out


def test_lessons_go_in_the_order_of_their_numbers():
    teachers(name="10-later.md")
    out = learn("list", *teachers(name="9-sooner.md")).out
    assert [line.split()[0] for line in out.splitlines()] == ["sooner", "later"]


def test_a_verdict_at_the_prompt_counts_lines_from_the_answers_first():
    earlier = "CONST Half = 0.5\nFUNCTION Scaled(x)\nRETURN x * Half\nEND FUNCTION\n"
    answer = "KERNEL Halve(X(N), OUT Y(N))\nTILE X(16), Y(16)\nY(BID) = Scaled(X(0))\nEND KERNEL\n"
    _, out, _ = tilebasic(stdin=f"{earlier}LEARN edges\n{answer}")
    assert "<prompt>:3:1: error: Y[16] should be" in out


def test_a_lesson_opens_from_the_command_line_and_its_try_runs_the_starter():
    status, out, err = learn("13", stdin=COURSE.find("13")["Try"].code)
    assert (status, err) == (0, "") and out.startswith("Lesson 13 ")
    assert out.endswith("this runs the starter.\n0.32  0.32  0.32\n")
