"""Matrix products. Most operands are small integers, so that any right answer is exact."""

import numpy as np
import pytest

from tests.kernels.helpers import assert_equal, check_table, floats, integers, kernel

MULTIPLY = """
KERNEL Multiply(A(M, K), B(K, N), OUT C(M, N) AS T,
                CONST BM = 64, CONST BN = 64, CONST BK = 32, CONST T = F32)
  TILE A(BM, BK), B(BK, BN), C(BM, BN)
  acc = 0
  FOR s = 0 TO TILES(A, 1) - 1
    acc = MMA(A(BID(0), s), B(s, BID(1)), acc)
  NEXT
  C(BID(0), BID(1)) = acc
END KERNEL
"""


def operands(m, n, k, dtype="F16"):
    low = 0 if dtype.startswith("U") else -4
    a = integers(m, k, low=low, high=4, dtype=dtype)
    return a, integers(k, n, low=low, high=4, dtype=dtype, seed=1)


def product(a, b):
    return a.astype(np.float64) @ b.astype(np.float64)


@pytest.mark.parametrize(
    ("name", "total"),
    [
        ("F16", np.float16),
        ("BF16", np.float32),
        ("F8E4M3", np.float32),
        ("F8E5M2", np.float32),
        ("I8", np.int32),
        ("U8", np.int32),
        ("F32", np.float32),
        ("F64", np.float64),
        ("I32", np.int32),
    ],
)
def test_types(device, name, total):
    a, b = operands(72, 48, 80, name)
    if a.itemsize == 1:
        b = np.asfortranarray(b)  # the order that tensor cores take 8-bit operands in
    tile = {"BM": 32, "BN": 32, "BK": 16} if a.itemsize > 2 else {}
    assert_equal(kernel(MULTIPLY, device)(a, b, T=total, **tile), product(a, b))


@pytest.mark.parametrize(
    ("sizes", "tile"),
    [
        ((136, 264, 136), (128, 256, 64)),
        ((256, 128, 128), (128, 128, 64)),
        ((40, 24, 48), (16, 8, 16)),
        ((50, 56, 56), (24, 40, 24)),
        ((70, 104, 96), (64, 96, 48)),
        ((1, 64, 256), (1, 32, 128)),
    ],
    ids=str,
)
def test_tile_shapes(device, sizes, tile):
    a, b = operands(*sizes)
    bm, bn, bk = tile
    assert_equal(kernel(MULTIPLY, device)(a, b, BM=bm, BN=bn, BK=bk, T=np.float16), product(a, b))


@pytest.mark.parametrize(("name", "n", "k"), [("F32", 1, 1), ("F32", 5, 70), ("F16", 24, 99)])
def test_aligned_rows_that_end_inside_a_vector(device, name, n, k):
    """The last vector of a single row reaches past the array's memory."""
    a, b = operands(1, 32, k, name)
    result = kernel(MULTIPLY, device)(a, b[:, :n], BM=16, BN=16, BK=16)
    assert_equal(result, product(a, b[:, :n]))


@pytest.mark.parametrize(
    ("name", "orders"), [("F16", "CF"), ("F16", "FC"), ("BF16", "FF"), ("I8", "CC")]
)
def test_operands_in_either_order(device, name, orders):
    a, b = map(np.asarray, operands(80, 80, 96, name), [None, None], orders)
    assert_equal(kernel(MULTIPLY, device)(a, b), product(a, b))


def test_operands_at_awkward_strides(device):
    a, b = operands(40, 80, 50)
    a, b = a[::-1], b[:, ::2]
    assert_equal(kernel(MULTIPLY, device)(a, b), product(a, b))


def test_operands_that_repeat_one_row(device):
    a, b = operands(1, 64, 64)
    a, b = np.broadcast_to(a, (72, 64)), np.broadcast_to(b[:1], (64, 64))
    assert_equal(kernel(MULTIPLY, device)(a, b), product(a, b))


def test_more_blocks_than_sms(device):
    a, b = operands(64 * 5, 64 * 2, 96)
    assert_equal(kernel(MULTIPLY, device)(a, b), product(a, b))


def test_a_transpose_in_the_kernel_with_a_bias_and_a_function(device):
    source = """
    KERNEL Layer(X(M, K), W(N, K), Bias(N), OUT Y(M, N))
      TILE X(64, 64), W(128, 64), Bias(128), Y(64, 128)
      acc = 0
      FOR s = 0 TO TILES(X, 1) - 1
        acc = Accumulate(X, W, s, acc)
      NEXT
      Y(BID(0), BID(1)) = MAX(acc + Bias(BID(1)), 0)
    END KERNEL

    FUNCTION Accumulate(X, W, s, acc)
      RETURN MMA(X(BID(0), s), TRANSPOSE(W(BID(1), s)), acc)
    END FUNCTION
    """
    x, w = operands(70, 136, 136)
    bias = integers(136, dtype="F16")
    result = kernel(source, device)(x, np.ascontiguousarray(w.T), bias)
    assert_equal(result, np.maximum(product(x, w) + bias, 0))


