"""Numbers keep their bits, on the host and on every device."""

import math

import numpy as np
import pytest

import tilebasic as tb
from tests.check.helpers import failure, in_kernel, lowered, ops_of, printed
from tests.kernels.helpers import TYPES, assert_equal, check_table, kernel, one_emulator
from tilebasic.ir import ops
from tilebasic.ir.simplify import simplify
from tilebasic.semantics.dtypes import F64, I32

T = 1_700_000_000 + np.arange(4)
TIMES = "T = 1700000000 + ARANGE(4) : "
THOUSANDTHS = np.arange(101) / 1000

BOTH_SIDES = {
    TIMES + "PRINT T - MEAN(T)": "-1.5  -0.5  0.5  1.5",
    TIMES + "PRINT T - 1700000001.5, TYPEOF(MEAN(T))": "-1.5  -0.5  0.5  1.5        F32",
    TIMES + "PRINT T > 1700000001.5": "FALSE  FALSE  TRUE  TRUE",
    TIMES + "m = MEAN(T) : PRINT m >= T": "TRUE  TRUE  FALSE  FALSE",
    TIMES + "PRINT T = F32(1700000000)": "TRUE  FALSE  FALSE  FALSE",
    TIMES + "h = T / 2 : PRINT h = T \\ 2": "TRUE  FALSE  TRUE  FALSE",
    "PRINT F32(16777216) = 16777217; I32(2147483647) < F32(2147483648)": "FALSETRUE",
    "PRINT MEAN(FULL(9000000000000000000, 4)) = 9000000000000000000": "TRUE",
    "PRINT MEAN(-I32(ARANGE(1000) = 0))": "-0.001",
    "x = ARANGE(2) / 10 : PRINT F64(x), TYPEOF(x)": "0  0.1        F32",
    "x = ARANGE(2) / 10 : PRINT F64(F32(x))": "0  0.100000001490116",
    "x = ARANGE(2) / 10 : PRINT F64(x * ONES(2))": "0  0.100000001490116",
    "x = ARANGE(2) / 10 : x[0] = 0.3 : x += 1 : PRINT F64(x), F64(x[1])": "1.3  1.1      1.1",
    "DIM x(2) : x[_] = ARANGE(2) / 10 : PRINT F64(x)": "0  0.100000001490116",
    "DIM x(2) AS F64 : x = ARANGE(2) / 10 : PRINT x, TYPEOF(x)": "0  0.1        F64",
    "PRINT F64(CAT(ARANGE(2) + 16777216, ARANGE(2) / 10))": "16777216  16777217  0  0.1",
    "PRINT SUM(FULL(I32(2000000000), 4)), TYPEOF(SUM(FULL(U8(1), 4)))": "8000000000    I64",
    "PRINT CUMSUM(FULL(U32(4000000000), 2))": "4000000000  8000000000",
    "PRINT PROD(FULL(U8(200), 5))": "320000000000",
    "x = FULL(U16(60000), 1) : PRINT x ^ 2, x * x, x @ x": "3600000000    3600000000    3600000000",
    "x = FULL(U16(60000), 1) : PRINT x * 60000, -60000 * x": "3600000000    -3600000000",
    "x = FULL(U8(255), 1) : PRINT x * 2 ^ 24, TYPEOF(x * 65536)": "4278190080    I32",
    "PRINT FULL(U8(200), 1) ^ 5, TYPEOF(U8(200) ^ 2)": "320000000000  I32",
    "PRINT -FULL(U8(5), 1) / 255, -FULL(U32(5), 1)": "-0.01960784   -5",
    "A = FULL(U8(200), 2) : A += 100 : PRINT A": "300  300",
    "A = ARANGE(2) > 0 : A += 1 : PRINT A": "1  2",
    "A = FULL(F16(60000), 1) : A *= 2 : PRINT A": "120000",
    "PRINT 1 \\ 0.1; -1 \\ 0.1; 1.5 \\ 0, FULL(F32(1), 1) \\ 0.1": "9-10INF       9",
    "PRINT FULL(3, 2) ^ FULL(19, 2)": "1162261467  1162261467",
    "PRINT 2 ^ (ARANGE(3) - 1); (2 ^ (ARANGE(2) * 100))[1]": "0.5  1  21.267651E+30",
    "CONST Mask = &HFFFF0000 : PRINT I32(-1) AND Mask, Mask": "-65536        4294901760",
    "PRINT FULL(I32(-1), 1) = &HFFFFFFFF; I64(5) OR &H8000000000000000": "TRUE-9223372036854775803",
    "DIM A(1) AS I8 : A[0] = &HFF : PRINT A, A AND &HFF": "-1            255",
}  # fmt: skip


