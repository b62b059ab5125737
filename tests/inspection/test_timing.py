import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import numpy as np
import pytest

import tilebasic as tb
from tests.inspection.helpers import MULTIPLY, call_of, error, kernel, output
from tilebasic.devices.cuda.driver import Clocks
from tilebasic.devices.cuda.target import TARGETS
from tilebasic.devices.gpu.device import GpuDevice
from tilebasic.inspection.timing import rehearsal
from tilebasic.inspection.timing.limits import arithmetic_limit
from tilebasic.inspection.timing.measuring import measure
from tilebasic.inspection.timing.tuning import tune
from tilebasic.inspection.timing.work import count_work
from tilebasic.runtime import tuning
from tilebasic.runtime.devices import find_device
from tilebasic.runtime.launcher import Launcher
from tilebasic.runtime.storage import Placement
from tilebasic.semantics.dtypes import F8E4M3, F16, F32, F64, I8

# The first alternative, which is the untuned choice, has far more to do than the second.
SLOW_FIRST = """\
KERNEL Bump(OUT X(N))
  CHOOSE Rounds FROM 300, 1
  TILE X(8)
  v = X(BID)
  FOR i = 1 TO Rounds : v = Once(v) : NEXT
  X(BID) = X(BID) + Rounds + 0 * v
END KERNEL
FUNCTION Once(v)
  RETURN SIN(v)
END FUNCTION
"""


@pytest.fixture(autouse=True)
def quick_and_untuned(monkeypatch, tmp_path):
    monkeypatch.setattr(rehearsal, "PATIENCE", 0.01)
    monkeypatch.setattr("tilebasic.runtime.tuning.cache_folder", lambda: tmp_path)


def rounds(source=SLOW_FIRST, length=8, device="reference"):
    x = np.zeros(length, np.float32)
    tb.compile(source, device=device).Bump(x)
    return x[0]


def tuned():
    return tune(call_of(SLOW_FIRST, np.zeros(8, np.float32)), Launcher("reference").place)


@pytest.mark.parametrize("action", [measure, tune])
def test_a_kernel_that_adds_in_place_leaves_the_arrays_as_they_were(device, action):
    body = """
        CHOOSE T FROM 8, 16
        TILE X(T), Y(T)
        Y(BID) += X(BID)
        ASSERT ATOMIC_ADD(C[0], 1) < BLOCKS"""
    x, count = np.arange(20, dtype=np.float32), np.zeros(1, np.int32)
    y = x.copy()
    action(call_of(kernel("X(N), OUT Y(N), OUT C(1)", body), x, y, count), Placement(device))
    assert (y == x).all() and count[0] == 0


def test_arrays_that_are_on_the_device_stay_as_they_were(device):
    launcher = Launcher(device)
    call = call_of(kernel("OUT Y(N)", "TILE Y(8)\nY(BID) += 1"), np.zeros(20, np.float32))
    launcher.call(*call)
    assert measure(call, launcher.place).seconds > 0
    launcher.call(*call)
    assert (call.args[0].numpy() == 2).all()


@pytest.mark.devices("gpu")
def test_a_gpus_figures_are_within_its_limits(device):
    square = np.ones((4096, 4096), np.float16)
    for call, row in (
        (call_of(MULTIPLY, square, square), "compute"),
        (
            call_of(kernel("X(), OUT Y LIKE X", "TILE X(2048), Y(2048)\nY(BID) = X(BID)"), square),
            "memory",
        ),
    ):
        text = str(measure(call, Placement(device)))
        print(text)
        assert 20 < int(re.search(rf"{row}.* (\d+)%", text)[1]) <= 100


