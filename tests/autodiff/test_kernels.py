"""Derived kernels against central differences, one kind of op at a time."""

import numpy as np
import pytest

from tests.autodiff.helpers import check, normal


def by_tile(body):
    """Y from tiles a and b of two ragged matrices."""
    return f"""
    KERNEL F(First(I0, I1), Second LIKE First, OUT Y LIKE First)
      TILE First(4, 8), Second(4, 8), Y(4, 8)
      a = First(BID(0), BID(1)) : b = Second(BID(0), BID(1))
      {body}
      Y(BID(0), BID(1)) = r
    END KERNEL
    FUNCTION Chain(g1, x1, g2, x2) : RETURN g1 * g2, x1 * g2 + x2 : END FUNCTION
    FUNCTION Larger(x, y)
      IF ABS(x) > ABS(y) THEN RETURN x
      RETURN y
    END FUNCTION
    """


TILES = {
    "arithmetic": "r = a * b - a / (b * b + 1) + (-a) ^ 3 + a MOD (ABS(b) + 1) + FLOOR(a) * b",
    "powers": "p = a * a + 0.5 : r = p ^ b + SQR(p) + RSQRT(p) + 2 ^ a + HYPOT(a, b)",
    "exponentials": "r = EXP(a) + EXP2(b) + EXPM1(a * b) + SINH(a) * COSH(b) + TANH(a)",
    "logarithms": "p = a * a + 0.5 : r = LOG(p) * b + LOG2(p) + LOG10(p) + LOG1P(p) +"
    " ERF(a) + 2 * ERFC(b)",
    "angles": "r = SIN(a) * COS(b) + TAN(a / 4) + ATN(a) + ATAN2(a, b) + ASIN(a / 9) + ACOS(b / 9)",
    "choices": "r = WHERE(a > b, a * 2, b * a) + MIN(a, b) + MAX(a, 0) + CLAMP(b, -1,"
    " a) + ABS(a) * SGN(b)",
    "sums": "r = a * SUM(b ALONG 0) + MEAN(a ALONG 1) * b + SUM(a * b)",
    "extremes": "r = MAX(a ALONG 1) * b + MIN(b ALONG 0) * MAX(a)",
    "products": "r = PROD(a ALONG 1) * b + CUMPROD(a ALONG 0) + CUMPROD(WHERE(a > 0, b, 0))",
    "running sums": "r = CUMSUM(a * b) * CUMSUM(a ALONG 0)",
    "own scan": "g, h = SCAN(Chain, a, b ALONG 1) : r = g + h",
    "own reduction": "r = REDUCE(Larger, a ALONG 1) * b",
    "softmax": "e = EXP(a - MAX(a ALONG 1)) : r = b * e / SUM(e ALONG 1)",
    "a shift that stays": "m = MAX(a ALONG 1) : e = EXP(a - m) : r = e / (SUM(e ALONG 1) + b *"
    " b) + (b - m)",
    "shapes": "r = RESHAPE(TRANSPOSE(a), 4, 8) * RESHAPE(PERMUTE(RESHAPE(b, 2, 2,"
    " 8), 2, 0, 1), 4, 8)",
    "slices": "r = CAT(-a[_, 4 TO 7], b[_, 6 TO 0 STEP -2] ALONG 1) * a[1, _] + b[2, 3]",
    "assignments": "r = a : r[_, 1 TO 7 STEP 3] = b[_, 0 TO 2] * a[_, 5 TO 7] : r[BID(0)"
    " MOD 4, _] = b[0, _]",
    "indices": "i = ARANGE(8) : r = a[_, i XOR 3] * b[_, (i + 3) MOD 8] + a[_, i * i"
    " MOD 8] + b[_, i \\ 2]",
    "sorted": "v = RESHAPE(a, -1) : r = RESHAPE(v[ARGSORT(v)], 4, 8) * b",
    "mma": "r = MMA(a @ TRANSPOSE(b), a, b) + RESHAPE(RESHAPE(a, 2, 4, 4) @"
    " RESHAPE(b, 2, 4, 4), 4, 8)",
    "branches": "r = a\nIF SUM(a) > 0 THEN\nr = r * b\nIF MAX(b) > 1.5 THEN r = SIN(r)"
    " ELSE b = a\nEND IF\nr += b",
    "recurrence": "r = a : FOR i = 0 TO BID(0) + 1 : r = SIN(r) * b + i : NEXT",
    "two carried": "r = a : s = b : FOR i = 5 TO 0 STEP -2 : r, s = s * COS(r), r + a : NEXT",
    "nested loops": "r = a\nFOR i = 0 TO 2\nFOR j = 0 TO i : r = TANH(r * b) + a :"
    " NEXT\nIF i = 1 THEN r *= r\nNEXT",
    "rows in turn": "r = a : h = 0 : FOR i = 0 TO 3 : h = h * b[i, _] + a[i, _] : r[i, _]"
    " = h : NEXT",
    "no trips": "r = a : FOR i = 1 TO BID(1) : r *= b : NEXT",
    "early exit": "r = a * b\nIF BID(0) = 1 THEN EXIT KERNEL",
    "loops that end early": "r = a\nFOR i = 0 TO 999999999\nFOR j = 0 TO 3\nr = SIN(r) * 1.5 + b\n"
    "IF SUM(r) > 0 THEN EXIT FOR\nNEXT\nIF i >= BID(0) + BID(1) THEN EXIT FOR\nr *= a\nNEXT",
    "a float counter": "r = a : FOR h = b[0, 0] TO b[0, 0] + 1.3 STEP 0.5 : r = SIN(r) * h : NEXT",
    "an idle WHILE": "k = 1 : WHILE k < BID(0) + 2 : k *= 2 : WEND : r = a * b * k",
}