@pytest.mark.parametrize("statements", BOTH_SIDES)
def test_the_host_and_a_kernel_print_the_right_value(statements):
    assert printed(statements) == BOTH_SIDES[statements]
    assert printed(in_kernel(statements)) == BOTH_SIDES[statements]


@pytest.mark.parametrize(
    ("statements", "expected"),
    [
        ("PRINT SUM(FULL(U8(200), 3000, 4000))", "2400000000"),
        ("x = FULL(U8(255), 40000) : PRINT x @ x", "2601000000"),
        ("DIM X(1001) AS F64 : X[_] = ARANGE(1001) / 1000 : PRINT X[100]", "0.1"),
        ("a = ARANGE(2) / 10 : b = a : DIM X(1) AS F64 : X[_] = b[1 TO 1] : PRINT X", "0.1"),
        ("a = RESHAPE(ARANGE(4) / 10, 2, 2) : PRINT F64(TRANSPOSE(a)[1, 0])", "0.1"),
        ("a = ARANGE(3) / 10 : TILE a(2) PAD 0.7 : PRINT F64(a(1))", "0.2  0.7"),
        ("PRINT CLOSE(F32(ARANGE(9) / 7), ARANGE(9) / 7, 0)", "TRUE"),
        ("DIM A(1) AS U8 : A[0] = 200 : A += 100 : PRINT A", "44"),
        ("FOR i = &HFE TO &HFF : PRINT i; : NEXT : PRINT", "254255"),
    ],
)  # fmt: skip
def test_on_the_host(statements, expected):
    assert printed(statements) == expected


def test_a_hot_loop_keeps_the_bits():
    text = """
        X = ARANGE(3000) / 10 : K = ARANGE(3000) : s = 0
        DIM Y(3000) AS F64, Z(3000)
        FOR i = 0 TO 2999
          X[i] += 0.1 : Y[i] = X[i] : Z[i] = X[i] : s += K[i] * 0.1
        NEXT
        PRINT F64(X[2990]); " "; Y[2990]; " "; F64(Z[2990]); " "; F64(s) - 449850 < 1E-8
        FOR i = 0 TO 2999
          IF i = 2000 THEN X[0] = Z[0]
          Y[i] = X[i]
        NEXT
        PRINT Y[1990]; " "; Y[2990]
    """
    rounded = f"{float(np.float32(299.1)):.15G}"
    assert printed(text).split() == ["299.1", "299.1", rounded, "TRUE", "199.1", rounded]


def test_python_is_given_plain_numbers():
    source = "FUNCTION Both()\nRETURN MEAN(ARANGE(4)), &HFF\nEND FUNCTION"
    assert list(map(type, tb.compile(source, device="reference").Both())) == [np.float32, int]


def test_a_kernel_takes_f32_and_what_it_writes_is_what_the_host_reads():
    text = """
        KERNEL Bump(X(N), OUT Y(N))
          GRID 1
          PRINT F64(X[1])
          Y[0] = 5
        END KERNEL
        A = ARANGE(2) / 10 : B = A
        Bump(A, B)
        PRINT F64(A) : PRINT F64(B)
    """
    assert printed(text).split() == ["0.100000001490116", "0", "0.1", "5", "0.100000001490116"]


def test_a_decimal_literal_is_never_a_bit_pattern():
    assert "does not fit in I32" in failure("PRINT I32(1) AND 4294901760").message