@pytest.mark.parametrize(
    ("arch", "processors", "gigahertz", "dtype", "teraflops"),
    [  # NVIDIA's figures for the A100 and the H100 SXM
        ("sm_80", 108, 1.41, F16, 312),
        ("sm_80", 108, 1.41, I8, 624),
        ("sm_80", 108, 1.41, F32, 19.5),
        ("sm_90a", 132, 1.83, F16, 989),
        ("sm_90a", 132, 1.83, F8E4M3, 1979),
        ("sm_90a", 132, 1.98, F32, 66.9),
        ("sm_80", 108, 1.41, F64, 9.75),
        ("sm_90a", 132, 1.98, F64, 33.5),
        ("sm_89", 128, 2.52, F64, None),
        ("sm_89", 128, 2.52, F16, None),
        ("sm_100", 148, 1.83, F16, None),
    ],
)
def test_a_gpus_peak_is_the_published_one_or_none(arch, processors, gigahertz, dtype, teraflops):
    gpu = Mock(GpuDevice, target=TARGETS[arch], processors=processors, driver=Mock())
    gpu.driver.clocks.return_value = Clocks(gigahertz * 1e9, 0)
    limit = arithmetic_limit(gpu, Mock(product=Mock(a=Mock(dtype=dtype), tf32=False)))
    assert (limit and limit.rate / 1e12) == (teraflops and pytest.approx(teraflops, rel=0.002))


def test_a_thread_kernels_time_on_the_cpu_is_said_to_be_the_interpreters(tmp_path):
    text = "THREAD " + kernel("OUT Y(4)", "GRID 1 : THREADS 4\nY[TID] = 1") + "TIME K()"
    assert "interpreted by the reference device" in output(tmp_path, text, "--device", "cpu")


def test_the_report(tmp_path):
    text = (
        MULTIPLY
        + "A = ONES(100, 50)\nTIME Multiply(A, TRANSPOSE(A))\nTIME Multiply(A, TRANSPOSE(A))"
    )
    first, second = output(tmp_path, text, "--device", "cpu").split("Multiply on cpu")[1:]
    number, unit = re.search(r"time +([\d.]+) (\w+)", first).groups()
    seconds = float(number) * {"us": 1e-6, "ms": 1e-3}[unit]
    rates = [float(re.search(rf"(\S+) {unit}.*%", first)[1]) for unit in ("GB/s", "TFLOP/s")]
    assert rates == pytest.approx([80_000 / seconds / 1e9, 1e6 / seconds / 1e12], rel=0.02)
    assert "compile" in first and "time" in second


def test_prints_are_not_repeated_and_errors_are_raised(tmp_path):
    assert "hello" not in output(tmp_path, kernel("", 'GRID 1\nPRINT "hello"') + "TIME K()")
    assert "Assertion failed" in error(tmp_path, kernel("", "GRID 2\nASSERT BID = 0") + "TIME K()")


def work_of(source, *shapes):
    bound = call_of(source, *(np.broadcast_to(np.float16(0), shape) for shape in shapes)).bind()
    lowered = bound.variant(()).lowered
    arrays = [bound.arrays[key].shape for key in lowered.arrays]
    return count_work(lowered.kernel, bound.scalars(lowered), arrays)[:2]


@pytest.mark.parametrize(("m", "k", "n"), [(1000, 700, 300), (5, 30_001, 3), (16384, 8192, 16384)])
def test_a_products_work_leaves_out_padding(m, k, n):
    assert work_of(MULTIPLY, (m, k), (k, n)) == (2 * (m * k + k * n + m * n), 2 * m * n * k)


def test_work_follows_loops_and_branches():
    triangle = MULTIPLY.replace("TILES(A, 1) - 1", "BID(0)")
    assert work_of(triangle, (512, 512), (512, 128))[1] == (1 + 2 + 3 + 4) * 2 * 128 * 128 * 64
    some = kernel("X(N), OUT Y(N)", "TILE X(10), Y(10)\nIF BID < 3 THEN Y(BID) = X(BID) * 2 + 1")
    assert work_of(some, (1000,)) == (2 * 2 * 30, 2 * 30)
    halving = kernel("X(N), OUT Y(N)", "GRID 1 : v = X[0]\nWHILE v > 1 : v /= 2 : WEND")
    assert work_of(halving, (9,))[1] is None