@pytest.mark.parametrize("name", TILES)
def test_ops_on_tiles(name):
    check(by_tile(TILES[name]), "reference", normal(7, 11), normal(7, 11, seed=1))


@pytest.mark.slow
@pytest.mark.devices("cpu", "gpu")
@pytest.mark.parametrize("name", [*TILES][::4])
def test_ops_on_tiles_compiled(device, name):
    check(by_tile(TILES[name]), device, normal(7, 11), normal(7, 11, seed=1))


X, V, W = normal(7, 10), normal(10), normal(7, seed=2)
IDS = np.array([3, 1, 3, 0, 6, 3, 5, 5, 2])
MEMORY = {
    "shared rows and columns": (
        """KERNEL F(X(M, N), V(N), W(M), OUT Y(M, N))
          TILE X(2, 4), V(4), W(2), Y(2, 4)
          Y(BID(0), BID(1)) = X(BID(0), BID(1)) * V(BID(1)) * COLUMN(W(BID(0))) + V[0]""",
        (X, V, W),
    ),
    "two passes": (
        """KERNEL F(X(M, N), V(N), OUT Y(M, N))
          TILE X(4), V(4), Y(4) : GRID M
          s = 0
          FOR j = 0 TO TILES(X, 1) - 1 : s += X(BID, j) ^ 2 : NEXT
          FOR j = 0 TO TILES(X, 1) - 1 : Y(BID, j) = X(BID, j) * V(j) / SUM(s) : NEXT""",
        (X, V),
    ),
    "stencil": (
        """KERNEL F(X(M, N), OUT Y(M, N))
          TILE X(4, 4) PAD 1, Y(4, 4)
          r = BID(0) * 4 : c = BID(1) * 4
          Y(BID(0), BID(1)) = X[r - 1 TO r + 2, c TO c + 3] * X[r TO r + 3, c + 1 TO c + 4]""",
        (X,),
    ),
    "views": (
        """KERNEL F(X(M, N), OUT Y(M, N))
          VIEW Even = X[_, 0 TO N - 1 STEP 2], Back = X[_, N - 1 TO 0 STEP -2]
          VIEW Low = Y[_, 0 TO N \\ 2 - 1], High = TRANSPOSE(Y[_, N \\ 2 TO N - 1])
          TILE Even(4, 8), Back(4, 8), Low(4, 8), High(8, 4) : GRID TILES(Even, 0)
          Low(BID, 0) = Even(BID, 0) * Back(BID, 0)
          High(0, BID) = TRANSPOSE(SIN(Back(BID, 0)))""",
        (X,),
    ),
    "gather": (
        """KERNEL F(X(M, N), Ids(K), OUT Y(K, N))
          TILE Ids(4), Y(4, N)
          Y(BID, 0) = X[Ids(BID), _] ^ 2""",
        (X, IDS),
    ),
    "scatter": (
        """KERNEL F(V(N), Ids(K), OUT Y(7))
          TILE Ids(16), V(16) : GRID 1
          Y[Ids(0)] = V(0) ^ 2""",
        (V[:9], np.array([3, 1, 4, 0, 6, 2, 5, 5, 5])),
    ),
    "atomic sum": (
        """KERNEL F(V(N), Ids(N), OUT Y(7), OUT T(1))
          TILE Ids(4), V(4) : GRID TILES(V)
          ATOMIC_ADD(Y[Ids(BID)], V(BID) ^ 2) : ATOMIC_ADD(T[0], SUM(SIN(V(BID))))""",
        (V[:9], IDS),
    ),
    "overwritten": (
        """KERNEL F(X(M, N), OUT Y(M, N))
          TILE X(N), Y(N)
          Y(BID, 0) = X(BID, 0) ^ 2
          Y[BID, 2] = 1
          IF X[BID, 0] > 0 THEN
            FOR j = 4 TO N - 1 STEP 2 : Y[BID, j] = X[BID, j - 1] * 3 : NEXT
          END IF""",
        (X,),
    ),
    "stored in every trip and block": (
        """KERNEL F(V(N), OUT Y(N))
          TILE V(4), Y(4) : GRID TILES(V), 3
          FOR i = 1 TO 3 : Y(BID(0)) = V(BID(0)) ^ 2 * i : NEXT""",
        (V,),
    ),
    "partly read": (
        """KERNEL F(X(M, N), V(N), OUT Y(3, 4))
          TILE X(4), Y(4)
          Y(BID, 0) = X(BID, 0) * V[2 TO 5]""",
        (X, V),
    ),
    "flat and strided": (
        """KERNEL F(A(), B LIKE A, C LIKE A, OUT Y LIKE A)
          TILE A(16), B(16), C(16), Y(16)
          Y(BID) = A(BID) * B(BID) * C(BID)""",
        (normal(7, 20)[::-1, ::2], normal(10, 7).T, np.broadcast_to(V, (7, 10))),
    ),
    "grid stride": (
        """KERNEL F(V(N), OUT Y(N))
          TILE V(2), Y(2) : GRID CDIV(N, 5)
          FOR i = BID TO TILES(V, 0) - 1 STEP BLOCKS : Y(i) = EXP(V(i)) : NEXT""",
        (V,),
    ),
    "gated scan": (
        """KERNEL F(G(T, N), X(T, N), OUT H(T, N))
          TILE G(4), X(4), H(4) : GRID TILES(X, 1)
          state = 0
          FOR i = 0 TO T - 1 : state = state * G(i, BID) + X(i, BID) : H(i, BID) = state : NEXT""",
        (normal(7, 10, seed=3), X),
    ),
    "lengths from memory": (
        """KERNEL F(X(M, N), Lengths(M), OUT Y(M))
          GRID M
          state = X[BID, 0]
          FOR i = 1 TO Lengths[BID] : state = SIN(state) + X[BID, i] * state : NEXT
          Y[BID] = state""",
        (X, IDS[:7]),
    ),
    "written until it is small": (
        """KERNEL F(X(M, N), OUT Y(M, N), OUT T(2))
          GRID M
          state = 1
          FOR j = 0 TO N - 1
            state *= X[BID, j] : Y[BID, j] = state
            IF ABS(state) < 0.1 THEN EXIT KERNEL
            Y[BID, 0] = state ^ 2 : ATOMIC_ADD(T[ARANGE(2)], state)
          NEXT""",
        (X,),
    ),
    "a computed PAD": (
        """KERNEL F(V(N), W(M), OUT Y(1))
          TILE V(16) PAD W[1] : GRID 1
          Y[0] = SUM(V(0) ^ 2)""",
        (V, W),
    ),
    "a layout that repeats": (
        """KERNEL F(V(N), OUT Y(4, 3))
          VIEW Windows = COMPOSE(V, LAYOUT((4, 3), (2, 1))) : GRID 1
          Y[_, _] = Windows ^ 2""",
        (V,),
    ),
    "empty": (
        """KERNEL F(X(M, N), V(N), OUT Y(M, N))
          TILE X(4, N), Y(4, N)
          Y(BID, 0) = X(BID, 0) * V""",
        (X[:0], V),
    ),
}


@pytest.mark.parametrize("name", MEMORY)
def test_memory(name):
    source, args = MEMORY[name]
    check(source + "\nEND KERNEL", "reference", *args)


@pytest.mark.slow
@pytest.mark.devices("cpu", "sm_90a", "gpu")
@pytest.mark.parametrize("name", [name for name in MEMORY if name != "scatter"][::3])
def test_memory_compiled(device, name):
    source, args = MEMORY[name]
    check(source + "\nEND KERNEL", device, *args)
