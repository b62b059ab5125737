"""Binding arguments, specialising, and choosing."""

import sys
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
import torch

import tilebasic as tb
from tests.runtime.separate import Counting, Separate
from tilebasic.host import loading
from tilebasic.inspection.calls import KernelCall
from tilebasic.runtime.devices import find_device
from tilebasic.runtime.launcher import Launcher
from tilebasic.syntax.parser import parse

SOURCE = """
CONST Offset = 0
KERNEL Scale(X(N), OUT Y(N), by = 2, CONST Size = 16)
  TILE X(Size), Y(Size)
  Y(BID) = F(X(BID)) * by
END KERNEL

FUNCTION F(x)
  RETURN x + Offset
END FUNCTION

KERNEL Fill(count, value AS F16, small AS I8, OUT Y(count) AS F32, extra = 2 * count)
  CHOOSE Size FROM 64, 16, 4
  TILE Y(Size)
  Y(BID) = value + small + 1000 * Size + extra
END KERNEL
"""

both_libraries = pytest.mark.parametrize("convert", [np.asarray, torch.as_tensor])


def numbers(count):
    return torch.arange(count, dtype=torch.float32).clone().numpy()  # torch aligns to 64 bytes


@both_libraries
def test_a_kernel_is_specialised_on_kinds_of_argument_and_not_on_values(convert):
    device = Counting()
    scale = tb.compile(SOURCE, device).Scale

    def compiles(x, *args, **keywords):
        before = len(device.compiled)
        assert scale(convert(x), *args, **keywords).tolist() == (x * (args or [2])[0]).tolist()
        return len(device.compiled) - before

    assert [compiles(numbers(n)) for n in (32, 48, 1024, 33, 35)] == [1, 0, 0, 1, 0]
    assert [compiles(numbers(n)) for n in range(2, 20)] == [0] * 18
    assert [compiles(numbers(32), by) for by in (3, 4, 1000, 0.5, 0.25)] == [0, 0, 0, 1, 0]
    assert compiles(numbers(33)[1:]) == 1
    assert compiles(numbers(64)[::2]) == 1
    assert compiles(numbers(32).astype(np.float64)) == 1
    assert [compiles(numbers(32), Size=size) for size in (16, 8, 9, 8)] == [0, 1, 1, 0]


@both_libraries
def test_overlap_is_seen_at_every_launch(convert):
    device = Counting()
    scale, memory = tb.compile(SOURCE, device).Scale, convert(numbers(96))
    for start, groups in [(32, 2), (0, 1), (48, 2), (16, 1)]:
        scale(memory[:32], memory[start : start + 32])
        assert len({array.group for array in device.compiled[2 - groups].arrays}) == groups
    assert [kernel.name for kernel in device.compiled] == ["Scale", "Scale", "Copy"]


def test_scalars_are_converted_and_checked_at_every_launch():
    fill = tb.compile(SOURCE, "reference").Fill
    for count, value, small in [(2, 0.5, 100), (3, 1000.3, 127), (2, 0.25, -128)]:
        expected = float(np.float16(value)) + small + 64000 + 2 * count
        assert fill(count, value, small).tolist() == [expected] * count
    for small in (128, -129):
        with pytest.raises(tb.TileBasicError, match="I8"):
            fill(2, 0.5, small)


def test_every_f8_arrives_as_it_is(device):
    source = "KERNEL Keep(x AS F8E5M2, OUT Y(1) AS F8E5M2)\nGRID 1\nY[0] = x\nEND KERNEL"
    keep = tb.compile(source, device).Keep
    for number in (np.inf, -np.inf, 57344, -1.25, 2**-16, -0.0):
        x = ml_dtypes.float8_e5m2(number)
        assert keep(x).tobytes() == x.tobytes()
    assert np.isnan(keep(ml_dtypes.float8_e5m2(np.nan)))
    assert keep(1e9).item() == 57344  # this one is cast, and a cast saturates


@pytest.mark.parametrize(
    ("processors", "largest", "count", "size"),
    [(1, 64, 64, 64), (6, 64, 256, 64), (8, 64, 256, 16), (99, 64, 64, 4), (1, 16, 64, 16)],
)
def test_choose_takes_the_first_that_fits_and_fills_the_device(processors, largest, count, size):
    device = Counting(processors, largest)
    assert tb.compile(SOURCE, device).Fill(count, 0, 0, extra=0)[0] == 1000 * size
    assert len(device.compiled) == 1


