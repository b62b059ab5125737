import tracemalloc

import ml_dtypes
import numpy as np
import pytest
from PIL import Image
from rich.console import Console
from rich.text import Text

from tests.inspection.helpers import MULTIPLY, call_of, error, kernel, output
from tilebasic.inspection.show.values import picture_of
from tilebasic.inspection.trace.report import trace
from tilebasic.render import colours
from tilebasic.render.terminal import rendered

RANDOM = np.random.default_rng(0)
ARRAYS = {
    "small": RANDOM.normal(size=(3, 4)),
    "large": RANDOM.normal(size=(700, 1100)).astype(np.float16),
    "long": np.arange(100_000),
    "thin": np.ones((5000, 2), ml_dtypes.bfloat16),
    "planes": RANDOM.random((3, 5, 2, 2)) < 0.5,
    "photo": RANDOM.integers(0, 255, (90, 130, 3), np.uint8),
    "extremes": np.array([np.nan, np.inf, -np.inf, 1e308, -1e308, 5e-324]),
    "no number": np.full((80, 80), np.nan),
    "masked": np.ma.masked_less(RANDOM.normal(size=(90, 300)).astype(ml_dtypes.bfloat16), 1),
    "all masked": np.ma.masked_all((2, 3), np.int8),
    "empty": np.zeros((0, 3)),
}


def drawn(picture, width=80, colour=False, **options):
    system = "truecolor" if colour else None
    return rendered(picture, Console(width=width, color_system=system, **options))


def traced(call):
    return trace(call)[0].document()


@pytest.mark.parametrize("array", ARRAYS.values(), ids=ARRAYS)
def test_any_array_fits_any_terminal(array, tmp_path):
    picture = picture_of(array, "A")
    for width, colour in [(20, False), (20, True), (100, False), (60, True)]:
        lines = Text.from_ansi(drawn(picture, width, colour)).plain.splitlines()
        assert max(map(len, lines)) <= width and len(lines) <= 32
    assert drawn(picture).isascii()
    picture.save(tmp_path / "a.png")
    assert max(Image.open(tmp_path / "a.png").size) < 1200


def test_colour_is_used_unless_it_is_not_wanted(monkeypatch):
    picture = picture_of(ARRAYS["large"])
    assert "48;2;" in drawn(picture, colour=True, no_color=False)
    monkeypatch.setenv("NO_COLOR", "1")
    assert Text.from_ansi(drawn(picture, colour=True)).plain.strip() == drawn(picture).strip()


def test_a_large_array_keeps_its_pattern_and_its_one_nan():
    array = np.zeros((1000, 1000))
    array[:, 500:], array[-1, -1] = 9, np.nan
    _, first, *_, last, scale, remark, _ = drawn(picture_of(array)).splitlines()
    assert first.startswith("." * 20) and first.endswith("@" * 20) and last.endswith("@??")
    assert scale == "0 .:-=+*#%@ 9" and "42 x 42" in remark


@pytest.mark.parametrize("shape", [(4000, 4000), (16_000_000,), (8_000_000, 2)])
def test_a_large_array_is_drawn_with_no_copy(shape):
    picture = picture_of(np.broadcast_to(np.float16(3), shape))
    tracemalloc.start()
    text = drawn(picture)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert "3 .:-=+*#%@ 3" in text and peak < 4_000_000


def test_a_tiling_shows_its_tiles_and_its_padding(tmp_path):
    out = output(tmp_path, "A = RESHAPE(ARANGE(9), 3, 3)\nTILE A(2, 2) PAD -1\nSHOW A")
    assert out.splitlines()[:7] == [
        "A: 3 x 3 I64, in 2 x 2 tiles of 2 x 2",
        "  0 1   2 3",
        "0 0 1 | 2 .",
        "1 3 4 | 5 .",
        "  ----+-----",
        "2 6 7 | 8 .",
        "3 . . | . .",
    ]
    assert "the rest reads as -1" in out


def test_absent_lanes_are_drawn_as_such(tmp_path):
    out = output(tmp_path, "A = ARANGE(6)\nTILE A(4)\nt = A(1) + 1\nSHOW t\nSHOW A(1)\nSHOW A")
    assert "5 6 . .\n. is absent" in out and "4 5 . .\n. is absent" in out
    assert "the rest is absent" in out
    out = output(tmp_path, "A = ONES(100, 150)\nTILE A(256, 256)\nSHOW A(0, 0)")
    assert "1 .:-=+*#%@ 1" in out and "blank is absent" in out.replace("\n", " ")


