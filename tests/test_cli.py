import contextlib
import os
import re
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import safetensors

from tests.command import error_of, output_of, run_text, tilebasic
from tilebasic.devices.cuda.discovery import why_no_gpu
from tilebasic.folders import data_folder

PROGRAMS = data_folder("programs")
MANUAL = (data_folder("docs") / "command-line.md").read_text("utf-8")
MULTIPLY = re.search("KERNEL.*END KERNEL\n", (PROGRAMS / "matmul.tbas").read_text(), re.S)[0]
DOUBLE = """KERNEL Double(X(N), OUT Y(N))
  TILE X(4), Y(4)
  Y(BID) = 2 * X(BID)
END KERNEL
INPUT X()
Y = Double(X)
OUTPUT Y
"""


@pytest.fixture(autouse=True)
def in_a_folder_with_an_array(in_a_new_folder):
    np.save("x.npy", np.arange(3, dtype=np.float32))


def start(text):
    Path("main.tbas").write_text(text)
    command = [sys.executable, "-u", "-m", "tilebasic", "main.tbas"]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE)


@pytest.mark.parametrize(
    ("name", "checks"), [("matmul", 1), ("streams", 3), ("rows", 2), ("attention", 1)]
)
def test_programs_print_only_true(name, checks):
    result = tilebasic("run", PROGRAMS / f"{name}.tbas", "--device", "reference")
    assert result == (0, "TRUE\n" * checks, "")


def test_real_weights_times_activations():
    from huggingface_hub import hf_hub_download

    weights = hf_hub_download("distilbert/distilgpt2", "model.safetensors")
    name = "transformer.h.0.mlp.c_fc.weight"
    activations = np.random.default_rng(0).standard_normal((50, 768), np.float32)
    np.save("x.npy", activations)
    text = f'INPUT Weights$, X()\nY = Multiply(X, LOADARRAY(Weights$, "{name}"))\nOUTPUT Y'
    ports = ("--input", f"Weights={weights}", "--input", "X=x.npy", "--output", "Y=y.npy")
    output_of(MULTIPLY + text, *ports)
    with safetensors.safe_open(weights, "numpy") as file:
        expected = activations.astype(np.float64) @ file.get_tensor(name)
    np.testing.assert_allclose(np.load("y.npy"), expected, rtol=1e-4, atol=1e-4)


def test_output_prints_or_writes():
    assert output_of(DOUBLE, "--input", "x=x.npy") == "0  2  4\n"
    assert output_of(DOUBLE, "--input", "x=x.npy", "--output", "y=y.npz") == ""
    assert np.load("y.npz")["Y"].tolist() == [0, 2, 4]


def test_output_into_a_pipe_leaves_nothing_out():
    assert output_of("A = ARANGE(5000) : OUTPUT A").split() == list(map(str, range(5000)))
    planes = output_of("A = RESHAPE(ARANGE(10 * 40 * 40), 10, 40, 40) : OUTPUT A").split("\n\n")
    numbers = [np.loadtxt(plane.splitlines()[1:]) for plane in planes]
    assert np.ravel(numbers).tolist() == list(range(10 * 40 * 40))
    assert output_of("t = (ARANGE(99), 99) : OUTPUT t").split() == list(map(str, range(100)))
    small = "A = RESHAPE(ARANGE(12), 2, 2, 3) * 7 : "
    assert output_of(small + "OUTPUT A") == output_of(small + "PRINT A")


def test_a_second_output_to_one_file_is_refused():
    text = "FOR y = 1 TO 2 : OUTPUT y : NEXT"
    assert "second OUTPUT y" in error_of(text, "--output", "y=y.npy")
    assert output_of(text) == "1\n2\n"


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("DIM A(2) AS U8 : INPUT A()", [300, 1]),
        ("DIM A(2) AS U8 : INPUT A()", [1, -1]),
        ("DIM A(2) AS I64 : INPUT A[_]", np.uint64([1, 1 << 63])),
        ("DIM A(2) AS I8 : INPUT A[1]", 128),
        ("INPUT A%()", [1 << 31]),
        ("DIM A%(1) : INPUT A%()", [3e9]),
        ("DIM A%(1) : INPUT A%()", [np.nan]),
        ("DIM A%(1) : DATA 3E9 : READ A%() : INPUT A", 0),
    ],
)
def test_an_input_must_fit(text, values):
    np.save("a.npy", values)
    assert "does not fit in" in error_of(text, "--input", "A=a.npy")


def test_an_input_at_the_ends_of_its_type_fits():
    np.save("a.npy", [0, 255])
    assert output_of("DIM A(2) AS U8 : INPUT A() : PRINT A", "--input", "A=a.npy") == "0  255\n"


