"""`%%tilebasic`, in a real IPython kernel."""

import base64
import io
import os
import re

import pytest
from PIL import Image

from tests.test_api import ROOT

KernelManager = pytest.importorskip("jupyter_client").KernelManager

DOUBLE = """%%tilebasic
FUNCTION Change(x)
  RETURN 2 * x
END FUNCTION
KERNEL Apply(X(N), OUT Y(N))
  TILE X(2), Y(2)
  Y(BID) = Change(X(BID))
END KERNEL
"""


class Notebook:
    def __init__(self, client):
        self.client = client

    def outputs(self, cell):
        messages = []
        self.client.execute_interactive(
            cell,
            output_hook=messages.append,
            stdin_hook=lambda request: self.client.input("21"),
            timeout=120,
        )
        shown = ("stream", "error", "display_data", "execute_result")
        return [message["content"] for message in messages if message["msg_type"] in shown]

    def __call__(self, cell):
        """What a cell prints."""
        outputs = self.outputs(cell)
        assert all("text" in output for output in outputs), outputs
        return "".join(output["text"] for output in outputs).strip()

    def error(self, cell):
        return "\n".join(self.outputs(cell)[-1]["traceback"])


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("jupyter")
    manager = KernelManager(connection_file=str(folder / "kernel.json"), ip="127.0.0.1")
    settings = {"IPYTHONDIR": str(folder), "PYTHONPATH": str(ROOT), "TILEBASIC_DEVICE": "reference"}
    settings["TILEBASIC_STATE"] = str(folder)
    manager.start_kernel(cwd=folder, env=os.environ | settings)
    client = manager.client()
    client.start_channels()
    client.wait_for_ready(120)
    yield Notebook(client)
    client.stop_channels()
    manager.shutdown_kernel(now=True)


@pytest.fixture
def run(kernel):
    kernel("%reset -f\n%reload_ext tilebasic\nimport numpy as np")
    return kernel


def test_variables_are_shared_both_ways_with_no_copy(run):
    run("x = np.float32([1, 2, 3]); first = x; by = 10; name = 'Ada'")
    assert run(DOUBLE + 'y = Apply(x) * by : x[0] = 7 : PRINT name$; "!"\nn% = 2.5') == "Ada!"
    assert run("print(y.tolist(), first.tolist(), x is first, n)") == (
        "[20.0, 40.0, 60.0] [7.0, 2.0, 3.0] True 2"
    )
    run("y[1] = -1")
    assert run("%%tilebasic\nSUM(y)") == "79"


def test_a_cell_follows_what_python_does_to_a_variable(run):
    run("%%tilebasic\nTotal = 1 : x = 2 : y = 3")
    run("Total = 5; x = [7]; del y; Wide = 1; i = np.ones(2, complex)")
    assert run("%%tilebasic\nFOR i = 1 TO 1 : PRINT total : NEXT") == "5"
    assert "not Python's list" in run.error("%%tilebasic\nPRINT x")
    assert "y has no value" in run.error("%%tilebasic\nPRINT y")
    assert "spell it Wide" in run.error("%%tilebasic\nPRINT wide")


def test_input_asks_the_notebook(run):
    assert run("%%tilebasic\nINPUT n : PRINT 2 * n") == "42"


def test_tiles_views_and_layouts_last_from_cell_to_cell(run):
    run("%%tilebasic\nDIM A(2, 4)\nTILE A(2, 2)\nVIEW Row = A[1, _]\nL = LAYOUT((2, 3))")
    run("Row[0] = 5")
    assert run("%%tilebasic\nRow[1] = 6\nPRINT SUM(A(0, 0)); L(1, 2)") == "115"
    assert run("print(A[1].tolist())") == "[5.0, 6.0, 0.0, 0.0]"


def test_python_calls_a_cells_kernel_and_follows_redefinitions(run):
    run(DOUBLE)
    assert run("kept = Apply; print(kept(np.ones(1)))") == "[2.]"
    run("%%tilebasic\nFUNCTION Change(x)\nRETURN 3 * x\nEND FUNCTION")
    assert run("print(kept(np.ones(1)))") == "[3.]"