@one_emulator
def test_nothing_is_rounded_on_its_way_to_f64(device):
    table = {
        "ARANGE(101) / 1000": THOUSANDTHS,
        "2 * PI / SIZE(T_in)": math.pi / 2,
        "(BID + 3) * dt": 3 * 0.1,
        "s": sum(1 / i for i in range(1, 31)),
        "either": T * 0.1,
        "WHERE(ARANGE(101) / 1000 <= 0.1 - 1E-12, 0.1, 0.7)": np.where(THOUSANDTHS < 0.1, 0.1, 0.7),
        "CUMSUM(SQR(ARANGE(8)))": np.cumsum(np.sqrt(np.arange(8))),
        "REDUCE(Both, T / 7)": (T / 7).sum(),
        "SORT(-T * 1.0)": -T[::-1] * 1.0,
        "T / 3 * F64(3)": T / 3 * 3,
        "INT(T * 0.5)": T // 2,
    }
    before = """
        s = 0 : FOR i = 1 TO 30 : s += 1.0 / i : NEXT
        IF BID = 0 THEN either = T * dt ELSE either = 0
    """
    both = "FUNCTION Both(a, b)\nRETURN a + b\nEND FUNCTION"
    check_table(device, {"T": T, "dt": 0.1}, table, before=before, definitions=both, rtol=1e-14)


@one_emulator
def test_a_thread_kernel_keeps_the_bits_too(device):
    source = """
        THREAD KERNEL Steps(OUT Y(32) AS F64, dt)
          GRID 1 : THREADS 32
          Y[TID] = SHUFFLE(TID * dt, 31 - TID)
        END KERNEL
    """
    assert_equal(kernel(source, device)(0.1), np.arange(32)[::-1] * 0.1)


@one_emulator
def test_large_integers_in_a_kernel_with_no_f64(device):
    rows = np.array([[2**31 - 4], [-(2**31)], [7], [1_700_000_000]]) + np.arange(4)
    centred = (rows - rows.mean(1, keepdims=True)).astype(np.float32)
    edge = np.array([2**63 - 1, -(2**63), 2**53 + 1, 0])
    floats = np.array([2.0**63, -np.inf, 2.0**53, np.nan], np.float32)
    table = {
        "T - MEAN(T)": centred[3],
        "T - SUM(T) / SIZE(T)": centred[3],
        "R - SUM(R ALONG 1) / SIZE(R, 1)": centred,
        "start - T": -centred[3],
        "R - MEAN(R ALONG 1)": centred,
        "U32(T) - 1700000001.5": centred[3],
        "T > start": centred[3] > 0,
        "R > MEAN(R ALONG 1)": centred > 0,
        "T / 2 = T \\ 2": T % 2 == 0,
        "T / (1 - ARANGE(4)) >= -T \\ 2": np.array([True, True, False, True]),
        "T * 0.5 > T \\ 2": T % 2 == 1,
        "E < F": np.array([True, False, False, False]),
        "E >= F": np.array([False, True, True, False]),
        "E <> F": np.full(4, True),
    }
    inputs = {"T": T, "R": rows.astype(np.int32), "E": edge, "F": floats, "start": T.mean().item()}
    check_table(device, inputs, table)


def test_a_kernel_with_no_f64_gains_no_f64_tiles_or_accumulators():
    text = """
        KERNEL K(X(N), OUT Y(N), dt)
          TILE X(64), Y(64)
          t = X(BID) : i = BID * 64 + ARANGE(64) : s = 0
          FOR k = 1 TO N : s += 1.0 / k : NEXT
          far = i * dt < N OR t > 1700000001.5 OR t > MEAN(t) OR SQR(i) > 4 OR s > 2.5
          far = far OR t / 3 > i OR t > t / (i + 1)
          r = RESHAPE(t, 2, 32) : PRINT r < MEAN(r ALONG 1), r / ARANGE(32) > r
          Y(BID) = WHERE(far, t - MEAN(t), t / 3 + 2 * PI / N) + INT(t * 0.5) + (t - dt)
        END KERNEL
    """
    result = lowered(text, X=np.zeros(99, np.int32), Y=np.zeros(99, np.float32), DT=0.1)
    values = [value for op in result.kernel.walk() for value in op.results]
    assert not [value for value in values if value.dtype is F64 and value.size > 1]
    (loop,) = ops_of(result, ops.For)
    assert not [op for op in loop.walk() if any(v.dtype is F64 for v in op.results)]


