"""SHIFTED, the PADs that read other elements, CONST arrays and open slices, on the host too."""

import numpy as np
import pytest

import tilebasic as tb
from tests.kernels.helpers import assert_equal, floats, integers, kernel, one_emulator

pytestmark = one_emulator

PADS = {
    '"wrap"': {"mode": "wrap"},
    '"clamp"': {"mode": "edge"},
    '"reflect"': {"mode": "reflect"},
    "7": {"constant_values": 7},
}
MARGIN = 40


def padded(x, pad):
    """A function that indexes `x` anywhere within the margin."""
    wide = np.pad(x, MARGIN, **PADS[pad])
    return lambda *index: wide[tuple(at + MARGIN for at in index)]


def shifted(x, pad, *distances):
    return padded(x, pad)(
        *np.ix_(*(np.arange(n) + d for n, d in zip(x.shape, distances, strict=True)))
    )


def on_host_and(device, text, *args):
    """The results of kernel K, and of FUNCTION Host, as tuples."""
    program = tb.compile(text, device=device)
    results = program.K(*args), program.Host(*args)
    return [x if isinstance(x, tuple) else (x,) for x in results]


@pytest.mark.parametrize("pad", PADS)
def test_a_stencil_on_arrays_larger_and_smaller_than_its_halo(device, pad):
    text = f"""
    FUNCTION Stencil(U, i, j, far)
      TILE U(4, 16) PAD {pad}
      RETURN SHIFTED(U(i, j), -1, 0) + 10 * SHIFTED(U(i, j), 2, 1) + 100 * SHIFTED(U(i, j), -5, far)
    END FUNCTION
    KERNEL K(U(H, W), OUT V(H, W), far)
      TILE V(4, 16)
      V(BID(0), BID(1)) = Stencil(U, BID(0), BID(1), far)
    END KERNEL
    FUNCTION Host(U, far)
      DIM V LIKE U
      TILE V(4, 16)
      FOR i = 0 TO TILES(V, 0) - 1 : FOR j = 0 TO TILES(V, 1) - 1
        V(i, j) = Stencil(U, i, j, far)
      NEXT : NEXT
      RETURN V
    END FUNCTION"""
    for shape in [(9, 37), (2, 3), (1, 5)]:
        x = integers(*shape)
        expected = (
            shifted(x, pad, -1, 0) + 10 * shifted(x, pad, 2, 1) + 100 * shifted(x, pad, -5, -19)
        )
        for (actual,) in on_host_and(device, text, x, -19):
            assert_equal(actual, expected)


@pytest.mark.parametrize("pad", list(PADS)[:3])
def test_every_read_follows_the_pad_and_no_write_does(device, pad):
    body = f"""
      PAD X = {pad}, Kept = {pad}
      VIEW Inner = X[1 TO 2, 1 TO]
      Read[0, _] = X[-2, -3 TO 4]
      Read[1, _] = X[5, 9 TO -5 STEP -2]
      Read[2, _] = X[ARANGE(8) - 4, 3 * ARANGE(8)]
      Read[3, _] = X[-1, -3 TO 4][7 TO 0 STEP -1]
      Read[4, _] = Inner[-1, -2 TO 5]
      Read[5, _] = X[4, -1] + SHIFTED(X[0, 0], -1, 6)
      Read[6, _] = TRANSPOSE(X)[-1, -4 TO 3]
      Kept[-1] = 1 : Kept[2 TO 5] = 2 : Kept[ARANGE(2) + 7] = 3"""
    text = f"""KERNEL K(X(H, W), OUT Read(7, 8), OUT Kept(3))\nGRID 1{body}\nEND KERNEL
    FUNCTION Host(X)\nDIM Read(7, 8), Kept(3){body}\nRETURN Read, Kept\nEND FUNCTION"""
    x, n = floats(3, 5), np.arange(8)
    at, inner = padded(x, pad), padded(x[1:, 1:], pad)
    expected = [at(-2, n - 3), at(5, 9 - 2 * n), at(n - 4, 3 * n), at(-1, 4 - n), inner(-1, n - 2)]
    expected += [np.full(8, at(4, -1) + at(-1, 6)), at(n - 4, -1)]
    for read, kept in on_host_and(device, text, x):
        assert_equal(read, expected)
        assert_equal(kept, [0, 0, 2])


@pytest.mark.parametrize("length", [8, 11])
def test_with_no_pad_the_answer_does_not_depend_on_the_cut(device, length):
    body = """
      TILE X(4), Least(4), Total(4)
      FOR s = 0 TO TILES(X, 0) - 1
        Least(s) = MIN(SHIFTED(X(s), -1), X(s), SHIFTED(X(s), 1))
        Total(s) = SHIFTED(X(s), -1) + X(s) + SHIFTED(X(s), 6)
        Sums[0] += SUM(SHIFTED(X(s), -1)) : Sums[1] += SUM(ABS(SHIFTED(X(s), -1) - X(s)))
        Sums[2] += SUM(INSIDE(SHIFTED(X(s), 2)))
      NEXT"""
    text = f"""KERNEL K(X(N), OUT Least(N), OUT Total(N), OUT Sums(3) AS I64)
    GRID 1{body}\nEND KERNEL\nFUNCTION Host(X)\nDIM Least LIKE X, Total LIKE X, Sums(3) AS I64{body}
    RETURN Least, Total, Sums\nEND FUNCTION"""
    x = integers(length, low=1)
    wide, high = np.pad(x, 6), np.pad(x, 1, constant_values=99)
    for least, total, sums in on_host_and(device, text, x):
        assert_equal(least, np.min([high[:-2], x, high[2:]], 0))
        assert_equal(total, wide[5:-7] + x + wide[12:])
        assert_equal(sums, [x[:-1].sum(), abs(wide[5:-7] - x).sum(), length - 2])


