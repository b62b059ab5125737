"""Operands that a kernel of their own makes once for all blocks."""

import numpy as np
import pytest

import tilebasic as tb
from tests.devices.gpu.scheduling import precomputing_all, tile_ir, verifying
from tests.emulator import emulated_gpu
from tests.kernels.helpers import assert_equal, integers, kernel
from tilebasic.devices.cuda.target import TARGETS
from tilebasic.devices.gpu.precomputing.candidates import Candidates
from tilebasic.devices.gpu.precomputing.offers import choose
from tilebasic.errors import TileBasicError

PRODUCT = """KERNEL Product(A(M, K), B(K, N), Rows(M), OUT C(M, N) AS F32, CONST T = 32)
  TILE A(64, T), B(T, T), Rows(64), C(64, T)
  {grid}
  acc = 0
  FOR s = {steps}
    acc = MMA({left}, {right}, acc)
  NEXT
  {end}
END KERNEL"""
USUAL = {
    "grid": "i = BID(0) : j = BID(1)",
    "steps": "0 TO TILES(A, 1) - 1",
    "left": "F16(A(i, s))",
    "right": "F16(B(s, j))",
    "end": "C(i, j) = acc",
}
FORMS = {
    "converted": ({}, 2),
    "bytes": ({"left": "I8(A(i, s))", "right": "I8(B(s, j))"}, 2),
    "gathered": ({"left": "F16(A[Rows(i), s * T TO s * T + T - 1])"}, 2),
    "normalised": ({"left": "F16(A(i, s) - MAX(A(i, s) ALONG 1))"}, 2),
    "triangular": ({"steps": "1 TO MIN(i + 1, TILES(A, 1) - 1)"}, 1),
    "flat grid": (
        {"grid": "GRID CDIV(M, 64) * 2 : i = BID \\ TILES(C, 1) : j = BID MOD TILES(C, 1)"},
        2,
    ),
    "split sum": (
        {
            "grid": "GRID TILES(C, 0), TILES(C, 1), 2 : i = BID(0) : j = BID(1)",
            "steps": "BID(2) * 2 TO MIN(BID(2) * 2 + 1, TILES(A, 1) - 1)",
            "end": "ATOMIC_ADD(C(i, j), acc)",
        },
        2,
    ),
    "carried": ({"left": "F16(A(i, s) + SGN(acc))"}, 1),
    "loaded bound": ({"steps": "0 TO Rows[0] MOD 3"}, 0),
}


def source_of(**parts):
    return PRODUCT.format(**USUAL | parts)


def arrays(m=70, k=96, n=40):
    a, b = integers(m, k, low=-3, high=3, dtype="F32"), integers(k, n, low=-3, high=3, dtype="F32")
    return a, b, integers(m, low=0, high=m - 1)


SLOW = [*((form, "sm_90a") for form in FORMS if form != "gathered"), ("gathered", "sm_80")]


@pytest.mark.parametrize(
    ("form", "arch"),
    [("gathered", "sm_90a"), *(pytest.param(*case, marks=pytest.mark.slow) for case in SLOW)],
)
def test_the_answer_is_the_same(form, arch):
    parts, count = FORMS[form]
    source = source_of(**parts)
    with verifying(), precomputing_all() as counts:
        actual = kernel(source, emulated_gpu(arch))(*arrays())
    assert_equal(actual, kernel(source, "reference")(*arrays()))
    assert sum(counts) == count


def test_launches_share_a_workspace_whose_size_follows_theirs():
    twice = (
        "FUNCTION Both(A, B, P, Q, R, S) : RETURN Product(A, B, R), Product(P, Q, S) : END FUNCTION"
    )
    both = tb.compile(f"{source_of()}\n{twice}", device=emulated_gpu("sm_90a")).Both
    with precomputing_all():
        for small, large in [(32, 64), (32, 96), (96, 32)]:
            (a, b, r), (p, q, s) = arrays(64, small, 16), arrays(64, large, 16)
            assert_equal(np.stack(both(a, b, p, q, r, s)), np.stack([a @ b, p @ q]))


def test_a_bad_index_is_still_reported():
    a, b, rows = arrays()
    rows[65] = 70
    product = kernel(source_of(**FORMS["gathered"][0]), emulated_gpu("sm_90a"))
    with precomputing_all(), pytest.raises(TileBasicError, match=r"(?s)70 along axis 0.*\(1, 0\)"):
        product(a, b, rows)


def chosen(m, k, n, **parts):
    source, square = source_of(**parts), np.empty((256, 256), np.float32)
    ir = tile_ir(source, square, square, np.empty(256, np.int32), square.copy(), T=64)
    sizes = {"M": m, "K": k, "N": n}
    scalars = [sizes.get(scalar.value.name, 1 << 14) for scalar in ir.scalars]
    picked = choose(Candidates(ir, TARGETS["sm_90a"]).offers, ir, scalars)
    return list(picked.values())


def test_only_what_many_blocks_share_in_a_large_launch_is_precomputed():
    assert chosen(4096, 2048, 1024) == [64 * 32, 16 * 32]
    assert chosen(8192, 2048, 64) == [32]
    assert chosen(64, 2048, 8192) == [32]
    assert chosen(256, 256, 256) == []
    assert chosen(1 << 20, 1 << 20, 1 << 20) == []
