"""READONLY of a tuple."""

import tracemalloc

import numpy as np
import pytest

import tilebasic as tb

SOURCE = """
KERNEL Head(X(N), OUT Y(1))
  GRID 1 : Y[0] = X[0]
END KERNEL

FUNCTION First(pair)
  RETURN Head(pair[0][0])
END FUNCTION

FUNCTION Summed(n)
  pair = ((EMPTY(F32, n), "a"), 7) : pair[0][0][0] = 2 : total = 0
  FOR i = 1 TO 4 : total += First(READONLY(pair))[0] : NEXT
  RETURN total
END FUNCTION

SUB Spoil(pair)
  pair[0][0] = 5
END SUB

FUNCTION Spoilt(shared)
  pair = (ZEROS(2), 1)
  IF shared THEN Spoil(READONLY(pair)) ELSE Spoil(pair)
  RETURN pair[0]
END FUNCTION
"""


def test_its_arrays_are_not_copied_by_a_call_or_by_its_plan():
    summed, size = tb.compile(SOURCE, "cpu").Summed, 1 << 22
    summed(16)
    tracemalloc.start()
    try:
        assert summed(size) == 8
        assert tracemalloc.get_traced_memory()[1] < 1.5 * 4 * size
    finally:
        tracemalloc.stop()


def test_its_arrays_cannot_be_written():
    spoilt = tb.compile(SOURCE, "cpu").Spoilt
    np.testing.assert_array_equal(spoilt(False), [0, 0])
    with pytest.raises(tb.TileBasicError, match="read-only"):
        spoilt(True)
