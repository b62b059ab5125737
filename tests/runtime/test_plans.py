"""One plan serves many sizes, in machine code or in Python, and refuses what it must."""

import gc
import itertools
import os
import signal
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
import torch

import tilebasic as tb
from benchmarks import shapes
from tests.kernels.helpers import floats
from tilebasic.api import standard_library
from tilebasic.devices.tape import FIRST_INPUT, Playback, Tape
from tilebasic.host.interpreter import Interpreter
from tilebasic.ir.symbols import OPERATIONS, compute, word_of
from tilebasic.runtime import native, recorder
from tilebasic.runtime.launcher import Launcher
from tilebasic.runtime.recorder import Recorder
from tilebasic.semantics.dtypes import F64

SOURCE = """
KERNEL Axpy(X(M, N), B(N), OUT Y(M, N), a AS F32 = 1, shift AS I8 = 0)
  TILE X(4, 8), B(8), Y(4, 8)
  Y(BID(0), BID(1)) = a * X(BID(0), BID(1)) + B(BID(1)) + shift
END KERNEL

KERNEL Ramp(count, half AS F16, seed AS U64, OUT Y(2 * count + 1) AS F64, last = count - 1)
  GRID 2 * count + 1
  Y[BID] = F64(half) + F64(seed MOD 10) + last
END KERNEL

FUNCTION Folded(X, B, a)
  rows = SIZE(X) \\ SIZE(B)
  ASSERT rows < 40, "too many rows"
  DIM Y(rows, SIZE(B))
  Axpy(RESHAPE(X, rows, -1), B, Y, a)
  IF rows MOD 2 = 0 THEN RETURN RESHAPE(Y, -1), rows
  RETURN Axpy(Y[1 TO rows - 1], B), -rows
END FUNCTION

FUNCTION Awkward(X, B)
  RETURN Axpy(X, B, 2 ^ SIZE(X, 0) / SQR(SIZE(B))), STR$(SIZE(B))
END FUNCTION
"""
compiled = pytest.mark.devices("reference", "cpu")
libraries = pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])


@pytest.fixture
def recordings(monkeypatch):
    made, plan = [], recorder.Recorder.plan
    monkeypatch.setattr(recorder.Recorder, "plan", lambda *a: made.append(1) or plan(*a))
    return made


def test_machine_code_and_python_play_every_operation_alike(monkeypatch):
    native.load()
    edges = [
        0,
        1,
        -1,
        7,
        -7,
        3,
        63,
        2**31,
        -(2**63),
        2**63 - 1,
        word_of(0.1, F64),
        word_of(1e300, F64),
    ]
    for name, meaning in OPERATIONS.items():
        count = meaning.__code__.co_argcount if hasattr(meaning, "__code__") else 2
        tape = Tape(count)
        inputs = tuple(tape.input(FIRST_INPUT + at, 1) for at in range(count))
        read = tape.reader(tape.compute(name, inputs, 0))
        playback = tape.finish()
        for words in itertools.product(edges, repeat=count):
            if (name in ("shl", "shr") and not 0 <= words[1] < 64) or (name, *words) == (
                "mod",
                -(2**63),
                -1,
            ):
                continue
            expected = meaning(*words) if -(2**63) <= meaning(*words) < 2**63 else None
            for player in (Playback.native, None):
                with monkeypatch.context() as patch:
                    patch.setattr(Playback, "native", player)
                    frame = playback.check(list(words))
                assert (frame and read(frame)) == expected, (name, words)


