import math
import random

import numpy as np
import pytest

from tilebasic.devices.gpu import layouts, units
from tilebasic.devices.gpu.emit.shared import vector_bits
from tilebasic.devices.gpu.layouts import RegisterLayout, apply, subsets
from tilebasic.semantics.dtypes import F16


def random_layout(rng, size, warps):
    return RegisterLayout.of(size, rng.sample(layouts.bits_of(size - 1), 5 + layouts.log2(warps)))


def passes_over_banks(layout, shared):
    """For the lanes that shared memory serves together: the most words in any one bank."""
    width = shared.element_bytes << len(vector_bits(layout, shared))
    together = min(32, 128 // width)
    starts = [shared.offset(apply(layout.lanes, lane)) for lane in range(together)]
    words = {(start + byte) // 4 for start in starts for byte in range(width)}
    return max(np.bincount([word % 32 for word in words]))


@pytest.mark.parametrize("element_bytes", [4, 8])
def test_an_exchange_gives_each_element_a_place_and_has_no_bank_conflicts(element_bytes):
    rng = random.Random(element_bytes)
    for _ in range(100):
        size = 1 << rng.randint(8, 11)
        source, target = (random_layout(rng, size, 4) for _ in range(2))
        shared = layouts.exchange_layout(source, target, element_bytes)
        assert sorted(map(shared.offset, range(size))) == [*range(0, shared.size, element_bytes)]
        assert passes_over_banks(source, shared) == passes_over_banks(target, shared) == 1


@pytest.mark.parametrize("shape", [(1,), (8,), (1024,), (64, 64), (2, 256, 4)])
@pytest.mark.parametrize("warps", [1, 8])
def test_a_coalesced_layout_holds_every_element(shape, warps):
    layout = layouts.coalesced(shape, -1, 4, warps)
    starts = {apply(layout.threads, thread) for thread in range(32 * warps)}
    held = sorted(start | index for start in starts for index in subsets(layout.registers))
    assert held == [*range(math.prod(shape))]


def test_a_warp_reads_one_run_of_memory():
    layout = layouts.coalesced((1024,), 0, 4, 4)
    assert [apply(layout.lanes, lane) for lane in range(32)] == [*range(0, 128, 4)]


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1), (1, 0, 2), (2, 1, 0)])
def test_permuting_agrees_with_numpy(order):
    shape = (2, 8, 4)
    moved = np.arange(64).reshape(shape).transpose(order).ravel()
    assert [apply(layouts.unpermuting(shape, order), index) for index in range(64)] == [*moved]


def test_the_widest_swizzle_moves_each_chunk_by_its_row():
    shared = layouts.swizzled((16, 64), 1, 0, 2)
    for row, column in np.ndindex(16, 64):
        chunk = column // 8 ^ row % 8
        assert shared.offset(row * 64 + column) == row * 128 + chunk * 16 + column % 8 * 2


def test_the_accumulator_is_where_the_ptx_manual_puts_it():
    layout = units.accumulator_layout(units.Unit.WGMMA, F16, (64, 16), 4, whole_rows=False)
    for thread in range(128):
        row, column = thread // 32 * 16 + thread % 32 // 4, thread % 4 * 2
        expected = {(row + i) * 16 + column + j for i in (0, 8) for j in (0, 1, 8, 9)}
        assert {apply(layout.threads, thread) | r for r in subsets(layout.registers)} == expected