def test_later_launches_take_the_winner(tmp_path):
    text = SLOW_FIRST + "DIM X(8), Y(8)\nBump(X)\nTUNE Bump(X)\nBump(Y)\nPRINT X[0], Y[0]"
    out = output(tmp_path, text)
    assert re.search(r"Rounds = 1 .* fastest", out) and out.split()[-2:] == ["300", "1"]
    assert rounds() == 1


@pytest.mark.parametrize("name", ["Bump", "Twice"])
def test_a_python_caller_that_has_already_called_takes_it_too(name):
    twice = "SUB Twice(X)\n  Bump(X) : Bump(X)\nEND SUB\n"
    call = getattr(tb.compile(SLOW_FIRST + twice, device="reference"), name)
    before, after = np.zeros(8, np.float32), np.zeros(8, np.float32)
    call(before)
    tuned()
    call(after)
    assert before[0] == 300 * after[0] > 0


def test_another_process_takes_it_too(tmp_path, monkeypatch):
    tuned()
    monkeypatch.setenv("TILEBASIC_CACHE", str(tmp_path))
    script = f"""
import numpy, tilebasic
x = numpy.zeros(8, "f")
tilebasic.compile({SLOW_FIRST!r}, device="reference").Bump(x)
print(x[0])"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "1.0\n"


def test_it_holds_only_for_what_was_tuned():
    tuned()
    assert rounds("\n\n" + SLOW_FIRST.replace("  ", "\t")) == 1
    assert rounds(length=16) == rounds(device="cpu") == 300
    assert rounds(SLOW_FIRST.replace("SIN", "COS")) == 300
    assert rounds(SLOW_FIRST.replace("300, 1", "299, 1")) == 299


@pytest.mark.parametrize(
    "damage",
    [
        b"",
        b"\xff\xfe{",
        b"[]",
        b"[" * 99999,
        {"version": 2},
        {"choice": [7]},
        {"choice": None},
        {"ir": "", "uses": ""},
    ],
    ids=lambda damage: str(damage)[:20],
)
def test_a_damaged_entry_is_ignored_and_replaced(tmp_path, damage):
    tuned()
    (path,) = tmp_path.glob("tuning-1/*")
    if isinstance(damage, dict):
        damage = json.dumps(json.loads(path.read_text()) | damage).encode()
    path.write_bytes(damage)
    assert rounds() == 300
    tuned()
    assert rounds() == 1


def test_a_reader_never_sees_half_of_a_writers_entry(tmp_path):
    bound, device = call_of(SLOW_FIRST, np.zeros(8, np.float32)).bind(), find_device("reference")
    variants = [bound.variant(choice) for choice in bound.choices]

    def write_and_read(turn):
        tuning.remember(bound, device, variants[turn % 2])
        return tuning.recall(bound, device)

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(write_and_read, range(60))) <= set(variants)
    assert len(list(tmp_path.glob("tuning-1/*"))) == 1


def test_a_cache_that_cannot_be_written_is_reported(tmp_path):
    (tmp_path / "tuning-1").write_text("")
    assert "cannot write" in error(tmp_path, SLOW_FIRST + "TUNE Bump(ZEROS(8))")
    assert rounds() == 300


def test_alternatives_that_do_not_fit_and_kernels_with_none(tmp_path):
    source = kernel("OUT Y(N)", "CHOOSE T FROM 70000, {}\nTILE Y(T)\nY(BID) = Y(BID) + 1")
    out = output(tmp_path, source.format(4) + "TUNE K(ZEROS(8))")
    assert "T = 70000  does not fit" in out and "will use T = 4." in out
    assert "the limit is 65,536" in error(tmp_path, source.format(80000) + "TUNE K(ZEROS(8))")
    assert "has no CHOOSE" in output(tmp_path, "TUNE Add(ONES(2), ONES(2))")


def test_a_function_is_timed_on_copies(tmp_path):
    text = (
        SLOW_FIRST
        + "SUB Twice(X)\nBump(X) : X[0] = 5 : Bump(X)\nEND SUB\n"
        + "DIM X(8)\nTIME Twice(X)\nPRINT SUM(X)"
    )
    out = output(tmp_path, text)
    assert "All 2 launches" in out and out.endswith("\n0\n")