def test_a_tape_holds_for_just_the_numbers_that_go_the_same_way():
    def code(a, b):
        blocks = compute("max", (a + 3) // 4, 1)
        return (blocks * b if a == b or a % 3 else -abs(b - 2)) if blocks > 1 and b != 0 else a // 3

    numbers = list(itertools.product(range(-3, 10), repeat=2))
    for sample in numbers[::5]:
        tape = Tape(2)
        read = tape.reader(code(*(tape.input(FIRST_INPUT + at, x) for at, x in enumerate(sample))))
        playback = tape.finish()
        frames = {pair: frame for pair in numbers if (frame := playback.check(list(pair)))}
        assert sample in frames and len(frames) > 1
        assert all(read(frame) == code(*pair) for pair, frame in frames.items())


@libraries
@pytest.mark.devices("reference", "cpu", "sm_90a", "gpu")
def test_new_sizes_and_numbers_need_no_new_plan(device, convert, recordings):
    axpy = tb.compile(SOURCE, device).Axpy
    for m, n, a in [(3, 8, 0.5), (9, 4, 0.1), (2, 20, -3.0), (5, 12, 1e-3)]:
        x, b = (torch.randn(shape).numpy() for shape in ((m, n), (n,)))
        y = axpy(convert(x), convert(b), a, shift=m)
        np.testing.assert_allclose(y, np.float32(a) * x + b + m, atol=1e-5)
    assert len(recordings) == 1


@compiled
def test_scalars_that_size_an_output_or_need_converting(device, recordings):
    ramp = tb.compile(SOURCE, device).Ramp
    for count, half, seed in [(2, 0.1, 2**64 - 1), (5, 1000.3, 2**63 + 4), (3, -7.77, 2**63)]:
        expected = float(np.float16(half)) + seed % 10 + count - 1
        assert ramp(count, half, seed).tolist() == [expected] * (2 * count + 1)
    assert len(recordings) == 1
    for wrong, cause in [((-1, 0.1, 2**63), "negative size"), ((2, 0.1, -1), "does not fit")]:
        with pytest.raises(tb.TileBasicError, match=cause):
            ramp(*wrong)


@compiled
@libraries
def test_a_function_follows_its_branches_at_every_size(device, convert, recordings):
    kernels, b = tb.compile(SOURCE, device), torch.randn(8).numpy()
    for rows in range(3, 20):
        x = torch.randn(rows, 8).numpy()
        y, count = kernels.Folded(convert(x.ravel()), convert(b), rows / 4)
        first = rows / 4 * x + b
        np.testing.assert_allclose(y, first[1:] + b if rows % 2 else first.ravel(), atol=1e-5)
        assert (count, type(count)) == (-rows if rows % 2 else rows, int)
    assert len(recordings) == 2
    for size, cause in [(8 * 40, "too many rows"), (8 * 4 + 1, "RESHAPE")]:
        with pytest.raises(tb.TileBasicError, match=cause):
            kernels.Folded(convert(floats(size)), convert(b), 0.5)
    for m, n in [(2, 4), (3, 4), (3, 16), (2, 4)]:  # symbols cannot do this, so numbers do
        y, text = kernels.Awkward(convert(np.ones((m, n))), convert(np.zeros(n)))
        assert (y.tolist(), text) == ([[2**m / n**0.5] * n] * m, str(n))


@pytest.mark.parametrize("make", [np.ones, torch.ones])
def test_what_is_refused_at_first_is_refused_in_machine_code(make):
    x, b, y = make((4, 8)), make(8), make((4, 8))
    repeated = torch.ones(8).expand(4, 8) if make is torch.ones else np.broadcast_to(b, (4, 8))
    mistakes = [
        *((x, make(12), y, 0.5, 1), (x, b, make((3, 8)), 0.5, 1), (x[0], b, y, 0.5, 1)),
        *((x, b, repeated, 0.5, 1), (x, b, y, 0.5, 128), (x, b, y, 0.5, 2**70)),
        *((x, b, y, 0.5, 1.5), (x, b, y, "a", 1), (x, b, y, 0.5, 1, 1), (x, 2, y, 0.5, 1)),
    ]

    def messages(axpy):
        for mistake in mistakes:
            with pytest.raises(tb.TileBasicError) as caught:
                axpy(*mistake)
            yield str(caught.value)

    warm = tb.compile(SOURCE, "cpu").Axpy
    warm(x, b, y, 0.5, 1)
    warm._caller._plan = None  # so that the next must be made by machine code
    warm(x[1:], b, y[1:], 2.0, 3)
    del warm._caller._plan
    assert y[:, 0].tolist() == [2.5, 6, 6, 6]
    assert [*messages(warm)] == [*messages(tb.compile(SOURCE, "cpu").Axpy)]


def test_machine_code_reads_numpys_scalars():
    axpy, x, b = tb.compile(SOURCE, "cpu").Axpy, torch.ones(1, 8), torch.zeros(8)
    for floating, integer in [(np.float32, np.int32), (np.float16, np.uint8), (float, np.int16)]:
        axpy(x, b, floating(1), integer(1))
        axpy._caller._plan = None
        assert axpy(x, b, floating(-0.25), integer(3))[0, 0] == 2.75
        del axpy._caller._plan


@pytest.mark.parametrize("library", [np, torch])
def test_machine_code_reads_subclasses_but_for_those_that_are_refused(library):
    kind = type("Own", (type(library.ones(1)),), {})
    own = (lambda x: x.view(kind)) if library is np else (lambda x: x.as_subclass(kind))
    axpy, x, b, y = tb.compile(SOURCE, "cpu").Axpy, *map(library.ones, [(2, 8), 8, (2, 8)])
    axpy(own(x), b, own(y), 1.0)
    axpy._caller._plan = None
    axpy(own(x), b, own(y), 4.0)
    assert y.tolist() == [[5] * 8] * 2
    with pytest.raises(tb.TileBasicError, match="mask"):
        axpy(np.ma.masked_array(np.asarray(x)), b, y, 1.0)


def test_a_torch_with_no_table_of_dlpack_functions(monkeypatch):
    native.load(), native._meet(torch)
    for name, stand_in in zip(
        ("to_dltensor", "current_stream"), native._stand_ins(torch), strict=True
    ):
        monkeypatch.setattr(native._known, name, stand_in)
    test_what_is_refused_at_first_is_refused_in_machine_code(torch.ones)


def test_ctrl_c_ends_a_launch_that_machine_code_made():
    source = (
        "KERNEL Spin(X(N), OUT Y(N))\nGRID N\nWHILE X[BID] > 0 : Y[BID] += 1 : WEND\nEND KERNEL"
    )
    spin, x, y = tb.compile(source, "cpu").Spin, torch.zeros(4), torch.zeros(4)
    spin(x, y)
    threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        spin(x + 1, y)
    assert y[0] > 0 and spin(x, y) is None


def test_threads_share_routes():
    axpy, b = tb.compile(SOURCE, "cpu").Axpy, torch.ones(8)

    def work(rows):
        x, y = torch.full((rows, 8), float(rows)), torch.zeros(rows, 8)
        for a in range(300):
            axpy(x, b, y, a if rows % 2 else float(a))
            assert y[-1, -1] == a * rows + 1

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, (1, 2, 3, 400)))


