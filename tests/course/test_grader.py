"""What the grader accepts, refuses and says."""

import re
from pathlib import Path

import pytest

from tests.command import tilebasic
from tilebasic.builtins.host import DICE
from tilebasic.course import grader
from tilebasic.course.folder import Course
from tilebasic.syntax.parser import parse

COURSE = Course()
HALVE = "KERNEL Halve(X(N), OUT Y(N))\n  TILE X(16), Y(16)\n{}\nEND KERNEL\n"
RIGHT = HALVE.format("  Y(BID) = X(BID) / 2")
SQUARES = "SUB Squares(n)\n{}\nEND SUB\n"


def check(lesson, text):
    Path("mine.tbas").write_bytes(text.encode())
    status, out, err = tilebasic("learn", "check", lesson, "mine.tbas")
    assert err == ""
    return status, out


def failure(lesson, text):
    status, out = check(lesson, text)
    assert status == 1 and out.startswith("Not yet."), out
    return out


def test_a_failure_names_the_cell_both_values_the_block_and_the_line():
    body = "  Y(BID) = X(BID) / 2\n  IF BID = 2 THEN Y[35] = 77"
    out = failure("edges", HALVE.format(body))
    assert re.search(
        r"mine.tbas:4:19: error: Y\[35\] should be \S+, but is 77: block 2 wrote it here\n"
        r" +IF BID = 2 THEN Y\[35\] = 77\n",
        out,
    )
    assert "1 of 64 cells is wrong" in out
    cells = re.findall(r"(?<= )[.X](?= |$)", out.partition("(X):")[2], re.M)
    assert "".join(cells) == "." * 35 + "X" + "." * 28


def test_a_pass_shows_traffic_beside_par():
    twice = "KERNEL Fahrenheit(X(8), OUT Y(8))\n GRID 1\n Y[_] = X + X * 0.8 + 32\nEND KERNEL"
    status, out = check("tile", twice)
    assert status == 0
    assert "Memory traffic is 96 bytes; par is 64 bytes, so yours is 1.50 times that." in out


def test_the_data_is_new_each_time_and_the_prompts_own_is_not_disturbed():
    DICE.seed(5)
    wrong, state = parse(HALVE.format("  Y(BID) = 0")), DICE.generator.bit_generator.state
    messages = {grader.grade(COURSE.find("edges"), wrong).errors[0].message for _ in range(2)}
    assert len(messages) == 2
    assert DICE.generator.bit_generator.state == state


def test_blocks_run_in_a_random_order():
    body = "  old = ATOMIC_ADD(Y[0], 1)\n  IF BID = 0 THEN ASSERT old = 0"
    lesson, answer = COURSE.find("edges"), parse(HALVE.format(body))
    messages = [grader.grade(lesson, answer, seed).errors[0].message for seed in range(4)]
    assert any("assert" in message.lower() for message in messages), messages


def test_a_race_fails_though_the_result_is_right():
    out = failure("edges", HALVE.format("  Y(BID) = X(BID) / 2\n  Y(0) = X(0) / 2"))
    assert "race between blocks" in out and "should be" not in out


def test_what_a_failing_case_printed_is_shown_and_a_pass_is_quiet():
    noisy = HALVE.format('  PRINT "hello from "; BID\n  Y(BID) = X(BID) / {}')
    assert "It printed:\n  hello from" in failure("edges", noisy.format(3))
    status, out = check("edges", noisy.format(2))
    assert status == 0 and "hello" not in out


@pytest.mark.parametrize(
    ("lesson", "text", "words"),
    [
        ("edges", "", "there is no KERNEL called Halve"),
        ("edges", RIGHT.replace("Halve", "Halves"), "is it your HALVES?"),
        ("edges", "FUNCTION Halve(X)\n RETURN X / 2\nEND FUNCTION", "must be a KERNEL"),
        ("edges", RIGHT.replace("OUT Y(N)", "OUT Y(N), n2"), "parameters are not the lesson's"),
        ("edges", RIGHT.replace("OUT Y(N)", "OUT Y(N) AS F16"), "should be"),
        (
            "edges",
            RIGHT.replace("OUT Y(N)", "OUT Y(N - 1)"),
            "shape of Y should be 64, but is 63",
        ),
        ("edges", RIGHT.replace("END KERNEL", ""), "mine.tbas:"),
        ("edges", HALVE.format("GRID 1 SHL 30"), "far more than this case needs"),
        ("edges", HALVE.format("Y(BID) = Gelu(X(BID))"), "may not use the library's Gelu"),
        ("arrays", "FUNCTION Rescale(X)\n RETURN Softmax(X)\nEND FUNCTION", "library's Softmax"),
        ("arrays", 'FUNCTION Rescale(X)\n RETURN "no"\nEND FUNCTION', "the result should be"),
        ("arrays", "FUNCTION Rescale(X)\n RETURN Rescale(X)\nEND FUNCTION", "nested more than"),
        ("print", SQUARES.format("END"), "does not run this statement"),
        ("print", SQUARES.format("INPUT n"), "does not run this statement"),
        ("threads", "KERNEL Saxpy(a, X(N), Y(N), OUT Z(N))\nEND KERNEL", "be a THREAD KERNEL"),
    ],
)
def test_refusals(lesson, text, words):
    assert words in failure(lesson, text)


