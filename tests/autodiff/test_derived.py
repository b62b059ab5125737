"""What a derived kernel is like: its zeros, its tapes, its stores and its precision."""

import inspect

import numpy as np
import pytest

import tilebasic as tb
from tests.autodiff.helpers import check, launches_of, normal
from tilebasic.autodiff import sweep
from tilebasic.autodiff.functions import FLAT, SLOPES
from tilebasic.autodiff.rules import RULES
from tilebasic.folders import data_folder
from tilebasic.ir import ops
from tilebasic.ir.core import Op
from tilebasic.ir.gradient_rule import WithRule
from tilebasic.semantics.dtypes import BF16, F32, F64
from tilebasic.semantics.functions import FUNCTIONS


def test_every_op_and_function_has_a_rule_or_a_reason():
    kinds = {x for x in vars(ops).values() if inspect.isclass(x) and issubclass(x, Op)}
    assert kinds - {Op, ops.Access} | {WithRule} == set(RULES)
    assert set(SLOPES) == set(FUNCTIONS)
    for name, slopes in SLOPES.items():
        assert slopes is FLAT or len(slopes.of) == FUNCTIONS[name].arity, name
    takes_floats = {
        name for name, it in FUNCTIONS.items() if F64 in it.accepts and not it.gives_bool
    }
    assert {name for name in takes_floats if SLOPES[name] is FLAT} == {"floor", "ceil", "round"}


def program(name, device="reference"):
    return tb.load(data_folder("programs") / f"{name}.tbas", device)


def rows(body, device="reference"):
    head = "KERNEL F(X(M, N), G(N), OUT Y(M, N))\nTILE X(4, 8), G(8), Y(4, 8)\nGRID TILES(X, 0)"
    return tb.compile(f"{head}\na = X(BID, 0) : b = G(0)\nY(BID, 0) = {body}\nEND KERNEL", device).F


@pytest.mark.devices("reference", "cpu", "gpu")
def test_absent_lanes_contribute_no_nan(device):
    x, g, dy = np.abs(normal(5, 3)), np.abs(normal(3)), normal(5, 3, seed=1)
    dx, dg = rows("LOG(a) * SQR(b) / SUM(a ALONG 1)", device).backward(dy, x, g)
    total = x.sum(1, keepdims=True)
    y = np.log(x) * np.sqrt(g) / total
    np.testing.assert_allclose(dg, (dy * y).sum(0) / (2 * g))
    np.testing.assert_allclose(dx, (dy * np.sqrt(g) / x - (dy * y).sum(1, keepdims=True)) / total)


def test_the_side_that_where_discards_contributes_no_nan():
    x, g = np.array([[4.0, 0, -1, np.nan, np.inf]]), np.ones(5)
    dx, dg = rows("WHERE(a > 0 AND a < 9, SQR(a) * b + b / a, 3 * b)").backward(1, x, g)
    assert dx.tolist() == [[0.25 - 1 / 16, 0, 0, 0, 0]] and dg.tolist() == [2.25, 3, 3, 3, 3]


def test_a_product_takes_no_nan_from_what_is_masked_and_hides_none():
    source = """KERNEL F(Q(M, D), K(N, D), OUT Y(M, N))
      TILE Q(4, D), K(4, D), Y(4, 4)
      Y(0, 0) = WHERE(ARANGE(4) <= COLUMN(ARANGE(4)), Q(0, 0) @ TRANSPOSE(K(0, 0)), 0)
    END KERNEL"""
    q, k = normal(3, 2), normal(4, 2)
    k[2:] = np.nan
    dq, dk = tb.compile(source, "reference").F.backward(1, q, k)
    np.testing.assert_allclose(dq, np.cumsum(k[:3], 0))
    np.testing.assert_allclose(dk, [q.sum(0), q[1:].sum(0), q[2], [0, 0]])


@pytest.mark.devices("reference", "cpu", "gpu")
def test_activations_have_finite_gradients_far_out(device):
    source = "FUNCTION F(X) : RETURN Map(X, Silu), Map(X, Gelu), Map(X, Sigmoid) : END FUNCTION"
    x = np.float32([-np.inf, -1e30, -500, -90, 90, 500, 1e30])
    dx = tb.compile(source, device).F.backward((1, 10, 100), x)
    np.testing.assert_allclose(dx, [0, 0, 0, 0, 11, 11, 11], atol=1e-6)