def test_machine_code_counts_versions_and_leaks_no_references():
    axpy, (x, y), b = tb.compile(SOURCE, "cpu").Axpy, torch.ones(2, 4, 8).clone(), torch.ones(8)
    y, storage = y.clone(), x.untyped_storage()
    axpy(x, b, Y=y), axpy(x, b)
    gc.collect()
    before = [sys.getrefcount(it) for it in (x, y, storage)], sys.getallocatedblocks(), y._version
    for _ in range(2000):
        axpy(x, b, Y=y), axpy(x, b)
    gc.collect()
    assert [sys.getrefcount(it) for it in (x, y, storage)] == before[0]
    assert (sys.getallocatedblocks() - before[1] < 200, y._version - before[2]) == (True, 2000)


def test_memory_stays_flat_over_many_shapes(recordings):
    softmax, memory = standard_library("cpu").Softmax, torch.ones(4000).numpy()
    blocks = []
    for rows in (range(2, 20), range(20, 400)):
        for m, n in itertools.product(rows, (5, 7)):
            softmax(memory[: m * n].reshape(m, n))
        gc.collect()
        blocks.append(sys.getallocatedblocks())
    assert len(recordings) == 1 and blocks[1] - blocks[0] < 100


@compiled
def test_work_in_place_needs_one_plan_and_is_told_from_other_overlaps(device, recordings):
    axpy, memory, b = tb.compile(SOURCE, device).Axpy, torch.zeros(20, 16), torch.ones(16)
    for rows in range(5, 12):
        axpy(memory[:rows], b, memory[:rows])
    assert (memory[:12, 0].tolist(), len(recordings)) == ([7] * 5 + [6, 5, 4, 3, 2, 1, 0], 1)
    for source, target in [(np.s_[:9], np.s_[1:10]), (np.s_[:18:2], np.s_[:9])]:
        expected = memory[source] + 1
        axpy(memory[source], b, memory[target])
        assert memory[target].tolist() == expected.tolist()
    square = torch.arange(256.0).reshape(16, 16)
    expected = square.T + 1
    axpy(square.T, b, square)
    assert square.tolist() == expected.tolist()