def test_two_products_that_share_an_operand_in_a_batch(device):
    source = """
    KERNEL Gated(A(P, M, K), U(P, K, N), V(K, N), OUT C(P, M, N) AS F32)
      TILE A(64, 32), U(32, 64), V(32, 64), C(64, 64)
      up = 0 : gate = 1
      FOR s = 0 TO TILES(A, 2) - 1
        left = A(BID(0), BID(1), s)
        up = MMA(left, U(BID(0), s, BID(2)), up)
        gate += left @ V(s, BID(2))
      NEXT
      C(BID(0), BID(1), BID(2)) = up * gate
    END KERNEL
    """
    a, u, v = (integers(*shape, dtype="BF16") for shape in [(2, 40, 72), (2, 72, 64), (72, 64)])
    assert_equal(kernel(source, device)(a, u, v), product(a, u) * (1 + product(a, v)), rtol=1e-6)


def test_operands_that_are_computed_gathered_or_padded(device):
    source = """
    KERNEL Computed(A(M, K), B(K, N), Rows(M), OUT C(M, N) AS F32, OUT D(M, N) AS F32)
      TILE A(64, 32), B(32, 32) PAD 1, Rows(64), C(64, 32), D(64, 32)
      PAD A = 2
      first = 0 : second = 0
      FOR s = 0 TO TILES(A, 1) - 1
        first = MMA(F16(A(0, s) * 2), F16(ABS(B(s, 0))), first)
        second = MMA(A[Rows(0), s * 32 TO s * 32 + 31], B(s, 0), second)
      NEXT
      C(0, 0) = first : D(0, 0) = second
    END KERNEL
    """
    (a, b), rows = operands(50, 24, 56), integers(50, low=0, high=49)
    first, second = kernel(source, device)(a, b, rows)
    assert_equal(first, product(2 * a, abs(b)) + 8 * 4)
    assert_equal(second, product(a[rows], b) + 8 * 2)


def test_a_computed_left_operand_lasts_until_its_multiply_ends(device):
    source = """
    KERNEL Doubled(A(M, K), B(K, N), OUT C(M, N) AS F32)
      TILE A(64, 64), B(64, 64), C(64, 64)
      acc = 0
      FOR s = 0 TO TILES(A, 1) - 1
        acc = MMA(F16(A(0, s) * 2), B(s, 0), acc)
      NEXT
      C(0, 0) = acc
    END KERNEL
    """
    a, b = operands(64, 64, 256)
    assert_equal(kernel(source, device)(a, b), product(2 * a, b))


@pytest.mark.parametrize("stages", [1, 2])
def test_a_tile_that_is_multiplied_before_and_after_a_wait(device, stages):
    source = f"""
    KERNEL Chained(A(128, 16), B(K, 16), W(16, 16), OUT C(128, 16) AS F32)
      HINT STAGES = {stages}
      TILE A(128, 16), B(16, 16), C(128, 16)
      left = A(0, 0) : weights = W[_, _] : p = 0 : q = 0
      FOR s = 0 TO TILES(B, 0) - 1
        x = F16(left @ B(s, 0))
        p = MMA(x, B(s, 0), p)
        q = MMA(x, weights, q)
      NEXT
      C(0, 0) = p + q
    END KERNEL
    """
    a, b, w = (integers(rows, 16, dtype="F16") for rows in (128, 64, 16))
    expected = sum(product(product(a, tile), tile + w) for tile in np.split(b, 4))
    assert_equal(kernel(source, device)(a, b, w), expected)


def test_products_of_whole_tiles(device):
    a, b = operands(64, 16, 32)
    odd, tall = operands(5, 3, 7)
    left, right = integers(3, 16, 16, dtype="F16"), integers(3, 16, 8, dtype="F16")
    table = {
        "MMA(a, b, 5)": product(a, b) + 5,
        "TRANSPOSE(a) @ a": product(a.T, a),
        "TRANSPOSE(a @ b)": product(a, b).T,
        "SUM(a @ b ALONG 0)": product(a, b).sum(0, keepdims=True),
        "F16(a @ b) @ TRANSPOSE(b)": product(product(a, b), b.T),
        "F16(odd + 1) @ F16(tall + 1)": product(odd + 1, tall + 1),
        "left @ right": product(left, right),
        "left @ right[0]": product(left, right[0]),
    }
    inputs = {"a": a, "b": b, "odd": odd, "tall": tall, "left": left, "right": right}
    check_table(device, inputs, {text: np.float32(value) for text, value in table.items()})


def test_tf32_keeps_ten_bits(device):
    a, identity = floats(64, 16), np.eye(16, dtype=np.float32)
    a[0, :2] = 1 + 2**-10, 1 + 2**-12
    scale = 2.0 ** (np.frexp(a)[1] - 11)
    expected = np.float32(np.round(a / scale) * scale)
    check_table(device, {"a": a, "eye": identity}, {"TF32(a) @ TF32(eye)": expected})