def test_a_large_tiling_shows_the_size_of_each_tile(tmp_path):
    lines = output(tmp_path, "DIM A(5000, 3001)\nTILE A(64, 32)\nSHOW A").splitlines()
    assert (
        len(lines) < 35 and lines[25].split()[:2] == ["78", "8x32"] and lines[25].endswith("8x25")
    )


def test_png(tmp_path):
    path = tmp_path / "a.png"
    assert output(tmp_path, f'SHOW COLUMN(ARANGE(300)) * ONES(300) TO "{path}"') == ""
    column = [tuple(pixel) for pixel in np.asarray(Image.open(path))[:, 200].tolist()]
    assert column.index(colours.RISING[-1]) - column.index(colours.RISING[0]) == 299


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("SHOW 3", "cannot draw an integer"),
        ('SHOW "a"', "cannot draw a string"),
        ("SHOW ONES(2) TO 3", "needs a file's name"),
        ('SHOW ONES(2) TO "a.txt"', "must end in .png"),
        ('SHOW ONES(2) TO "nowhere/a.png"', "cannot write nowhere/a.png"),
        ('TIME Add(ONES(2), ONES(2)) TO "a.png"', "no picture"),
    ],
)
def test_mistakes(tmp_path, line, words):
    assert words in error(tmp_path, line)


def test_trace_names_each_blocks_tiles_and_the_totals():
    call = call_of(MULTIPLY, np.ones((130, 70), np.float16), np.ones((70, 300), np.float16))
    text = drawn(traced(call))
    assert (
        "block (1, 2)\n"
        "reads A(1, 0 TO 1)   reads B(0 TO 1, 2)   writes C(1, 2)\n"
        ". .                  . . r                . . .\n"
        "r r                  . . r                . . W\n"
    ) in text
    assert "A: 27,300 elements read (3 x its size)" in text and "78 kB written" in text


@pytest.mark.parametrize(
    ("parameters", "body", "words"),
    [
        (
            "X(M, N), OUT Y LIKE X",
            "TILE X(1, 3), Y(1, 3)\nY(BID(0), BID(1)) = X(0, 0)",
            "not drawn",
        ),
        ("X(), OUT Y LIKE X", "TILE X(64), Y(64)\nY(BID) = X(BID)", "writes Y(1)"),
        ("X(M, N), OUT Y(4)", "GRID 3\nY[0] += X[BID, 2 * BID]", "* is several"),
        ("X(M, N), OUT Y(4)", "GRID 2\nY[BID] = SUM(X[ARANGE(9), ARANGE(9)])", "9 elements of X"),
        ("X(M, N), OUT Y(4)", "GRID 0", "X: not touched"),
    ],
)
def test_trace_stays_small(parameters, body, words):
    picture = traced(call_of(kernel(parameters, body), np.ones((30, 40)).T))
    assert words in drawn(picture) and len(drawn(picture).splitlines()) < 100
    assert max(map(len, drawn(picture, 24).splitlines())) <= 24


STORAGE = np.arange(120, dtype=np.float32)


@pytest.mark.parametrize(
    ("array", "element"),
    [
        (STORAGE.reshape(10, 12).T[::-2, 1::3], "X[2, 1]"),
        (STORAGE.reshape(10, 12)[::3, ::-1], "X[2, 1]"),
        (np.broadcast_to(STORAGE[:40], (40, 40)), "X[0, 1]"),
        (np.lib.stride_tricks.sliding_window_view(STORAGE[:9], 3), "X[1, 2]"),
    ],
)
def test_trace_names_the_first_element_at_a_place_whatever_the_strides(array, element):
    call = call_of(kernel("X(M, N)", "GRID 1\nPRINT X[2, 1]"), array)
    assert f"reads {element}\n" in drawn(traced(call))


def test_trace_of_a_corner_of_a_vast_array():
    vast = np.broadcast_to(np.ones(10**6, np.float32), (10**6, 10**6))
    call = call_of(kernel("X(M, N)", "GRID 1\nPRINT SUM(X[0, 0 TO 3])"), vast)
    assert "X: 4 elements read" in drawn(traced(call))


def test_trace_of_a_function_to_a_file(tmp_path):
    assert output(tmp_path, f'TRACE SumAll(ONES(20000)) TO "{tmp_path / "t.png"}"') == ""
    pixels = np.asarray(Image.open(tmp_path / "t.png"))
    assert (pixels == colours.distinct(1)).all(-1).any()
