"""A stencil's reads of one array become one window."""

import random

import numpy as np
import pytest

from tests.conftest import DEVICES
from tests.devices.gpu.listing import Listing
from tests.devices.gpu.scheduling import Passes
from tests.devices.gpu.test_machine_code import Compiling
from tests.kernels.helpers import assert_equal, integers, kernel
from tests.kernels.test_stencils import PADS, shifted
from tilebasic.errors import TileBasicError

on_a_gpu = pytest.mark.devices(*(name for name in DEVICES if name in ("sm_90a", "gpu")))
STAR = [(0, 0), (-1, 0), (1, 0), (0, -1), (0, 1)]


def stencil(tile, pad, taps, hint=""):
    axes, at = ", ".join("DHW"[: len(tile)]), ", ".join(f"BID({a})" for a in range(len(tile)))
    terms = (f"{n + 1} * SHIFTED(X({at}), {str(by).strip('(,)')})" for n, by in enumerate(taps))
    return f"""KERNEL K(X({axes}), OUT Y({axes}) AS F64)
      TILE X({str(tile).strip("(,)")}) PAD {pad}, Y({str(tile).strip("(,)")})
      {hint}
      Y({at}) = {" + ".join(terms)}
    END KERNEL"""


def check_random_stencil(device, seed):
    rng = random.Random(seed)
    rank = rng.randint(1, 3)
    tile = (*(rng.choice([1, 2, 3, 4, 8]) for _ in range(rank - 1)), rng.choice([8, 24, 32, 128]))
    shape = (*(rng.randint(1, 9) for _ in range(rank - 1)), rng.choice([2, 4, 16, 37, 48, 136]))
    reach = rng.choice([1, 1, 2, 5, 20])
    taps = [tuple(rng.randint(-reach, reach) for _ in tile) for _ in range(rng.randint(2, 7))]
    pad, hint = rng.choice(list(PADS)), rng.choice(["", "HINT WARPS = 1", "HINT WARPS = 4"])
    x = integers(*shape, low=0, dtype=rng.choice(["U8", "F16", "I32", "F32", "F64"]))
    x = rng.choice([x, x, x, np.asfortranarray(x), x[..., ::-1], x[..., : shape[-1] - 1]])
    expected = sum((n + 1.0) * shifted(x, pad, *by) for n, by in enumerate(taps))
    assert_equal(kernel(stencil(tile, pad, taps, hint), device)(x), expected)


@on_a_gpu
@pytest.mark.parametrize("seed", range(6))
def test_random_stencils(device, seed):
    check_random_stencil(device, seed)


@on_a_gpu
@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6, 50))
def test_more_random_stencils(device, seed):
    check_random_stencil(device, seed)


