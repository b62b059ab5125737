"""Setting, publishing, watching and marking homework."""

import csv
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.course.test_learn import LOUDER, MANIFEST, MANUAL, learn, teachers
from tilebasic.course import grader, isolation
from tilebasic.course.folder import Course
from tilebasic.syntax.parser import parse

HOMEWORK = LOUDER + "\n" + re.findall(r"````markdown\n(.*?)````", MANUAL, re.S)[1]
KERNEL = "KERNEL Louder(X(N), OUT Y(N), gain)\nTILE X(16), Y(16)\n{}\nEND KERNEL\n"
RIGHT = KERNEL.format("Y(BID) = X(BID) * gain")
OPEN_ONLY = KERNEL.format("PRINT gain\nY(BID) = X(BID) * ABS(gain)")
RESCALE = "FUNCTION Rescale(X)\n{}\nRETURN (X - MIN(X)) / (MAX(X) - MIN(X))\nEND FUNCTION\n"


def hand_in(learner, text, name="01-louder.tbas"):
    Path("class", learner).mkdir(parents=True, exist_ok=True)
    Path("class", learner, name).write_bytes(text if isinstance(text, bytes) else text.encode())


def mark(*more):
    status, _, err = learn("mark", "class", "--course", "mine", "--csv", "marks.csv", *more)
    assert status == 0, err
    with open("marks.csv", encoding="utf-8-sig", newline="") as file:
        return {name: row for name, *row in csv.reader(file)}


def page(learner):
    return Path(f"marks-feedback/{learner}.txt").read_text("utf-8")


def check(course, text, lesson="1"):
    Path("answer.tbas").write_text(text)
    return learn("check", lesson, "answer.tbas", "--course", course)


def test_the_published_copy_keeps_no_secret_and_still_grades():
    picture = '## Picture\n```\nDraw("Twice", Louder(ONES(3), 21))\n```\n## Task'
    course = teachers(HOMEWORK.replace("## Task", picture))
    assert learn("verify", *course).status == 0
    assert learn("publish", "out", *course).status == 0
    assert sorted(os.listdir("out")) == ["01-louder.md", "course.toml"]
    text = Path("out/01-louder.md").read_text()
    assert not re.search(r"gain \* X\(|negative|Hidden|Mistake|Solution", text)
    shown = learn("show", "1", "--course", "out").out
    assert re.search("21 +21 +21", shown) and "for 5 points" in shown
    assert "Memory traffic is 400 bytes; par is 400 bytes" in check("out", OPEN_ONLY).out
    assert "Hidden case 1 fails: a negative gain" in check("mine", OPEN_ONLY).out
    assert "par is 400" in check("out", KERNEL.format("Y(BID) = X(BID) : Y(BID) *= gain")).out
    assert "Passed louder" in learn("1", "--course", "out", stdin=RIGHT).out
    for words in (["solution", "1"], ["verify"], ["publish", "again"], ["mark", "."]):
        status, _, err = learn(*words, "--course", "out")
        assert status == 1 and "no solutions" in err


def test_published_par_is_right_though_the_sizes_are_random():
    learn("publish", "out", *teachers(LOUDER.replace("RANDN(50)", "RANDN(20 + INT(RND * 20))")))
    lesson = Course("out").lessons[0]
    costs = {grader.grade(lesson, parse(RIGHT), seed).costs["bytes"] for seed in range(4)}
    assert len(costs) > 1 and all(own == par for own, par in costs)


def test_a_published_lesson_still_refuses_a_limit_and_brings_its_imports():
    course = teachers(LOUDER.replace('AtMost("bytes")', 'AnySize("N")\nIMPORT "lib/data.tbas"'))
    Path("mine/lib").mkdir()
    Path("mine/lib/data.tbas").write_text("CONST Unused = 1")
    Path("mine/answer.tbas").write_text(RIGHT)
    learn("publish", "out", *course)
    assert not Path("out/answer.tbas").exists() and check("out", RIGHT).status == 0
    capped = KERNEL.format("GRID MIN(TILES(X, 0), 9)\nY(BID) = X(BID) * gain")
    assert "stops after 144 elements" in check("out", capped).out


def test_publishing_replaces_only_an_earlier_copy():
    course = teachers(name="01-old.md")
    assert "is not empty" in learn("publish", "mine", *course).err
    learn("publish", "out", *course)
    Path("mine/01-old.md").rename("mine/01-new.md")
    assert learn("publish", "out", *course).status == 0
    assert sorted(os.listdir("out")) == ["01-new.md", "course.toml"]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"manifest": MANIFEST.replace("2", "1")}, "write format = 2"),
        ({"lesson": HOMEWORK.replace("\n5\n", "\nmany\n")}, "needs a number"),
        ({"lesson": HOMEWORK.replace("-3 * F64", "3 * F64")}, "the solution fails"),
    ],
)
def test_a_faulty_lesson_marks_nobody(changes, words):
    course = teachers(**{"lesson": HOMEWORK, **changes})
    hand_in("ann", RIGHT)
    for command in (["mark", "class"], ["publish", "out"], ["verify"]):
        status, _, err = learn(*command, *course)
        assert status == 1 and words in err, err
    assert not Path("marks.csv").exists() and not Path("out").exists()


