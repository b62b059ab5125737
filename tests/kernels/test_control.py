"""Loops, branches, early exits, calls and the grid."""

import numpy as np

from tests.kernels.helpers import assert_equal, integers, kernel, one_emulator

pytestmark = one_emulator


def test_for_with_any_bounds_and_step(device):
    source = """
    KERNEL Count(Bounds(N, 3), OUT Result(N, 3) AS I64)
      GRID N
      trips = 0 : total = 0 : last = Bounds[BID, 1]
      FOR i = Bounds[BID, 0] TO last STEP Bounds[BID, 2]
        trips += 1 : total += i : last = 0
      NEXT
      Result[BID, 0] = trips : Result[BID, 1] = total : Result[BID, 2] = i
    END KERNEL
    """
    bounds = [(0, 9, 1), (0, 9, 4), (9, 0, -3), (5, 4, 1), (4, 5, -1), (-7, -7, 2)]
    bounds += [(2**40, 2**40 + 5, 2), (2**31 - 2, 2**31 + 1, 1)]
    expected = []
    for first, last, step in bounds:
        counts = range(first, last + (1 if step > 0 else -1), step)
        expected.append([len(counts), sum(counts), first + len(counts) * step])
    assert_equal(kernel(source, device)(np.int64(bounds)), expected)


def test_while_and_exits(device):
    source = r"""
    KERNEL Search(X(N), OUT Steps(N), OUT Factor(N) AS I64, OUT Reached(N))
      GRID N
      v = X[BID] : count = 0
      WHILE v <> 1
        IF v MOD 2 = 0 THEN v = v \ 2 ELSE v = 3 * v + 1
        count += 1
        IF count = 12 THEN EXIT WHILE
      WEND
      Steps[BID] = count
      FOR d = 2 TO X[BID]
        IF X[BID] MOD d = 0 THEN EXIT FOR
      NEXT
      Factor[BID] = d
      FOR a = 1 TO 3
        FOR b = 1 TO 3
          IF a * b = X[BID] THEN EXIT KERNEL
          Reached[BID] += 1
        NEXT
      NEXT
    END KERNEL
    """
    steps, factor, reached = kernel(source, device)(np.int32([1, 6, 7, 9, 16, 35]))
    assert_equal(steps, [0, 8, 12, 12, 4, 12])
    assert_equal(factor, [2, 2, 7, 3, 2, 5])
    assert_equal(reached, [0, 5, 9, 8, 9, 9])


def test_tiles_through_branches_and_loops(device):
    source = """
    KERNEL Paths(X(P, 12, 12), OUT Y(P, 12, 12), OUT Halved(P, 12, 12))
      TILE X(12, 12), Y(12, 12), Halved(12, 12)
      GRID P
      t = X(BID, 0, 0)
      IF BID = 0 THEN
        u = TRANSPOSE(t)
      ELSEIF SUM(t) > 0 THEN
        u = t - MAX(t ALONG 0)
      ELSE
        u = 3
      END IF
      FOR i = 1 TO BID
        t, u = u, TRANSPOSE(t) + i
      NEXT
      Y(BID, 0, 0) = t * 100 + u
      h = ABS(X(BID, 0, 0))
      WHILE ANY(h > 1)
        h = h / 2
      WEND
      Halved(BID, 0, 0) = h
    END KERNEL
    """
    x = integers(4, 12, 12, dtype="F32") + np.float32([0, 3, -3, 20]).reshape(4, 1, 1)
    y, halved = kernel(source, device)(x)
    for block, t in enumerate(x):
        assert_equal(halved[block], abs(t) / 2 ** np.ceil(np.log2(abs(t).max())), rtol=1e-5)
        u = t.T if block == 0 else t - t.max(0) if t.sum() > 0 else np.full_like(t, 3)
        for i in range(1, block + 1):
            t, u = u, t.T + i
        assert_equal(y[block], t * 100 + u)


def test_functions_subs_and_short_circuits(device):
    source = """
    KERNEL Calls(X(N), OUT Y(N + 1, 4), CONST F = Same)
      GRID N + 1
      IF BID < N AND X[BID] > 0 THEN Put(Y, 0, 1)
      IF BID = N THEN EXIT KERNEL
      low, high = Order(X[BID], limit := 2)
      Put(Y, 1, low) : Put(Y, 2, high) : Put(Y, 3, F(X[BID]))
    END KERNEL

    FUNCTION Order(x, limit = 0)
      IF x < limit THEN RETURN x, limit
      RETURN limit, x
    END FUNCTION

    FUNCTION Same(x)
      RETURN x
    END FUNCTION

    SUB Put(Target, place, value)
      IF value = 7 THEN EXIT SUB
      Target[BID, place] = value
    END SUB
    """
    expected = [[0, -3, 2, -3], [1, 2, 0, 0], [1, 1, 2, 1], [0, 0, 0, 0]]
    assert_equal(kernel(source, device)(np.int32([-3, 7, 1])), expected)


def test_every_block_of_a_grid_with_four_axes_runs_once(device):
    source = """
    KERNEL Who(a, b, OUT Y(a, b, 2, 3, 2) AS I64)
      GRID a, b, 2, 3
      Y[BID(0), BID(1), BID(2), BID(3), 0] += BID + 1
      Y[BID(0), BID(1), BID(2), BID(3), 1] = BLOCKS * 10 + BLOCKS(1)
    END KERNEL
    """
    who = kernel(source, device)
    y = who(3, 5)
    assert_equal(y[..., 0].ravel(), np.arange(90) + 1)
    assert_equal(y[..., 1].ravel(), np.full(90, 905))
    assert who(3, 0).shape == (3, 0, 2, 3, 2)


def test_random_is_uniform_and_the_same_everywhere(device):
    source = """
    KERNEL Noise(seed, OUT Y(512) AS F32)
      TILE Y(128)
      Y(BID) = RANDOM(seed, BID * 128 + ARANGE(128))
    END KERNEL
    """
    noise = kernel(source, device)
    first, second = noise(5), noise(6)
    assert_equal(first, kernel(source, "reference")(5))
    assert 0 <= first.min() < 0.02 and 0.98 < first.max() < 1
    assert abs(first.mean() - 0.5) < 0.05
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.15


def test_a_long_chain_of_integer_arithmetic(device):
    steps = "\n".join(f"t = t * 5 + {i} : s = (s * 3 + N) MOD {1000 + i}" for i in range(40))
    source = f"""
    KERNEL Stir(X(N), OUT Y(N), OUT S0(1) AS I64)
      GRID 1
      t = X[0 TO 7] : s = BID
      {steps}
      Y[0 TO 7] = t : S0[0] = s
    END KERNEL
    """
    t, s = np.arange(8, dtype=np.uint32), 0
    y, last = kernel(source, device)(t)
    for i in range(40):
        t, s = t * 5 + i, (s * 3 + 8) % (1000 + i)
    assert_equal(y, t)
    assert_equal(last, [s])