@on_a_gpu
@pytest.mark.parametrize(
    ("index", "function"),
    [
        ("(k MOD N + s) MOD N", lambda k, s, n: (k + s) % n),
        ("(k + s) MOD 6", lambda k, s, n: (k + s) % 6),
        ("MIN(MAX(k + s, 2), N - 3)", lambda k, s, n: np.clip(k + s, 2, n - 3)),
        ("WHERE(k + s < 0, k + s + N, k + s)", lambda k, s, n: k + s + n * (k + s < 0)),
        ("WHERE(k = 5, k, k + s)", lambda k, s, n: k + s * (k != 5)),
        ("N - 1 - k + s", lambda k, s, n: n - 1 - k + s),
        ("(k + s) \\ 2", lambda k, s, n: (k + s) // 2),
        ("(k + s) XOR 1", lambda k, s, n: (k + s) ^ 1),
    ],
)
def test_any_function_of_the_position_may_be_an_index(device, index, function):
    text = f"""KERNEL K(X(N), OUT Y(N) AS I64)
      TILE Y(256) : PAD X = 7 : HINT WARPS = 1
      k = BID * 256 + ARANGE(256) : acc = 0
      FOR s = -2 TO 2 : acc += (s + 3) * X[{index}] : NEXT
      Y(BID) = acc
    END KERNEL"""
    x, k = integers(264), np.arange(264)
    wide = np.pad(x, 8, constant_values=7)
    expected = sum((s + 3) * wide[8 + function(k, s, 264)] for s in range(-2, 3))
    assert_equal(kernel(text, device)(x), expected)


@on_a_gpu
@pytest.mark.parametrize("warps", [1, 8])
def test_reads_are_not_moved_before_a_write_or_their_own_index(device, warps):
    text = f"""KERNEL K(OUT X(N), By(1), OUT Y(N))
      TILE X(64) PAD 0, Y(64) : HINT WARPS = {warps}
      X(0) = SHIFTED(X(0), -1) + SHIFTED(X(0), 1)
      first = SHIFTED(X(0), 1) + SHIFTED(X(0), 2)
      Y(0) = first + 100 * SHIFTED(X(0), By[0])
    END KERNEL"""
    x = integers(64)
    after = np.convolve(x, [1, 0, 1], "same")
    wide, y = np.pad(after, 4), np.zeros_like(x)
    kernel(text, device)(x, np.array([-3]), y)
    assert_equal(x, after)
    assert_equal(y, wide[5:-3] + wide[6:-2] + 100 * wide[1:-7])


@on_a_gpu
@pytest.mark.parametrize("order", "CF")
def test_blocks_with_short_rows_run_as_one_and_store_only_their_own(device, order):
    text = stencil((8, 8), '"wrap"', STAR, "GRID 3, 5 : PAD Y = 0")
    x, y = np.asarray(integers(50, 60), order=order), np.full((50, 60), -1.0, order=order)
    assert Passes(text, x, y).kernel.merged == 4
    expected = y.copy()
    expected[:24, :40] = sum((n + 1) * shifted(x, '"wrap"', *by) for n, by in enumerate(STAR))[
        :24, :40
    ]
    kernel(text, device)(x, y)
    assert_equal(y, expected)


@on_a_gpu
def test_a_stencil_may_be_stored_in_a_column(device):
    text = """KERNEL K(X(M), OUT Y(M, 7))
      TILE X(8) PAD 0, Y(8, 1)
      Y(BID(0), BID(1)) = COLUMN(SHIFTED(X(BID(0)), 1) + SHIFTED(X(BID(0)), -1))
    END KERNEL"""
    x = integers(24)
    assert_equal(kernel(text, device)(x), np.tile(np.convolve(x, [1, 0, 1], "same"), (7, 1)).T)


@on_a_gpu
def test_an_error_in_a_stencil_names_its_own_block(device):
    text = stencil((8, 8), "0", STAR, "ASSERT BID(0) <> 2")
    with pytest.raises(TileBasicError, match=r"in block \(2, 0\)"):
        kernel(text, device)(integers(24, 70))


def test_blocks_that_use_their_own_number_stay_apart():
    text = stencil((8, 8), "0", STAR).replace(") = 1 *", ") = BID(1) + 1 *")
    assert Passes(text, *np.empty((2, 50, 60))).kernel.merged == 1


@pytest.mark.parametrize("pad", ["0", '"wrap"'])
def test_a_patch_is_loaded_once_in_vectors(pad):
    """4 rows of 4 take 6 vectors, and an element at each end of 4 of them."""
    device, x = Compiling("sm_90a"), np.empty((64, 256), np.float32)
    kernel(stencil((16, 64), pad, STAR).replace(" AS F64", ""), device)(x, np.empty_like(x))
    code = Listing(device.ptx, "sm_90a")
    assert (code.count(r"LDG\.E\.128"), code.count("LDG"), code.count("SHFL|BAR")) == (6, 14, 0)


def test_whole_tiles_side_by_side_are_no_window():
    x = np.empty((64, 256), np.float32)
    passes = Passes(stencil((16, 64), "0", [(0, 0), (0, 64), (16, 0)]), x, np.empty(x.shape))
    assert " window " not in passes.last
