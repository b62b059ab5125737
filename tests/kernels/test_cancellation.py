"""The greatest score cancels its row's maximum, however large the scores and their scale."""

import numpy as np
import pytest

from tests.kernels.helpers import assert_equal, check_table, floats, kernel, one_emulator

SIZES = np.float32([1e-3, 1, 30, 100, 1e4, 1e9, 1e20, 1e30])[:, None]


def softmax(scores):
    scores = scores.astype(np.float64)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


@one_emulator
def test_a_scaled_row_less_its_maximum(device):
    x = np.concatenate([floats(8, 32) * SIZES, np.full((8, 32), -1, np.float32) * SIZES])
    scores = {"x * 0.3": x * np.float32(0.3), "x * c": x * np.float32(0.7), "x / 3": x / 3}
    table = {f"MAX(Less({text}) ALONG 1)": np.zeros((16, 1), np.float32) for text in scores}
    table |= {f"MAX(EXP(Less({text})) ALONG 1)": np.ones((16, 1), np.float32) for text in scores}
    table["x * c - x * c"] = np.zeros_like(x)
    table["MAX(x * 0.9 - MAX(x ALONG 1) * 0.9 ALONG 1)"] = np.zeros((16, 1), np.float32)
    less = "FUNCTION Less(s)\n RETURN s - MAX(s ALONG 1)\n END FUNCTION"
    check_table(device, {"x": x, "c": 0.7}, table, definitions=less)


@one_emulator
def test_a_maximum_from_an_earlier_pass(device):
    source = """
    KERNEL Passes(X(M, N), Top(M), OUT Less(M, N), OUT Weights(M, N), c)
      TILE X(32), Less(32), Weights(32)
      GRID M
      best = -INF
      FOR j = 0 TO TILES(X, 1) - 1 : best = MAX(best, MAX(X(BID, j) * c)) : NEXT
      FOR j = 0 TO TILES(X, 1) - 1 : Less(BID, j) = X(BID, j) * c + -best : NEXT
      FOR j = 0 TO TILES(X, 1) - 1 : Weights(BID, j) = EXP(X(BID, j) * c - Top[BID]) : NEXT
    END KERNEL
    """
    x = floats(8, 64) * SIZES
    scores = x * np.float32(0.7)
    less, weights = kernel(source, device)(x, scores.max(1), 0.7)
    assert_equal(less, scores - scores.max(1, keepdims=True))
    assert_equal(weights, np.exp(less), rtol=1e-5, atol=1e-30)


@pytest.mark.devices("reference", "sm_90a", "gpu")
def test_a_thread_kernel_cancels_too(device):
    source = """
    THREAD KERNEL Lowest(X(N), OUT Y(N), c)
      GRID 1 : THREADS 32
      best = -INF
      FOR i = 0 TO N - 1 : best = MAX(best, X[i] * c) : NEXT
      Y[TID] = X[TID] * c - best
    END KERNEL
    """
    assert_equal(kernel(source, device)(np.full(32, 1e30, np.float32), 0.7), np.zeros(32))


@pytest.mark.parametrize(
    ("function", "written", "scales"),
    [("EXP", 0.3, [0.3]), ("EXP2", 0.3, [0.3]), ("EXP", 1, [1]), ("EXP", "c", [0.3, -0.3, 0])],
)
def test_scores_from_tensor_cores(device, function, written, scales):
    """Rows of small and of huge scores stand side by side, within one thread too."""
    source = f"""
    KERNEL Weigh(Q(64, 16), K(64, 16), OUT P(64, 64) AS F32, c)
      GRID 1
      s = WHERE(ARANGE(64) < 60, (Q[_] @ TRANSPOSE(K[_])) * {written}, -INF)
      e = {function}(s - MAX(s ALONG 1))
      P[_] = e / SUM(e ALONG 1)
    END KERNEL
    """
    random = np.random.default_rng(0)
    sizes = 2.0 ** np.where(np.arange(64) < 32, -3, random.integers(-3, 13, 64))[:, None]
    q = np.float16(random.integers(-4, 5, (64, 16)) * sizes)
    k = np.float16(random.integers(-2, 3, (64, 16)))
    q[40], k[3], k[7] = 16384, 16384, 16384
    q[:32, 1::2] = -q[:32, ::2]  # these rows stay small against the huge keys
    for scale in scales:
        scores = np.float32(q) @ np.float32(k).T * np.float32(scale)
        scores[:, 60:] = -np.inf
        expected = softmax(np.float64(scores) * (1 if function == "EXP" else np.log(2)))
        assert_equal(kernel(source, device)(q, k, float(scale)), expected, rtol=1e-5, atol=1e-7)


@one_emulator
def test_equal_scores_of_any_size_give_weights_of_exactly_1_in_f16(device):
    source = """
    KERNEL Weigh(Q(M, 16), K(64, 16), OUT P(M, 64), OUT Biased(M, 64))
      TILE Q(64, 16), P(64, 64), Biased(64, 64)
      s = (Q(BID(0), 0) @ TRANSPOSE(K[_])) * 0.3
      P(BID(0), 0) = EXP(s - MAX(s ALONG 1))
      s += 0.7
      Biased(BID(0), 0) = EXP(s - MAX(s ALONG 1))
    END KERNEL
    """
    q = np.float16(np.geomspace(1, 20000, 256)[:, None] * np.ones(16))
    for weights in kernel(source, device)(q, np.ones((64, 16), np.float16)):
        assert_equal(weights, np.ones((256, 64)))