def test_columns_of_one_matrix_need_one_plan_and_are_told_from_those_that_meet(recordings):
    flip = tb.compile(
        "KERNEL Flip(X(M, N), OUT Y(M, N))\nGRID M, N\n"
        "Y[BID(0), BID(1)] = X[M - 1 - BID(0), N - 1 - BID(1)]\nEND KERNEL",
        "reference",
    ).Flip

    def check(rows, width, source, target):
        a = floats(rows, 16)
        expected, (x, y) = a.copy(), (np.s_[:, at : at + width] for at in (source, target))
        expected[y] = a[x][::-1, ::-1]
        flip(a[x], a[y])
        assert a.tolist() == expected.tolist()

    for rows in range(2, 8):
        check(rows, 4, 0, 4 + 4 * (rows % 3))
    assert len(recordings) == 1
    for width, source, target in itertools.product((4, 5, 8), (0, 4, 8), (0, 3, 4, 8)):
        check(3, width, source, target)


def test_the_library_compiles_few_kernels_for_many_sizes():
    assert shapes.matmul_variants() <= 4 and shapes.attention_variants() <= 4


def test_a_tuning_serves_its_own_sizes_and_costs_the_others_nothing(
    tmp_path, monkeypatch, recordings
):
    monkeypatch.setattr("tilebasic.runtime.tuning.cache_folder", lambda: tmp_path)
    monkeypatch.setattr("tilebasic.inspection.timing.rehearsal.PATIENCE", 0.01)
    source = (
        "KERNEL Mark(OUT X(N))\nCHOOSE Size FROM 1, 64\nTILE X(Size)\nX(BID) = Size\nEND KERNEL"
    )
    mark, x = tb.compile(source, "reference").Mark, torch.ones(80).numpy()
    mark(x[:64]), mark.tune(x[:64]), recordings.clear()
    assert [mark(x[:n]) or x[0] for n in (60, 64, 68, 72, 64)] == [1, 64, 1, 1, 64]
    assert len(recordings) == 2


def test_the_reference_device_needs_no_llvm():
    script = """
import sys
sys.modules["llvmlite"] = None
import numpy as np
from tilebasic.api import standard_library
for n in (4, 8):
    assert standard_library("reference").Softmax(np.ones((2, n))).tolist() == [[1 / n] * n] * 2
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_fork_waits_for_what_the_first_recording_imports():
    script = """if True:
        import os, signal, sys, threading, time
        import numpy as np, tilebasic as tb

        class Slow:
            def find_spec(self, name, *rest):
                if name == "tilebasic.runtime.copying":  # which the recorder imports
                    importing.set()
                    time.sleep(0.2)

        text = "KERNEL K(OUT Y(1))\\nGRID 1\\nY[0] = 7\\nEND KERNEL"
        kernel, importing = tb.compile(text, "reference").K, threading.Event()
        sys.meta_path.insert(0, Slow())
        threading.Thread(target=kernel, args=[np.zeros(1)]).start()
        assert importing.wait(30)
        if not os.fork():
            signal.alarm(20)
            kernel(y := np.zeros(1))
            os._exit(int(y[0]))
        sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 7


CHAIN = """
KERNEL After(X(N), OUT Y(N))
  TILE X(64), Y(64) : Y(BID) = X(BID) + 1
END KERNEL
KERNEL Gather(X(N), OUT Sums(3))
  TILE X(64) : GRID TILES(X) : ATOMIC_ADD(Sums[BID MOD 3], SUM(X(BID)))
END KERNEL
FUNCTION Chain(X, Steps)
  Y = After(X)
  FOR i = 2 TO SIZE(Steps) : Y = After(Y) : NEXT
  RETURN After(Gather(Y)), After(Gather(X))
END FUNCTION
"""