def test_a_loop_that_writes_what_it_will_multiply(device):
    source = """
    KERNEL Powers(B(64, 64), OUT A(M, 64))
      GRID 1
      TILE A(64, 64)
      FOR s = 1 TO TILES(A, 0) - 1
        A(s, 0) = A(s - 1, 0) @ B[_, _]
      NEXT
    END KERNEL
    """
    shift, a = np.roll(np.eye(64, dtype=np.float16), 1, 1), integers(256, 64, dtype="F16")
    expected = np.concatenate([np.roll(a[:64], s, 1) for s in range(4)])
    kernel(source, device)(shift, a)
    assert_equal(a, expected)


ATTEND = r"""
KERNEL Attend(Q(H, S, D), K(H, T, D), V(H, T, D), OUT O(H, S, D), CONST Causal = FALSE, CONST BM = 64)
  TILE Q(BM, D), K(BM, D), V(BM, D), O(BM, D)
  head = BID(0) : i = BID(1)
  query = Q(head, i, 0)
  rows = COLUMN(i * BM + ARANGE(BM))
  last = TILES(K, 1) - 1
  IF Causal THEN last = MIN(last, i)
  best = -INF : total = 0 : acc = 0
  FOR j = 0 TO last
    cols = j * BM + ARANGE(BM)
    score = (query @ TRANSPOSE(K(head, j, 0))) * RSQRT(D)
    score = WHERE(cols < T, score, -INF)
    IF Causal THEN score = WHERE(cols <= rows, score, -INF)
    newBest = MAX(best, MAX(score ALONG 1))
    weight = EXP(score - newBest)
    fade = EXP(best - newBest)
    total = total * fade + SUM(weight ALONG 1)
    acc = MMA(CAST(weight, TYPEOF(V)), V(head, j, 0), acc * fade)
    best = newBest
  NEXT
  O(head, i, 0) = acc / total
END KERNEL
"""  # noqa: E501


@pytest.mark.parametrize(
    ("heads", "length", "depth", "causal", "tile"),
    [(1, 136, 64, True, 128), (2, 70, 32, False, 64), (1, 150, 24, True, 64)],
)
def test_attention(device, heads, length, depth, causal, tile):
    q, k, v = (floats(heads, length, depth, dtype="F16", seed=seed) for seed in range(3))
    weights = np.exp(product(q, k.transpose(0, 2, 1)) / np.sqrt(depth))
    weights = np.tril(weights) if causal else weights
    expected = product(weights / weights.sum(-1, keepdims=True), v)
    result = kernel(ATTEND, device)(q, k, v, Causal=causal, BM=tile)
    assert_equal(result, expected, rtol=3e-3, atol=3e-3)


def test_tiles_that_are_loaded_in_another_order_than_they_are_multiplied(device):
    source = """
    KERNEL Backward(A(128, 16), B(K, 48), OUT C(128, 16) AS F32)
      HINT STAGES = 2
      TILE A(128, 16), B(16, 16), C(128, 16)
      left = A(0, 0) : p = 0 : q = 0 : r = 0
      FOR s = 0 TO TILES(B, 0) - 1
        third = B(s, 2)
        p = MMA(left, B(s, 0), p)
        q = MMA(left, B(s, 1), -q)
        r = MMA(left, third, r)
      NEXT
      C(0, 0) = p + q + r
    END KERNEL
    """
    a, b = integers(128, 16, dtype="F16"), integers(64, 48, dtype="F16")
    tiles = b.astype(np.float64).reshape(4, 16, 3, 16)
    tiles[::2, :, 1] *= -1
    assert_equal(kernel(source, device)(a, b), product(a, tiles.sum((0, 2))))


@pytest.mark.devices("cpu")
@pytest.mark.parametrize("step", ["acc = MMA(A(0, s), B(s, 0), acc)", "acc += A(0, s) @ B(s, 0)"])
def test_a_long_sum_of_bytes_does_not_wrap(step, device):
    multiply = kernel(
        f"""
        KERNEL Multiply(A(M, K), B(K, N), OUT C(M, N) AS I64, OUT IsWide(1) AS BOOL)
          TILE A(16, 64), B(64, 16), C(16, 16)
          acc = 0
          FOR s = 0 TO TILES(A, 1) - 1 : {step} : NEXT
          C(BID(0), 0) = acc
          IsWide[0] = TYPEOF(acc) = I64
        END KERNEL
        """,
        device,
    )
    for m, k in [(1, 33025), (1, 33027), (1, 65), (40001, 65)]:
        c, is_wide = multiply(np.full((m, k), 255, np.uint8), np.full((k, 1), 255, np.uint8))
        assert (c[0, 0], is_wide[0]) == (255 * 255 * k, k > 33025)
