import numpy as np

from tilebasic.runtime.strides import axis_order, dense_strides, overlaps_itself, reach
from tilebasic.values.core import merge_axes


def offsets(shape, strides):
    return np.tensordot(strides, np.indices(shape), 1).ravel().tolist()


def test_against_listing_every_offset():
    random = np.random.default_rng(0)
    for _ in range(500):
        rank = random.integers(1, 4)
        shape = tuple(random.integers(1, 5, rank).tolist())
        strides = tuple(random.integers(-6, 7, rank).tolist())
        listed = offsets(shape, strides)
        assert reach(shape, strides) == (min(listed), max(listed) + 1)
        assert overlaps_itself(shape, strides) == (len(set(listed)) < len(listed))
        merged, (steps,) = merge_axes(shape, strides)
        assert offsets(merged, steps) == listed


def test_an_order_of_axes_survives_a_round_trip():
    assert dense_strides((2, 3, 4), [1, 2, 0]) == (1, 8, 2)
    assert axis_order((2, 3, 4), (1, -8, 2)) == [1, 2, 0]
    assert axis_order((5, 6), (0, 1)) == [0, 1]