@one_emulator
def test_integer_sums_and_powers(device):
    big, bytes_ = np.full(64, 2**31 - 1, np.int32), np.full(64, 255, np.uint8)
    bases, exponents = np.array([3, -3, -1, 0, 2]), np.array([39, 19, 1001, 0, 62])
    table = {
        "SUM(B)": big.sum(dtype=np.int64),
        "CUMSUM(B)": big.cumsum(dtype=np.int64),
        "SUM(U)": np.int32(64 * 255),
        "-U": np.full(64, -255),
        "X ^ E": bases**exponents,
        "INT(X ^ E)": bases**exponents,
        "X[0] ^ -E[1 TO 1]": np.float32(3.0**-19),
        "F32(U[0 TO 1]) \\ 0.1": np.float32([255, 255]) // np.float32(0.1),
    }
    inputs = {"B": big, "U": bytes_, "X": bases, "E": exponents}
    check_table(device, inputs, table, rtol=1e-5)


def test_a_fractional_power_is_not_stored_as_an_integer():
    text = "KERNEL K(E(2), OUT Y(2))\nGRID 1\nY[_] = 2 ^ E[_]\nEND KERNEL\nPRINT K(ARANGE(2) - 1)"
    assert "this power is a fraction" in failure(text).message


SUMS = "KERNEL K(X(N), OUT S(1){})\nTILE X(256)\nGRID 1\nS[0] = SUM(X(0))\nEND KERNEL"


@pytest.mark.parametrize("name", ["BOOL", "U8", "I32"])
def test_a_new_output_widens_to_hold_a_sum(name):
    x = np.full(256, -1 if name == "BOOL" else np.iinfo(TYPES[name]).max).astype(TYPES[name])
    total = kernel(SUMS.format(""), "reference")(x)
    assert (total.dtype, total[0]) == (np.int64, x.sum(dtype=np.int64))
    assert kernel(SUMS.format(" AS I32"), "reference")(x[:1]).tolist() == [x[0]]


def test_a_sum_of_bytes_is_done_in_32_bits():
    result = lowered(SUMS.format(""), X=np.zeros(256, np.uint8), S=np.zeros(1, np.int64))
    (total,) = (op for op in simplify(result.kernel).walk() if isinstance(op, ops.Reduce))
    assert total.result.dtype is I32


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("I32(2000000000)", "I8(100)"),
        ("I32(16777217)", "F32(1)"),
        ("F16(2)", "F32(1E30)"),
        ("F32(2)", "F64(1E300)"),
    ],
)
def test_the_cast_that_a_product_suggests_gives_the_right_answer(first, second):
    setup = f"a = FULL({first}, 2) : b = FULL({second}, 2) : "
    cast = failure(setup + "PRINT a @ b").hint.split("(…)")[0].split()[-1]
    product = f"p = {cast}(a) @ {cast}(b) : PRINT p = CAST(F64(a) @ F64(b), TYPEOF(p)); "
    assert printed(f"{setup}{product}ALL({cast}(a) = a AND {cast}(b) = b)") == "TRUETRUE"


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("I8(-100)", "U8(200)"),
        ("U16(60000)", "I16(-30000)"),
        ("BF16(1E30)", "F8E4M3(2)"),
        ("BF16(1E30)", "F16(1.001)"),
    ],
)
def test_two_narrow_types_need_no_cast(first, second):
    setup = f"a = FULL({first}, 2) : b = FULL({second}, 2) : p = a @ b"
    assert printed(f"{setup} : PRINT p = CAST(F64(a) @ F64(b), TYPEOF(p))") == "TRUE"


EDGES = """
    TILE T(4)
    total = 0 : best = -INF
    FOR s = 0 TO TILES(T, 0) - 1
      total += T(s) / 10 : best = MAX(best, -T(s) * 0.5)
    NEXT
    last = T(1)
    PRINT F64(SUM(total)); " "; F64(MAX(best)); " "; F64(MEAN(last)); " "; SUM(last > MEAN(last))
    PRINT MAX(last - MEAN(last)); " "; SUM(last / 2 > last \\ 2); " "; SUM(INT(2 ^ (last - T[0])))
"""


def test_an_edge_tile_keeps_the_bits_too():
    setup, expected = (
        "T = 1700000000 + ARANGE(6)\n",
        "1020000001.5 -850000000 1700000004.5 1\n0.5 1 48",
    )
    assert printed(setup + EDGES) == expected
    assert printed(f"KERNEL K(T(N))\nGRID 1{EDGES}END KERNEL\n{setup}K(T)") == expected