def test_sort_takes_each_gradient_back_to_its_place():
    x, dy = np.float32([[3, -1, 2, 0, 7]]), np.float32([[1, 2, 3, 4, 5]])
    assert rows("SORT(a)").backward(dy, x, x[0])[0].tolist() == [[4, 1, 3, 2, 5]]


def test_an_angle_at_and_near_the_origin():
    x, g = np.array([[0, 1e-200, 1e200]]), np.array([0, 1e-200, 1e200])
    dx, dg = rows("ATAN2(a, b)").backward(1, x, g)
    np.testing.assert_allclose([dx[0], -dg], [[0, 5e199, 5e-201]] * 2)


def test_ties_are_shared_but_a_constant_wins_them():
    x, g = np.array([[2.0, 0, 2, 1]]), np.array([2.0, 5, 5, 0])
    dx, dg = rows("MAX(a ALONG 1) * 100 + MAX(a, b) + 10 * MAX(a, 0)").backward(1, x, g)
    assert dx.tolist() == [[210.5, 0, 210, 11]] and dg.tolist() == [0.5, 1, 1, 0]


@pytest.mark.parametrize("name", ["RowNorm", "LayerNorm"])
def test_a_norms_path_for_rows_that_overflow(name):
    norm = program("rows").RowNorm if name == "RowNorm" else tb.std.LayerNorm
    x, gain, dy = normal(40, 20), normal(20), normal(40, 20, seed=1)
    scale = np.where(np.arange(40) % 33 == 2, 1e200, 1)[:, None]
    dx, *others = norm.backward(dy, x * scale, gain, gain, eps=0)
    expected = norm.backward(dy, x, gain, gain, eps=0)
    for found, wanted in zip((dx * scale, *others), expected, strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-12)


def derived(function, args, monkeypatch):
    """The derived kernel, and the names of the other kernels that are launched."""
    seen = launches_of(lambda: function.backward(1, *args), monkeypatch)
    (kernel,) = (kernel for _, kernel in seen if kernel)
    return kernel, [name for name, kernel in seen if not kernel and name != "Fill"]


def count(kernel, kind):
    return sum(isinstance(op, kind) for op in kernel.walk())


def test_a_norm_stores_its_gradients_with_no_atomics(monkeypatch):
    x, gain = normal(9, 16).astype(BF16.numpy), normal(16).astype(BF16.numpy)
    kernel, others = derived(program("rows").RowNorm, (x, gain, gain), monkeypatch)
    types = {array.name: array.dtype for array in kernel.arrays}
    assert (types["dX"], types["dGain"], types["dBias"]) == (BF16, F32, F32)
    assert count(kernel, ops.Atomic) == 0 and others == ["SumParts"] * 2


HALVES = """KERNEL F(X(M, N), OUT Y(M, N))
  VIEW A = X[_, {}], B = X[_, {}], C = Y[_, {}], D = Y[_, {}]
  TILE A(4, 4), B(4, 4), C(4, 4), D(4, 4) : GRID TILES(A)
  i = BID(0) : j = BID(1)
  C(i, j) = A(i, j) * B(i, j) : D(i, j) = SIN(A(i, j))
END KERNEL"""


@pytest.mark.parametrize(
    ("first", "second", "are_apart"),
    [
        ("0 TO 4", "5 TO 9", True),
        ("0 TO 8 STEP 2", "1 TO 9 STEP 2", True),
        ("0 TO 4", "4 TO 8", False),
    ],
)
def test_views_that_share_no_element_are_stored_apart(first, second, are_apart, monkeypatch):
    source = HALVES.format(first, second, first, second)
    kernel, _ = derived(tb.compile(source, "reference").F, (normal(7, 10),), monkeypatch)
    assert (count(kernel, ops.Atomic) == 0) == are_apart
    if are_apart:  # or else its blocks race
        check(source, "reference", normal(7, 10))


def test_a_norm_that_loops_over_its_row_needs_no_atomics(monkeypatch):
    source = """KERNEL F(X(M, N), Gain(N), OUT Y(M, N))
      TILE X(4), Gain(4), Y(4) : GRID M
      sums = 0 : squares = 0 : last = TILES(X, 1) - 1
      FOR j = 0 TO last : sums += X(BID, j) : NEXT
      centre = SUM(sums) / N
      FOR j = 0 TO last : squares += (X(BID, j) - centre) ^ 2 : NEXT
      FOR j = 0 TO last : Y(BID, j) = (X(BID, j) - centre) * RSQRT(SUM(squares)) * Gain(j) : NEXT
    END KERNEL"""
    args = normal(19, 10), normal(10)
    check(source, "reference", *args)
    narrow = [x.astype(np.float16) for x in args]
    kernel, others = derived(tb.compile(source, "reference").F, narrow, monkeypatch)
    assert count(kernel, ops.Atomic) == 0 and others == ["SumParts"]
    assert [array.dtype.bits for array in kernel.arrays if array.name == "dX"] == [16]


