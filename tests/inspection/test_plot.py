import re
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image
from rich.console import Console
from rich.text import Text

from tests.inspection.helpers import error, kernel, output
from tilebasic.render.charts import Axis, Bar, BarChart, LineChart, Series
from tilebasic.render.colours import ink
from tilebasic.render.document import Document
from tilebasic.render.terminal import rendered

VALUES = {
    "one": [3],
    "zeros": [0, 0],
    "close": [1e9, 1e9 + 1, 1e9 + 2],
    "extremes": [np.nan, np.inf, 1e308, -1e300, 1e300, 5e-324],
    "tiny": [5e-324, 1e-323],
    "huge": [1e300],
    "nothing": [np.nan, np.nan],
    "signed": [-5, 0.001, 70],
}


@pytest.mark.parametrize("is_log", [False, True])
@pytest.mark.parametrize("values", VALUES.values(), ids=VALUES)
def test_any_values_fit_any_terminal(values, is_log):
    y = np.array(values, np.float64)
    axis = Axis.spanning("a title", [y], is_log)
    labels = [text for _, text in axis.ticks()]
    assert len(set(labels)) == len(labels) > 1
    bars = BarChart([Bar("<label>" * 9, value, 0) for value in y], axis, ["name"])
    for chart in (LineChart([Series("<name>", y, y)], axis, axis), bars):
        picture = Document("", [chart])
        for width, system in [(12, None), (80, "truecolor")]:
            drawn = rendered(picture, Console(width=width, color_system=system))
            lines = Text.from_ansi(drawn).plain.splitlines()
            assert max(map(len, lines)) <= width and len(lines) <= 18
        assert str(picture).isascii()
        svg = re.search("<svg.*</svg>", picture.html())[0]
        assert ElementTree.fromstring(svg).findall("text") and "nan" not in svg


def test_a_line_passes_through_its_points_and_keeps_a_spike(tmp_path, monkeypatch):
    monkeypatch.setenv("COLUMNS", "46")
    rows = output(tmp_path, "DIM Y(400001) : Y[300000] = 4 : PLOT Y").splitlines()
    top, left = rows[0], rows[0].index("+") + 1
    assert top.split()[0] == "4" and top.count("*") == 1
    assert (top.index("*") - left) / (45 - left) == pytest.approx(0.75, abs=0.03)


def test_bars_are_in_proportion(tmp_path):
    path = tmp_path / "a.png"
    text = f'PLOT "a", 8, "b", 2 AS BARS : PLOT (8, 2) OVER "a", "b" AS BARS TO "{path}"'
    long, short = (row.count("*") for row in output(tmp_path, text).splitlines())
    assert long == pytest.approx(4 * short, abs=2) and short > 9
    lengths = (np.asarray(Image.open(path)) == ink(0)).all(2).sum(1)
    assert lengths.max() == pytest.approx(4 * min(lengths[lengths > 20]), abs=8)


def test_absent_lanes_leave_a_gap(tmp_path):
    assert "left out, as not finite: 2." in output(tmp_path, "X = ONES(6) : TILE X(4) : PLOT X(1)")


def test_a_roofline(tmp_path):
    text = kernel("X(N), OUT Y(N)", "TILE X(4), Y(4)\nY(BID) = 2 * X(BID)")
    text += 'PLOT K(ONES(8)), "a", (2, 1E9), "b", 50 OVER 1E9, 1E10 AS ROOFLINE'
    assert re.search(
        r"K\(ONES\(8\)\): 0.125 FLOP/byte, memory-bound, \d+% of 125 MFLOP/s\n"
        "a: 2 FLOP/byte, memory-bound, 50% of 2 GFLOP/s\n"
        "b: 50 FLOP/byte, compute-bound, at most 10 GFLOP/s\n",
        output(tmp_path, text),
    )


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("PLOT ONES(3) OVER ONES(4)", "this has 3 values"),
        ("PLOT ONES(3), ONES(2) AS BARS", "2 values, for 3 groups"),
        ("PLOT ONES(2, 2, 2)", "one or two axes"),
        ("PLOT ONES(0)", "needs some values"),
        ("PLOT ONES(99, 2)", "at most 16"),
        ("PLOT ONES(999) AS BARS", "at most 200"),
        ('PLOT 1, "a"', "goes before"),
        ("PLOT F32", "a number is needed"),
        ("PLOT 1 AS PIE", "no style called PIE"),
        ("PLOT 1 AS BARS, ROOFLINE", "only one"),
        ("PLOT 1 AS ROOFLINE", "are not known"),
        ("PLOT 0 OVER 1, 2 AS ROOFLINE", "above 0"),
        ("PLOT 1 OVER 1, NAN AS ROOFLINE", "two rates"),
        ('PLOT 1 TO "a.txt"', "must end in"),
        ("KERNEL K(OUT Y(1))\nGRID 1 : PLOT 1\nEND KERNEL\nK()", "PLOT works only on the host"),
    ],
)
def test_mistakes(tmp_path, line, words):
    assert words in error(tmp_path, line)
