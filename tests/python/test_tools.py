"""`kernel.debug(…)` and the other tools, from Python."""

import base64
import gc
import io
import re
import weakref
from html.parser import HTMLParser

import numpy as np
import pytest
from PIL import Image

import tilebasic as tb
from tests.inspection.helpers import output

SOURCE = """\
KERNEL Scale(X(N), OUT Y(N), by = 2, CONST Size = 4)
  TILE X(Size), Y(Size)
  Y(BID) += X(BID) * by ' <script>alert("&")</script>
END KERNEL
KERNEL Total(X(N), OUT T(1))
  TILE X(4) : GRID TILES(X)
  T[0] += SUM(X(BID)) ' <b>
END KERNEL
KERNEL Bump(OUT X(N))
  CHOOSE Rounds FROM 300, 1
  TILE X(8)
  v = X(BID)
  FOR i = 1 TO Rounds : v = SIN(v) : NEXT
  X(BID) += Rounds + 0 * v
END KERNEL
FUNCTION Thrice(X)
  RETURN Scale(Scale(Scale(X))), 7
END FUNCTION
FUNCTION Same(X)
  RETURN X
END FUNCTION
"""
X = np.arange(10, dtype=np.float32)
TOOLS = ("debug", "trace", "explain", "time", "tune")


@pytest.fixture
def kernels(monkeypatch, tmp_path):
    monkeypatch.setattr("tilebasic.inspection.timing.rehearsal.PATIENCE", 0.01)
    monkeypatch.setattr("tilebasic.runtime.tuning.cache_folder", lambda: tmp_path)
    monkeypatch.setattr("cuda.pathfinder.find_nvidia_binary_utility", lambda name: None)
    (tmp_path / "main.tbas").write_text(SOURCE)
    return tb.load(tmp_path / "main.tbas", "reference")


@pytest.mark.parametrize("tool", TOOLS)
def test_a_tool_takes_what_a_call_takes_and_is_silent(kernels, tool, capsys):
    y = np.ones(20, np.float32)
    alive = weakref.ref(y)
    report = getattr(kernels.Scale, tool)(X, y[::-2], size=2, by=3)
    assert (y[::-2] == (1 + 3 * X if tool in ("debug", "trace") else 1)).all()
    assert [launch.kernel for launch in report.launches] == ["Scale"] and report.value is None
    assert capsys.readouterr().out == ""
    del y
    gc.collect()
    assert alive() is None and "Scale" in str(report)


@pytest.mark.parametrize("tool", TOOLS)
def test_a_wrong_call_is_refused(kernels, tool):
    with pytest.raises(tb.TileBasicError, match="needs an argument for X"):
        getattr(kernels.Scale, tool)()
    with pytest.raises(tb.TileBasicError, match="Same launches none"):
        getattr(kernels.Same, tool)(X)


@pytest.mark.parametrize(
    ("tool", "name"), [("debug", "Total"), ("trace", "Thrice"), ("explain", "Thrice")]
)
def test_a_report_prints_as_at_the_prompt(kernels, tmp_path, tool, name):
    report = getattr(getattr(kernels, name), tool)(X)
    at_prompt = output(tmp_path, f"{SOURCE}{tool} {name}(F32(ARANGE(10)))")
    assert f"{report}\n" == f"{report!r}\n" == at_prompt


def test_debug(kernels):
    (finding,) = kernels.Total.debug(X).findings
    assert (finding.kind, finding.span.line, finding.block) == ("race", 7, (1,))
    report = kernels.Thrice.debug(X)
    assert (report.findings, len(report.launches), report.launch_count) == ([], 1, 3)
    assert report.value[0].tolist() == (8 * X).tolist() and report.value[1] == 7


def test_trace(kernels):
    (launch,) = kernels.Scale.trace(X).launches
    assert (launch.grid, launch.bytes_read, launch.bytes_written) == ((3,), 80, 40)
    assert launch.arrays["Y"].writers == {(0,): {0}, (1,): {1}, (2,): {2}}


def test_explain(kernels):
    (launch,) = kernels.Scale.explain(X).launches
    assert launch.lines[2].values == ["Y gets 4 F32"]
    assert "// line 3: Y(BID) +=" in str(launch.code("ptx"))
    with pytest.raises(tb.TileBasicError, match="no stage"):
        launch.code("C")


def test_time(kernels):
    report = kernels.Thrice.time(X)
    (launch,) = report.launches
    assert (launch.bytes, launch.operations) == (120, 20) and 0 < launch.seconds < report.seconds


def test_arrays_that_overlap_still_do_on_the_copies():
    source = "SUB S(A, B)\nA[1] = 7 : ASSERT B[0] = 7 : Add(A, B)\nEND SUB"
    x = np.zeros(4, np.float32)
    assert tb.compile(source, "reference").S.tune(x[:3], x[1:]).launch_count == 1 and not x.any()


def test_later_calls_take_a_tuning(kernels):
    before, after = np.zeros(8, np.float32), np.zeros(8, np.float32)
    kernels.Bump(before)
    (launch,) = kernels.Bump.tune(after).launches
    kernels.Bump(after)
    assert (launch.chosen, before[0], after[0]) == ({"Rounds": 1}, 300, 1)
    assert kernels.Bump.time(after).launches[0].is_tuned


@pytest.mark.devices("cpu", "sm_90a")
def test_the_tools_use_the_kernels_device(kernels, device):
    scale, y = tb.compile(SOURCE, device).Scale, np.ones(10, np.float32)
    assert scale.time(X, y).launches[0].device.startswith(device.name) and (y == 1).all()
    assert not scale.debug(X, y).findings and (y == 1 + 2 * X).all()


def test_the_library_on_torch_tensors():
    torch = pytest.importorskip("torch")
    x = torch.arange(12.0).reshape(3, 4)
    assert torch.allclose(tb.std.Softmax.trace(x).value, x.softmax(-1))


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


def test_source_text_stays_text_in_html(kernels, tmp_path):
    kernels.Scale.explain(X).save(tmp_path / "e.html")
    page = Page((tmp_path / "e.html").read_text())
    assert '<script>alert("&")</script>' in page.text and "script" not in page.tags
    page = Page(kernels.Total.debug(X).html())
    assert "' <b>" in page.text and "b" not in page.tags


@pytest.mark.parametrize("tool", TOOLS)
def test_every_report_has_a_png(kernels, tool):
    assert min(Image.open(io.BytesIO(getattr(kernels.Scale, tool)(X).png())).size) > 32


def test_a_page_holds_its_own_image(tmp_path):
    photo = np.random.default_rng(0).integers(0, 256, (5, 7, 3), np.uint8)
    np.save(tmp_path / "p.npy", photo)
    output(tmp_path, f'SHOW LOADARRAY("{tmp_path / "p.npy"}") TO "{tmp_path / "p.html"}"')
    (data,) = re.findall(r'src="data:image/png;base64,(.*?)"', (tmp_path / "p.html").read_text())
    assert (np.asarray(Image.open(io.BytesIO(base64.b64decode(data)))) == photo).all()