def test_a_softmax_takes_no_gradient_through_its_maximum(monkeypatch):
    kernel, _ = derived(program("rows").RowSoftmax, (normal(9, 16),), monkeypatch)
    assert count(kernel, ops.Reduce) == 3


def test_a_plain_accumulator_needs_no_tape(monkeypatch):
    kernel, _ = derived(program("matmul").Multiply, (normal(3, 4), normal(4, 5)), monkeypatch)
    assert [array.name for array in kernel.arrays] == ["A", "B", "C", "dA", "dB"]
    assert count(kernel, ops.Mma) == 2


def test_an_online_softmax_tapes_only_its_maximum(monkeypatch):
    kernel, _ = derived(program("attention").Attend, [normal(1, 1, 9, 4)] * 3, monkeypatch)
    assert [array.name.split("#")[0] for array in kernel.arrays if "#" in array.name] == ["best"]


@pytest.mark.parametrize("result", ["best + LOG(total)", "total", "LOG(total) + best / 2"])
@pytest.mark.parametrize("fade", ["EXP(best - raised)", "EXP(2 * (best - raised))", "1"])
def test_a_running_maximum_counts_unless_it_cancels(result, fade):
    source = f"""KERNEL F(X(M, N), OUT Y(M))
      TILE X(3) : GRID M
      best = -9 : total = 0
      FOR j = 0 TO TILES(X, 1) - 1
        raised = MAX(best, MAX(X(BID, j)))
        total = total * {fade} + SUM(EXP(X(BID, j) - raised)) : best = raised
      NEXT
      Y[BID] = {result}
    END KERNEL"""
    check(source, "reference", normal(4, 9))


def test_a_loop_longer_than_its_tape_is_reversed_in_pieces(monkeypatch):
    monkeypatch.setattr(sweep, "_LONGEST_PIECE", 4)
    source = """KERNEL F(X(M, N), Lengths(M), OUT Y(M))
      GRID M : state = 1
      FOR i = 0 TO Lengths[BID] - 1 : state = SIN(state * X[BID, i]) + 1 : NEXT
      Y[BID] = state
    END KERNEL"""
    check(source, "reference", normal(5, 11), np.array([11, 0, 4, 5, 8]))


@pytest.mark.devices("reference", "cpu", "gpu")
def test_what_blocks_share_is_summed_in_f32(device):
    source = """FUNCTION F(Table, Gain, Ids)
      RETURN Embed(Table, Ids), Scaled(Embed(Table, Ids), Gain)
    END FUNCTION
    KERNEL Scaled(X(M, N), Gain(N), OUT Y(M, N))
      TILE X(8, N), Y(8, N)
      Y(BID, 0) = X(BID, 0) + Gain
    END KERNEL"""
    table, gain = np.ones((2, 4), BF16.numpy), np.ones(4, BF16.numpy)
    found = tb.compile(source, device).F.backward((1, 1), table, gain, np.zeros(1024, int))
    assert [x.astype(float).tolist() for x in found] == [[[2048] * 4, [0] * 4], [1024] * 4]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("left", "right", "dtype", "tolerance"),
    [("a", "b", np.float16, 2e-3), ("TF32(a)", "TF32(b)", np.float32, 2e-3)],
)
def test_products_on_tensor_cores(device, left, right, dtype, tolerance):
    source = f"""KERNEL F(P(M, K), Q(K, N), OUT C(M, N))
      TILE P(64, 32), Q(32, 64), C(64, 64)
      acc = 0
      FOR s = 0 TO TILES(P, 1) - 1
        a = P(BID(0), s) : b = Q(s, BID(1)) : acc = MMA({left}, {right}, acc)
      NEXT
      C(BID(0), BID(1)) = acc
    END KERNEL"""
    p, q, dc = (normal(*shape, dtype=dtype) for shape in ((70, 40), (40, 72), (70, 72)))
    found = tb.compile(source, device).F.backward(dc, p, q)
    for ours, theirs in zip(found, (dc.astype(float) @ q.T, p.T @ dc.astype(float)), strict=True):
        assert np.linalg.norm(ours - theirs) < tolerance * np.linalg.norm(theirs)
