"""Python functions as arguments."""

import numpy as np
import pytest

import tilebasic as tb

SOURCE = """
KERNEL Twice(OUT X(N))
  TILE X(4) : X(BID) *= 2
END KERNEL

FUNCTION Repeat(X, Watch)
  FOR i = 1 TO 5
    Twice(X)
    IF Watch(i, X[0], (X, "now")) THEN EXIT FOR
  NEXT
  RETURN i
END FUNCTION

SUB Once(X, Tell)
  Twice(X) : Tell(SIZE(X))
END SUB

FUNCTION Outer(X, Tell)
  FOR i = 1 TO 3 : Once(X, Tell) : NEXT
  RETURN 0
END FUNCTION

FUNCTION Plus(Give)
  RETURN Give() + 1
END FUNCTION
"""


@pytest.mark.devices("cpu", "gpu")
def test_the_host_calls_it_with_copies_and_takes_its_answer(device):
    seen = []

    def watch(i, first, rest):
        seen.append((i, first, *rest))
        return first >= 8

    assert tb.compile(SOURCE, device).Repeat(np.ones(2), watch) == 3
    expected = [(i, 2**i, [2**i] * 2, "now") for i in (1, 2, 3)]
    assert [(i, first, x.tolist(), text) for i, first, x, text in seen] == expected


def test_it_is_called_every_time_though_launches_are_replayed():
    kernels, sizes = tb.compile(SOURCE, "cpu"), []
    for _ in range(3):
        kernels.Once(np.ones(7), sizes.append)
    kernels.Outer(np.ones(7), sizes.append)
    assert sizes == [7] * 6


def test_its_array_and_its_error_come_back():
    plus = tb.compile(SOURCE).Plus
    assert plus(lambda: np.arange(2)).tolist() == [1, 2]
    with pytest.raises(ZeroDivisionError):
        plus(lambda: 1 // 0)


def test_a_kernel_cannot_call_it():
    with pytest.raises(tb.TileBasicError, match="the Python function abs"):
        tb.std.Map(np.ones(2), abs)