def test_show_and_trace_draw_inline_and_in_order(run):
    outputs = run.outputs(DOUBLE + 'PRINT "first"\nSHOW RAND(4, 4)\nTRACE Apply(ONES(6))')
    # IPython sends text on a timer, so one line may come in several pieces.
    assert "".join(output["text"] for output in outputs[:-2]) == "first\n"
    pictures = [base64.b64decode(output["data"]["image/png"]) for output in outputs[-2:]]
    assert all(len(Image.open(io.BytesIO(png)).getcolors(1 << 24)) > 16 for png in pictures)


def test_the_tools_draw_as_html_from_a_cell_and_from_python(run):
    (statement,) = run.outputs(DOUBLE + "DEBUG Apply(ONES(6))")
    (method,) = run.outputs("import numpy; Apply.debug(numpy.ones(6, 'f'))")
    for output in (statement, method):
        assert output["data"]["text/plain"] == "Apply, 3 blocks: no findings."
        assert "Apply, 3 blocks: no findings." in output["data"]["text/html"]


def test_enter_draws_the_blocks_steps(run):
    (output,) = run.outputs(DOUBLE + "ENTER Apply(ONES(6)) AT 1")
    assert "Y gets" in output["data"]["text/plain"]
    assert 'class="picker steps"' in output["data"]["text/html"]


def test_errors_have_no_traceback_and_keep_the_work_before_them(run):
    error = run.error("%%tilebasic\ndone = 1\nPRINT missing")
    assert re.match(r".*:2:7: error: .*missing", error) and "Traceback" not in error
    assert run("print(done); a = 1; A = 2") == "1"
    assert "two variables" in run.error("%%tilebasic\nPRINT a + A")
    assert "--device" in run.error("%%tilebasic --fast\nPRINT 1")
    assert run("%%tilebasic --device cpu\nPRINT A") == "2"


def test_two_spellings_in_separate_cells(run):
    run("%%tilebasic\nN = 10")
    run("%%tilebasic\nFOR n = 1 TO 3 : NEXT")
    assert "names ignore case" in run.error("%%tilebasic\nPRINT N")
    assert run("%%tilebasic\nN = 7 : PRINT N") == "7"


def test_help_and_learn(run):
    assert "Limits x" in run("%tilebasic HELP clamp")
    assert run("%%tilebasic\nhelp = 2 : PRINT help\nHELP ABS\nPRINT 3").startswith("2\nABS(x)")
    assert ":4:7: error" in run.error("%%tilebasic\nPRINT 1\nHELP ABS\n\nPRINT unknown")
    reply = run.client.execute_interactive("%tilebasic LEARN tile", output_hook=lambda _: None)
    starter = reply["content"]["payload"][0]["text"]
    assert starter.startswith("%%tilebasic\nKERNEL Fahrenheit")
    assert "runs the starter" in run("%tilebasic PRINT Fahrenheit(ONES(8))")
    failure = run(starter)
    assert "Not yet" in failure and "run its cell again" in failure and "EDIT" not in failure
    assert "Hint 1 of 2" in run("%tilebasic LEARN HINT")
    run("%%tilebasic\nCONST Freezing = 32")
    assert "Passed tile" in run(starter.replace("END K", "Y(0) = Freezing + 9 * t / 5\nEND K"))
    assert "Lesson 4 of" in str(run.outputs("%tilebasic LEARN"))


def test_completion(run):
    def offered(text):
        reply = run.client.complete(text, reply=True, timeout=120)["content"]
        return {text[: reply["cursor_start"]] + match for match in reply["matches"]}

    run("apples = np.ones(2); applied = []")
    run(DOUBLE)
    cell = "%%tilebasic\nPRINT 1\ny = 2*"
    assert offered(f"{cell}app") == {f"{cell}Apply", f"{cell}apples"}
    assert offered(f"{cell}cums") == {f"{cell}CUMSUM"}
    assert offered("%tilebasic LEARN hi") == {"%tilebasic LEARN HINT"}
    assert "applied" in offered("app") and not offered("CUMS")


def test_a_chart_is_drawn_inline(run):
    (shown,) = run.outputs("%tilebasic PLOT ARANGE(3)")
    assert "<polyline" in shown["data"]["text/html"] and "image/png" in shown["data"]