@pytest.mark.parametrize("tail", ["", " : GRID 1 : b = BID"], ids=["host", "one kernel"])
def test_read_goes_by_the_name(tail):
    assert 'C needs a number, not "7"' in error_of(f'DATA "7" : READ C : PRINT C + C{tail}')
    text = (
        "DATA 007, -1.50, 1E3, inf, &HFF, 2 : READ a$, b$, c$, d$, e$, n : PRINT a$;b$;c$;d$;e$;n"
    )
    assert output_of(text + tail) == "007-1.501E3inf&HFF2\n"


@pytest.mark.parametrize("rest", ["WHILE TRUE : WEND", "Spin(y)"])
def test_being_told_to_end_leaves_no_draft(rest):
    spin = "KERNEL Spin(X(N))\nGRID 1\nWHILE X[0] = 1 : WEND\nEND KERNEL\n"
    Path("a.tbas").write_text(f"{spin}y = ZEROS(1) : Spin(y) : y = ONES(1) : OUTPUT y : {rest}")
    command = [sys.executable, "-m", "tilebasic", "a.tbas", "--device=cpu", "--output=y=y.npy"]
    with subprocess.Popen(command) as process:
        try:
            while not any(name.endswith(".part") and _size(name) for name in os.listdir()):
                assert process.poll() is None
                time.sleep(0.05)
            time.sleep(0.3)
            process.terminate()
            assert process.wait(20) == -signal.SIGTERM
        finally:
            process.kill()
    assert sorted(os.listdir()) == ["a.tbas", "x.npy"]


def _size(name):
    with contextlib.suppress(FileNotFoundError):
        return os.path.getsize(name)


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("' A header\n20 PRINT 2\n\n100 PRINT 3\n010 PRINT 1\n5 REM first", "1 2 3"),
        ("30 NEXT\n20 READ x : PRINT x\n50 DATA 8\n10 FOR i = 1 TO 2\n40 DATA 7", "7 8"),
        ("30 END FUNCTION\n40 PRINT F(1 +\n1)\n20 RETURN 2 * x\n10 FUNCTION F(x)", "4"),
        ("20 PRINT 2\n10 PRINT 1\nPRINT 3", "2 1 3"),
    ],
)
def test_a_file_whose_lines_are_all_numbered_runs_by_number(text, shown):
    assert output_of(text).split() == shown.split()


def test_an_error_in_a_numbered_file_names_its_own_line():
    assert error_of("20 PRINT y\n10 x = 1").startswith("main.tbas:1:10: error: y has no value")


@pytest.mark.parametrize(
    "use", ["A(10) = 1", "FOR i = 1 TO 10 : x = A[i] : NEXT", "x = A[1 TO 10]"]
)
def test_the_last_index_of_classic_basic_gets_a_hint(use):
    assert error_of(f"DIM A(10) : {use}").endswith("the indices run from 0 to 9\n")
    assert "hint" not in error_of("DIM A(10) : A(11) = 1")


def test_input_fills_an_array_that_has_a_dim():
    text = "DIM X({}) AS F16 : INPUT X() : PRINT TYPEOF(X), X"
    assert output_of(text.format(3), "--input", "X=x.npy").split() == ["F16", "0", "1", "2"]
    assert "X is 4, but its input is 3" in error_of(text.format(4), "--input", "X=x.npy")


@pytest.mark.parametrize(
    ("text", "source", "expected"),
    [
        (DOUBLE + "PRINT Y[3]", "x.npy", "Subscript out of range"),
        (DOUBLE.replace("2 * X(BID)", "X[7]"), "x.npy", "Subscript out of range"),
        (DOUBLE.replace("Double(X)", "Double(X, X, X)"), "x.npy", "too many arguments"),
        (DOUBLE.replace("X(4)", "X(8)"), "x.npy", "8"),
        (DOUBLE.replace("OUTPUT", "END\nOUTPUT"), "x.npy", "ended before OUTPUT Y"),
        (DOUBLE + "NEXT", "x.npy", "NEXT without FOR"),
        (DOUBLE, "missing.npy", "cannot read missing.npy"),
        (DOUBLE, "y.npy", "y.npy is damaged"),
    ],
    ids=["later", "kernel", "arguments", "shape", "not reached", "syntax", "missing", "damaged"],
)
def test_an_error_leaves_the_output_file_as_it_was(text, source, expected):
    Path("y.npy").write_text("old")
    assert expected in error_of(text, "--input", f"X={source}", "--output", "Y=y.npy")
    assert Path("y.npy").read_text() == "old"
    assert sorted(os.listdir()) == ["main.tbas", "x.npy", "y.npy"]