def test_an_import_gives_no_help():
    Path("friend.tbas").write_text(RIGHT)
    assert "there is no KERNEL called Halve" in failure("edges", 'IMPORT "friend.tbas"\n')


def test_an_answer_cannot_change_what_is_expected():
    spoiler = "FUNCTION Rescale(X)\n X[_] = 0\n RETURN X\nEND FUNCTION\n"
    assert "should be" in failure("arrays", spoiler + "SUB Expect(a, b) : END SUB\n")


@pytest.mark.parametrize(
    ("lesson", "text", "line"),
    [
        ("edges", HALVE.format("i = 0\nWHILE i >= 0\ni += 1\nWEND\nY(BID) = i"), 4),
        ("edges", HALVE.format("FOR i = 0 TO 1 SHL 40\nY(BID) += 1\nNEXT"), 3),
        ("print", SQUARES.format("WHILE TRUE\nPRINT 1\nWEND"), None),
        ("print", SQUARES.format("10 GOTO 10"), 2),
        (
            "edges",
            "FUNCTION Ever()\n10 GOTO 10\nEND FUNCTION\nCONST Two = Ever()\n"
            + HALVE.format("Y(BID) = X(BID) / Two"),
            2,
        ),
    ],
)
def test_an_endless_loop_ends_with_a_message(lesson, text, line, monkeypatch):
    monkeypatch.setattr(grader, "SECONDS_A_CASE", 0.2)
    out = failure(lesson, text)
    assert "this takes too long" in out and len(out) < 2000
    assert line is None or f"mine.tbas:{line}:" in out


@pytest.mark.parametrize(
    ("lesson", "text"),
    [
        ("edges", "\ufeff" + RIGHT.lower().replace("\n", "\r\n").replace("  ", "\t")),
        ("edges", RIGHT + "PRINT 1 \\ 0\nKERNEL Broken(OUT Y(1))\n Y[0] = nothing\nEND KERNEL\n"),
        (
            "edges",
            "CONST Two = 2\nFUNCTION Gelu(x)\n RETURN x / Two\nEND FUNCTION\n"
            + HALVE.format("Y(BID) = Gelu(X(BID))").replace("16", "7"),
        ),
        ("print", SQUARES.format('FOR i = 1 TO n : PRINT i; " "; i * i : NEXT')),
        (
            "masks",  # it lets the padding in, and then takes it out again
            "KERNEL Variances(X(M, N), OUT V(M))\n TILE X(4, 32) PAD 0, V(4)\n t = F64(X(BID, 0))\n"
            " u = SUM(t ALONG 1) / N\n"
            " V(BID) = (SUM((t - u) ^ 2 ALONG 1) - (32 - N) * u ^ 2) / N\nEND KERNEL",
        ),
        (
            "shuffles",
            "THREAD KERNEL WarpSums(X(M, N), OUT S(M))\n GRID M\n THREADS 32\n PAD X = 0\n"
            " v = X[BID, TID] : d = 16\n WHILE d > 0\n  v += SHUFFLE(v, TID + d)\n  d = d \\ 2\n"
            " WEND\n IF TID = 0 THEN S[BID] = v\nEND KERNEL",
        ),
        (
            "banks",  # a swizzle
            COURSE.find("banks")["Starter"]
            .code.replace("S[y, x]", "S[y, x XOR y]")
            .replace("S[x, y]", "S[x, y XOR x]"),
        ),
    ],
)
def test_right_answers_that_are_not_the_solution_pass(lesson, text):
    status, out = check(lesson, text)
    assert status == 0, out