def test_distances_are_for_the_array_or_for_the_tile(device):
    text = """KERNEL K(X(D, H, W), OUT Y(D, H, W))
      TILE X(4, 8) PAD "wrap", Y(4, 8)
      c = BID(0) : i = BID(1) : j = BID(2)
      Y(c, i, j) = SHIFTED(X(c, i, j), 1, -1) + 10 * SHIFTED(SHIFTED(X(c, i, j), (1, 0, 1)), 2, 0)
    END KERNEL"""
    x = integers(3, 5, 9)
    expected = shifted(x, '"wrap"', 0, 1, -1) + 10 * shifted(x, '"wrap"', 1, 2, 1)
    assert_equal(kernel(text, device)(x), expected)


def test_const_arrays(device):
    text = """
    CONST Weights = RESHAPE(ARANGE(9) + 1, 3, 3) / 7, Squares = I16(ARANGE(150) ^ 2)
    KERNEL K(X(H, W), OUT Y(H, W) AS F64, OUT Z(H, W) AS I32, OUT Rest(4) AS F64)
      TILE X(SIZE(Weights, 0) + 1, Squares[4]) PAD "clamp", Y(4, 16), Z(4, 16)
      acc = 0
      FOR r = -1 TO 1 : FOR c = -1 TO 1
        acc += Weights[r + 1, c + 1] * SHIFTED(X(BID(0), BID(1)), r, c)
      NEXT : NEXT
      Y(BID(0), BID(1)) = acc
      Z(BID(0), BID(1)) = Squares[INT(X(BID(0), BID(1)))]
      PAD Weights = -1
      IF BID = 0 THEN Rest[_] = TRANSPOSE(Weights)[1, 0 TO 3] + SUM(Weights)
    END KERNEL"""
    x, weights = integers(6, 21, low=0, high=149, dtype="F64"), np.arange(1, 10).reshape(3, 3) / 7
    y, z, rest = kernel(text, device)(x)
    terms = (w * shifted(x, '"clamp"', r - 1, c - 1) for (r, c), w in np.ndenumerate(weights))
    assert_equal(y, sum(terms), rtol=1e-13)
    assert_equal(z, x**2)
    assert_equal(rest, np.append(weights[:, 1], -1) + weights.sum(), rtol=1e-13)


def test_a_thread_kernel_wraps_and_reads_a_const_array(device):
    text = """CONST Weights = ARANGE(3) + 1
    THREAD KERNEL K(X(N), OUT Y(N))
      THREADS 32 : GRID 1 : PAD X = "wrap", Y = 0
      FOR d = -1 TO 1 : Y[TID] += I32(Weights[d + 1]) * SHIFTED(X[TID], d) : NEXT
    END KERNEL"""
    x = integers(5)
    assert_equal(kernel(text, device)(x), np.roll(x, 1) + 2 * x + 3 * np.roll(x, -1))


def test_a_slice_may_leave_its_ends_off(device):
    joined = """CAT(X[3 TO], X[TO 1], X[1 TO STEP 2], X[TO STEP -1], X[2 TO STEP -1],
        X[5 TO _] + (7, 8)[1 TO][0])"""
    text = f"""KERNEL K(X(N), OUT Y(18))\nGRID 1\nY[_] = {joined}\nEND KERNEL
    FUNCTION Host(X)\nRETURN CAT({joined}, X[6 TO])\nEND FUNCTION"""
    x = floats(6)
    for (actual,) in on_host_and(device, text, x):
        assert_equal(actual, np.concatenate([x[3:], x[:2], x[1::2], x[::-1], x[2::-1], x[5:] + 8]))


@pytest.mark.devices("reference")
@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('PAD X = "periodic"', 'write "wrap"'),
        ("Y(BID) = SHIFTED(X(BID), 1, 0)", "X has 1 axis but SHIFTED is given 2 distances"),
        ("Y(BID) = SHIFTED(X(BID), 0.5)", "distance must be an integer"),
        ("t = X(BID) : Y(BID) = SHIFTED(t, 1)", "needs a place in an array"),
        ("Y[BID] = SHIFTED(X[BID], -1)", "Subscript out of range: -1"),
        ("Y[BID] = Small[BID + 2]", "Subscript out of range: 3"),
        ("Small[0] = 1", "Small is a CONST array"),
        ("Y[BID] = Large[BID]", "pass it as an argument"),
        ('IF BID THEN PAD X = "wrap" ELSE PAD X = 0\nY[BID] = X[-1]', "different PAD"),
    ],
)
def test_mistakes(device, line, message):
    text = f"""CONST Small = ONES(3), Large = ONES(5000)
    KERNEL K(X(N), OUT Y(N))\nTILE X(4), Y(4)\n{line}\nEND KERNEL"""
    with pytest.raises(tb.TileBasicError) as error:
        kernel(text, device)(floats(8))
    assert message in f"{error.value} {error.value.hint}"


@pytest.mark.parametrize("pad", ['"wrap"', "7"])
def test_a_stencil_in_place_reads_the_old_elements(device, pad):
    text = f"""KERNEL K(X(N), OUT Y(N))\nTILE X(32) PAD {pad}, Y(32)
    Y(BID) = SHIFTED(X(BID), -1) + 10 * SHIFTED(X(BID), 1)\nEND KERNEL"""
    x = integers(100)
    expected = shifted(x, pad, -1) + 10 * shifted(x, pad, 1)
    kernel(text, device)(x, x)
    assert_equal(x, expected)