def test_an_output_that_cannot_be_written_is_refused_before_the_run():
    status, out, err = run_text("PRINT 1 : y = 1 : OUTPUT y", "--output", "y=no/y.npy")
    assert (status, out) == (1, "")
    assert "cannot write no/y.npy" in err


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX pipes")
def test_only_a_file_is_replaced():
    os.mkfifo("y.npy")
    assert "a device or a pipe" in error_of("y = 1 : OUTPUT y", "--output", "y=y.npy")
    assert Path("y.npy").is_fifo()


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("--device tpu", "invalid choice"),
        ("--dev cpu", "unrecognized"),
        ("--input X", "must be a name, then ="),
        ("--input Z=1", "has no INPUT Z; it has X"),
        ("--output X=x.npy", "has no OUTPUT X; it has Y"),
        ("--output Y=y.txt", ".npy"),
        ("--output Y=a.npy --output y=b.npy", "of its own"),
        ("--arch sm_80", "needs --dump"),
        ("--dump d --arch sm_1", "sm_90a"),
        ("other.tbas", "one FILE"),
        ("X=x.npy", "write --input X=x.npy"),
    ],
)
def test_a_wrong_command_line(arguments, expected):
    status, out, err = run_text(DOUBLE, *arguments.split())
    assert (status, out) == (2, "")
    assert expected in err


@pytest.mark.skipif(not why_no_gpu(), reason="there is a GPU")
def test_a_missing_gpu_is_an_error_even_with_no_kernel():
    assert "cpu device" in error_of("PRINT 1", "--device", "gpu")


@pytest.mark.parametrize(
    ("typed", "meant"), [("help", "--help"), ("chekc main.tbas", "check"), ("main", "main.tbas")]
)
def test_a_word_that_is_neither_a_command_nor_a_file(typed, meant):
    Path("main.tbas").write_text("PRINT 1")
    assert f"did you mean {meant}?" in tilebasic(*typed.split()).err


def test_help_and_version():
    assert "--dump DIR" in tilebasic("--help").out
    assert re.fullmatch(r"tilebasic \d+\.\d+\S*\n", tilebasic("--version").out)
    assert tilebasic("check").status == tilebasic("run").status == 2


def test_check_reports_each_file_and_runs_nothing():
    Path("good.tbas").write_text(DOUBLE)
    Path("kernel.tbas").write_text(DOUBLE.replace("2 *", "gain *"))
    Path("host.tbas").write_text('PRINT "ran"\nPRINT SQRRT(2)')
    assert tilebasic("check", "good.tbas", PROGRAMS / "dialect.bas") == (0, "", "")
    status, out, err = tilebasic("check", "kernel.tbas", "none.tbas", "good.tbas", "host.tbas")
    assert (status, out) == (1, "")
    assert re.findall(r"(\S*) ?error:", err) == ["kernel.tbas:3:12:", "", "host.tbas:2:7:"]


def test_dump_needs_no_gpu():
    text = DOUBLE + "Y = Double(X) : Y = Double(F16(X))"
    output_of(text, "--input", "X=x.npy", "--dump", "out/stages", "--arch", "sm_80")
    names = [
        f"Double{again}.{kind}" for again in ("-2", "") for kind in ("ir", "ll", "ptx", "schedule")
    ]
    assert sorted(x for x in os.listdir("out/stages") if ".tile" not in x) == names
    assert ".target sm_80" in Path("out/stages/Double.ptx").read_text()


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX signals")
def test_ctrl_c():
    with start("PRINT 1 : WHILE TRUE : WEND") as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert (process.wait(60), process.stderr.read()) == (130, b"\ninterrupted\n")


def test_a_closed_pipe_is_quiet():
    with start("WHILE TRUE : PRINT 1 : WEND") as process:
        process.stdout.close()
        assert (process.wait(60), process.stderr.read()) == (141, b"")


def test_the_manual():
    for name, text in re.findall(r"```basic\n' (\S+)\n(.*?)```", MANUAL, re.S):
        Path(name).write_text(f"' {name}\n{text}")
    commands = re.findall(r"^\$ (?:echo '(.*)' \| )?tilebasic(.*)\n((?:[^$`].*\n)*)", MANUAL, re.M)
    assert len(commands) == MANUAL.count("\n$ ") > 0
    for stdin, arguments, shown in commands:
        _, out, err = tilebasic(*shlex.split(arguments), stdin=stdin)
        assert out + err == shown


def test_a_program_with_no_kernel_starts_without_what_it_does_not_need():
    Path("one.tbas").write_text("PRINT 1")
    command = [sys.executable, "-X", "importtime", "-m", "tilebasic", "one.tbas"]
    for _ in ("cold", "warm"):
        report = subprocess.check_output(command, stderr=subprocess.STDOUT, text=True)
    imported = {row.rpartition("|")[2].strip() for row in report.splitlines()}
    heavy = {"cuda", "lark", "llvmlite", "ml_dtypes", "PIL", "prompt_toolkit", "rich"}
    heavy |= {"safetensors", "tilebasic.ir.ops"}
    assert "numpy" in imported and not heavy & imported


def test_a_ctrl_c_that_lands_in_a_finalizer_still_interrupts(monkeypatch):
    class Interrupted:
        def __del__(self):
            raise KeyboardInterrupt

    def run(arguments):
        Interrupted()
        for _ in range(1000):
            time.sleep(0.01)
        return 0

    monkeypatch.setattr("tilebasic.cli._dispatch", run)
    assert tilebasic() == (130, "", "\ninterrupted\n")