def test_choose_with_nothing_that_fits():
    with pytest.raises(tb.TileBasicError, match="too large"):
        tb.compile(SOURCE, Counting(1, 2)).Fill(8, 0, 0)


def test_a_redefinition_takes_effect():
    module, launcher = loading.load(parse(SOURCE)), Launcher("reference")

    def result():
        return launcher.call(module("SCALE"), [numbers(2)], {})[0].numpy().tolist()

    assert result() == [0, 2]
    loading.extend(module, parse("CONST Offset = 10"))
    assert result() == [20, 22]
    loading.extend(module, parse("FUNCTION F(x)\nRETURN -x - 1\nEND FUNCTION"))
    assert result() == [-2, -4]


def test_an_observer_sees_a_launch_and_may_stand_in_for_it():
    module, seen = loading.load(parse(SOURCE)), []
    launcher = Launcher("reference", lambda routine, *rest: seen.append(routine.name))
    (y,) = launcher.call(module("FILL"), [130, 0, 0], {"EXTRA": 0}, over=(2,))
    assert (y.numpy().tolist(), seen) == ([64000] * 128 + [0] * 2, ["Fill"])
    launcher.observers.append(lambda *call: ())
    assert (launcher.call(module("FILL"), [], {}), seen) == ((), ["Fill"] * 2)


def test_a_call_can_be_lowered_without_moving_or_running():
    module, device = loading.load(parse(SOURCE)), Separate()
    call = KernelCall.of(module("SCALE"), [numbers(40)]).bind(device)
    assert call.grid(call.variant(()).lowered) == (3,)
    assert device.compiled == device.memory.log == []


def test_arrays_that_cannot_be_written():
    scale, x = tb.compile(SOURCE, "reference").Scale, numbers(4)
    frozen = x.copy()
    frozen.flags.writeable = False
    for y, cause in [
        (frozen, "read-only"),
        (x.astype(">f4"), "read-only"),
        (np.lib.stride_tricks.as_strided(x.copy(), strides=[0]), "overlaps itself"),
    ]:
        with pytest.raises(tb.TileBasicError, match=f"writes to Y.*{cause}"):
            scale(x, y)
    with pytest.raises(tb.TileBasicError, match="overlaps itself"):
        scale(torch.ones(4), torch.ones(1).expand(4))


@pytest.mark.parametrize("count", [10**14, 2**62])
def test_an_output_larger_than_memory(count):
    with pytest.raises(tb.TileBasicError, match=r"GB|memory"):
        tb.compile(SOURCE, "reference").Fill(count, 0, 0, extra=0)


@pytest.mark.devices("reference", "cpu", "sm_80", "gpu")
def test_threads_that_write_columns_of_one_array(device):
    scale, table = tb.compile(SOURCE, device).Scale, np.zeros((20, 4), np.float32)
    limit = sys.getrecursionlimit()

    def work(column):
        for by in range(1, 6):
            scale(numbers(20), table[:, column], by + column)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert table.tolist() == np.outer(range(20), range(5, 9)).tolist()
    assert sys.getrecursionlimit() == limit


def test_threads_that_need_a_constant_at_the_same_moment():
    source = """
    CONST Slow = Count(30000)
    FUNCTION Count(n)
      FOR i = 1 TO n : last = i : NEXT
      RETURN last
    END FUNCTION
    FUNCTION Plus(x)
      RETURN x + Slow
    END FUNCTION
    """
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(tb.compile(source).Plus, range(4))) == [30000, 30001, 30002, 30003]


def test_the_environment_names_the_default_device(monkeypatch):
    monkeypatch.setenv("TILEBASIC_DEVICE", "Reference")
    assert find_device().name == "reference"
    assert find_device("cpu").name == "cpu"
    monkeypatch.setenv("TILEBASIC_DEVICE", "tpu")
    with pytest.raises(tb.TileBasicError, match=r"'tpu' \(from TILEBASIC_DEVICE"):
        find_device()


def test_a_change_of_the_default_device_is_followed(monkeypatch):
    scale, x = tb.compile(SOURCE).Scale, numbers(4)
    monkeypatch.setenv("TILEBASIC_DEVICE", "reference")
    scale(x)
    monkeypatch.setenv("TILEBASIC_DEVICE", "tpu")
    with pytest.raises(tb.TileBasicError, match="tpu"):
        scale(x)