@pytest.mark.parametrize(
    ("lesson", "right", "shortcut", "words"),
    [
        ("edges", "X(16), Y(16)\n  GRID CDIV(N, 16)", "X(N), Y(N)", "needs N to be a constant"),
        ("matmul", "8), B(8,", "K), B(K,", "needs K to be a constant"),
        ("matmul", "TILES(A, 1) - 1", "MIN(TILES(A, 1) - 1, 3)", "should be"),
    ],
)
def test_an_answer_that_suits_only_small_arrays_fails(lesson, right, shortcut, words):
    solution = COURSE.find(lesson)["Solution"].code
    assert words in failure(lesson, solution.replace(right, shortcut))


def test_an_answer_may_rename_its_sizes():
    assert check("edges", RIGHT.replace("(N)", "(Length)"))[0] == 0


AVERAGES = "KERNEL Averages(X(M, N), OUT A(M))\nTILE X(4, {}) PAD 0, A(4)\nacc = 0\n{}\n"
AVERAGES += "A(BID) = SUM(acc ALONG 1) / N\nEND KERNEL"


@pytest.mark.parametrize(
    ("width", "loop", "words"),
    [
        (1024, "FOR z = 0 TO 0 : NEXT : acc = X(BID, 0)", "should be"),
        (1024, "FOR z = 0 TO N \\ 99 : acc = X(BID, 0) : NEXT", "should be"),
        (32, "s = 0 : WHILE s < 20 : acc += X(BID, s) : s += 1 : WEND", "should be"),
        (32, "FOR s = 0 TO MIN(N \\ 32, 9999) : acc += X(BID, s) : NEXT", "stops after 320,000"),
    ],
)
def test_an_answer_with_a_limit_fails_wherever_the_limit_is(width, loop, words):
    assert words in failure("loops", AVERAGES.format(width, loop))


@pytest.mark.parametrize(
    "loop",
    [
        "s = 0 : WHILE s * 32 < N : acc += X(BID, s) : s += 1 : WEND",
        "FOR s = TILES(X, 1) - 1 TO 0 STEP -1 : acc += X(BID, s) : NEXT",
        "p = 0 : FOR s = 1 TO TILES(X, 1) : acc += X(BID, p) : p += 1 : NEXT",
        "acc = X(BID, 0) : FOR s = 1 TO TILES(X, 1) - 1 : acc += X(BID, s) : NEXT",
    ],
)
def test_any_loop_that_grows_with_the_row_passes(loop):
    status, out = check("loops", AVERAGES.format(32, loop))
    assert status == 0, out


def test_a_fixed_grid_fails_in_a_thread_kernel():
    solution = COURSE.find("threads")["Solution"].code
    assert "stops after 1,280 elements" in failure("threads", solution.replace("CDIV(N, 32)", "40"))


def test_the_readmes_product_passes():
    readme = (Path(__file__).parents[2] / "README.md").read_text("utf-8")
    kernel = re.search(r"KERNEL Multiply.*?END KERNEL", readme, re.S)[0]
    status, out = check("matmul", kernel.replace("Multiply", "Times"))
    assert status == 0, out


@pytest.mark.parametrize(
    ("lesson", "head", "body", "words"),
    [
        (
            "strides",
            "Pitched(m, n, p)",
            "L = LAYOUT(1) : RETURN COLUMN(ARANGE(m)) * p + ARANGE(n)",
            "a layout",
        ),
        (
            "compose",
            "Windows(X, w)",
            "RETURN X[COLUMN(ARANGE(SIZE(X) - w + 1)) + ARANGE(w)]",
            "a view",
        ),
        ("compose", "Windows(X, w)", "X[_] = 0 : RETURN ZEROS(SIZE(X) - w + 1, w)", "should be"),
        ("arrays", "Rescale(X)", "RANDOMIZE 1 : RETURN X", "does not run this statement"),
    ],
)
def test_a_host_answer_is_judged_by_what_it_does(lesson, head, body, words):
    assert words in failure(lesson, f"FUNCTION {head}\n{body}\nEND FUNCTION")


@pytest.mark.parametrize(
    "text",
    [
        'FUNCTION Rescale(X)\nSAVEARRAY("a.npy", X)\nRETURN X\nEND FUNCTION',
        'FUNCTION Rescale(X, F = SAVEARRAY)\nF("a.npy", X)\nRETURN X\nEND FUNCTION',
        'FUNCTION Rescale(X, n = ARRAYNAMES("a.npz"))\nRETURN X\nEND FUNCTION',
        'CONST A = LOADARRAY("a.npy")\nFUNCTION Rescale(X)\nRETURN A\nEND FUNCTION',
    ],
)
def test_an_answer_has_no_files(text):
    assert "no file may be read or written" in failure("arrays", text)
    assert not Path("a.npy").exists()