def test_marks_and_pages():
    teachers(HOMEWORK)
    hand_in("ann", RIGHT), hand_in("bo", OPEN_ONLY), hand_in("cy", KERNEL.format("Y(BID) = 1"))
    assert mark("--seed", "7") == {
        "learner": ["louder", "total"],
        "ann": ["5", "5"],
        "bo": ["0", "0"],
        "cy": ["0", "0"],
    }
    assert "ann: 5 of 5" in page("ann") and "par is 400 bytes" in page("ann")
    assert page("bo").endswith("0 of 5\n    It passes the open cases, but fails hidden case 1.\n")
    assert "01-louder.tbas:3:1: error: Y[0] should be" in (first := page("cy"))
    mark("--seed", "7")
    assert page("cy") == first
    mark("--seed", "8")
    assert page("cy") != first and not Path("state").exists()


def test_a_bad_submission_costs_only_its_own_marks(monkeypatch):
    monkeypatch.setattr(grader, "SECONDS_A_CASE", 0.3)
    monkeypatch.setattr(isolation, "MEMORY", 200 << 20)
    teachers(HOMEWORK)
    teachers(Course().find("arrays").path.read_text(), name="02-arrays.md")
    Path("secret.tbas").write_text(RESCALE.format(""))
    bad = {
        "garbled": (b"\xff\x00\xfe", "not UTF-8"),
        "endless": (RESCALE.format("WHILE TRUE : WEND"), "takes too long"),
        "slow": (RESCALE.format("A = ONES(2000, 2000)" + " : A = SIN(A @ A)" * 500), "stopped"),
        "greedy": (RESCALE.format("A = RAND(20000, 10000)"), "memory"),
        "writes": (RESCALE.format('SAVEARRAY("x.npy", X)'), "no file may be"),
        "imports": ('IMPORT "../../secret.tbas"', "there is no FUNCTION"),
        "asks": (RESCALE.format("INPUT y"), "does not run this statement"),
        "missing": (None, "no file called 02-arrays.tbas"),
        "link": (None, "ordinary file"),
        "pipe": (None, "ordinary file"),
    }
    for learner, (text, _) in bad.items():
        hand_in(learner, RIGHT)
        if text:
            hand_in(learner, text, "02-arrays.tbas")
    Path("class/link/02-arrays.tbas").symlink_to("../../secret.tbas")
    os.mkfifo("class/pipe/02-arrays.tbas")
    hand_in("zoe", RESCALE.format(""), "02-arrays.tbas")
    marks = mark()
    assert marks["zoe"] == ["0", "1", "1"] and not Path("x.npy").exists()
    for learner, (_, words) in bad.items():
        assert marks[learner] == ["5", "0", "5"] and words in page(learner), page(learner)


def test_names_stay_text():
    teachers()
    plain = ['Zoë, "Z"', "20417", "x" * 255, "May", "mark2"]
    odd = ["=1+1", "@a", "-2", "007", "1E5", "True", "may04", "January 5"]
    for name in (*plain, *odd, "a\nb\x1b"):
        Path("class", name).mkdir(parents=True)
    assert set(mark()) == {"learner", *plain, *(f"'{name}" for name in odd), "a\\nb\\x1b"}
    assert "\x1b" not in page("a\nb\x1b") and len(os.listdir("marks-feedback")) == 14


def test_the_feedback_is_not_taken_for_a_learner():
    course = teachers()
    hand_in("ann", RIGHT)
    for _ in range(2):
        status, out, err = learn("mark", "class", "--csv", "class/marks.csv", *course)
        assert status == 0 and "Marked 1 learner on Signals." in out and "1 of 1" in err


def test_watch_grades_each_save():
    course = teachers()
    learn("export", "work", *course)
    command = [sys.executable, "-m", "tilebasic", "learn", "watch", "work", *course]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as watch:
        try:
            assert "Watching work" in watch.stdout.readline()
            Path("work/01-louder.tbas").write_text("KERNEL (")
            assert any("Not yet" in line for line in watch.stdout)
            Path("draft").write_text(RIGHT)
            Path("draft").replace("work/01-louder.tbas")
            assert any("Passed louder" in line for line in watch.stdout)
        finally:
            watch.kill()
    assert " passed " in learn("list", *course).out
    assert "not named after a lesson" in learn("watch", "mine/README.md", *course).err