def test_many_small_temporaries_share_two_allocations():
    chain, steps = tb.compile(CHAIN, "cpu").Chain, np.zeros(30)
    chain(np.zeros(132, np.float32), steps)
    with (
        mock.patch.object(Interpreter, "call_from_python", side_effect=AssertionError),
        mock.patch.object(np, "zeros", wraps=np.zeros) as zeros,
    ):
        for _ in range(2):
            late, early = chain(np.full(132, 2, np.float32), steps)
    assert late.tolist() == [64 * 32 + 1] * 2 + [4 * 32 + 1] and early.tolist() == [129, 129, 9]
    assert zeros.call_count == 2


def test_a_reshape_that_copies_is_replayed():
    text = CHAIN + "FUNCTION Flat(X)\nRETURN After(RESHAPE(TRANSPOSE(X), -1))\nEND FUNCTION"
    flat, x = tb.compile(text, "cpu").Flat, np.arange(32, dtype="f").reshape(8, 4)
    flat(-x)
    with mock.patch.object(Interpreter, "call_from_python", side_effect=AssertionError):
        np.testing.assert_array_equal(flat(x), x.T.ravel() + 1)


COPIES = """
KERNEL Add(X(N), OUT Y(N), by)
  TILE X(64), Y(64)
  Y(BID) = X(BID) + by
END KERNEL
FUNCTION Steps(X, count)
  A = X
  FOR t = 1 TO count : A = Add(A, 1) : NEXT
  RETURN A
END FUNCTION
FUNCTION Beside(X, Y)
  Kept = X : Y[1 TO] = X[TO SIZE(X) - 2]
  RETURN Kept, Add(Y, 0)
END FUNCTION
FUNCTION Flat(X)
  Y = RESHAPE(TRANSPOSE(X), -1) : Add(Y, Y, 1)
  RETURN Y, RESHAPE(TRANSPOSE(X), -1)
END FUNCTION
"""


@compiled
@libraries
def test_copies_are_replayed(device, convert):
    program = tb.compile(COPIES, device)
    for replays in (False, True):
        x, y, z, m = (convert(np.arange(6.0)) for _ in range(4))
        with mock.patch.object(
            Launcher, "_observed", autospec=True, side_effect=Launcher._observed
        ) as seen:
            results = *program.Beside(x, y), *program.Beside(z, z), *program.Flat(m.reshape(2, 3))
        plain, shifted, flat = [0, 1, 2, 3, 4, 5], [0, 0, 1, 2, 3, 4], [0, 3, 1, 4, 2, 5]
        expected = [plain, shifted, plain, shifted, [n + 1 for n in flat], flat]
        assert [r.tolist() for r in results] == expected
        assert bool(seen.call_count) is not replays


def test_a_copy_keeps_unrounded_elements_and_absent_lanes():
    text = """FUNCTION Results(Y)
      X = ARANGE(3) / 10 : Z = F32(ARANGE(2)) - 5 : TILE Z(3) : T = Z(0) : PRINT "";
      FOR i = 1 TO 4
        Plain, Any = Beside(Y * 1, Y) : Exact, Any = Beside(X, Y) : Part, Any = Beside(T, Y)
      NEXT
      RETURN F64(Exact), MAX(Part)
    END FUNCTION"""
    exact, top = tb.compile(COPIES + text, "cpu").Results(np.zeros(3, np.float32))
    assert exact.tolist() == [0, 0.1, 0.2] and top == -4


def test_a_long_loop_is_recorded_only_when_it_keeps_coming():
    steps, x = tb.compile(COPIES, "cpu").Steps, np.zeros(3)
    with mock.patch.object(
        Recorder, "launch", autospec=True, side_effect=Recorder.launch
    ) as launch:
        for count in (400, 401, 40):
            assert steps(x, count).tolist() == [count] * 3
        assert launch.call_count <= 2
        for _ in range(45):
            assert steps(x, 40).tolist() == [40] * 3
    with mock.patch.object(Interpreter, "call_from_python", side_effect=AssertionError):
        assert steps(x, 40).tolist() == [40] * 3


def test_temporaries_that_are_not_in_use_together_share_memory():
    steps, x = tb.compile(COPIES, "cpu").Steps, np.zeros(1 << 18)
    steps(x, 30)
    tracemalloc.start()
    try:
        with mock.patch.object(Interpreter, "call_from_python", side_effect=AssertionError):
            assert (steps(x, 30) == 30).all()
        assert tracemalloc.get_traced_memory()[1] < 3.5 * x.nbytes
    finally:
        tracemalloc.stop()
