"""BACKWARD of FUNCTIONs, rules of one's own, and what is refused."""

import numpy as np
import pytest

import tilebasic as tb
from tests.autodiff.helpers import check, launches_of, normal

KERNELS = """
KERNEL Times(A(), B LIKE A, OUT C LIKE A)
  TILE A(8), B(8), C(8)
  C(BID) = A(BID) * B(BID)
END KERNEL
KERNEL Wave(X(M, N), OUT Y(M, N))
  TILE X(2, 4), Y(2, 4)
  Y(BID(0), BID(1)) = SIN(X(BID(0), BID(1)))
END KERNEL
"""
A, B = normal(6, 4), normal(6, 4, seed=1)

BODIES = {
    "a chain": "RETURN Wave(Times(Wave(A), B))",
    "several uses": "H = Wave(A) : RETURN Times(Times(H, H), Times(H, A)), H",
    "views": "RETURN TRANSPOSE(Wave(RESHAPE(TRANSPOSE(Times(A, B)), 3, 8)))",
    "slices": "RETURN Times(A[0 TO 3, _], A[5 TO 2 STEP -1, _]), Wave(B[_, 1 TO 2])",
    "halves of a result": "DIM Y LIKE A : Wave(A[_, 0 TO 1], Y[_, 2 TO 3])\n"
    "Wave(B[_, 0 TO 1], Y[_, 0 TO 1]) : RETURN Y",
    "a part overwritten": "Y = Wave(A) : Z = Wave(Y) : Wave(B[0 TO 1], Y[2 TO 3]) : RETURN Y, Z",
    "in place": "Y = Times(A, B) : FOR i = 1 TO 3 : Wave(Y, Y) : NEXT : RETURN Y",
    "copies": "Y = A : Y[1 TO 2] = B[4 TO 5] : DIM Z(4, 6) AS F64 : Z[_] = TRANSPOSE(Y)\n"
    "RETURN Wave(Z)",
    "an argument itself": "RETURN A, B[1 TO 4]",
    "constants of the host": "W = F64(RESHAPE(ARANGE(24), 6, 4)) : W[0, 0] = 5\n"
    "Y = Times(A, Wave(W)) : W[1, 1] = 9 : RETURN Times(Y, W)",
    "a test on the host": 'Y = Wave(A) : ASSERT MAX(Y) <= 1, "too large"\n'
    "IF SUM(Y) > -100 THEN Y = Times(Y, B)\nRETURN Y",
    "the library": "RETURN Softmax(MatMul(Silu(A), TRANSPOSE(B)))",
}


@pytest.mark.parametrize("name", BODIES)
def test_a_function_is_differentiated_through_its_launches(name):
    check(f"{KERNELS}FUNCTION F(A, B)\n{BODIES[name]}\nEND FUNCTION", "reference", A, B)


def test_arguments_may_be_strided_expanded_or_named():
    source = f"{KERNELS}FUNCTION F(A, B)\n{BODIES['slices']}\nEND FUNCTION"
    check(source, "reference", normal(12, 9)[::-2, 1:5], B=np.broadcast_to(normal(4), (6, 4)))


def output_of(text, tmp_path, capsys):
    (tmp_path / "main.tbas").write_text(KERNELS + text)
    tb.run(tmp_path / "main.tbas", "reference")
    return capsys.readouterr().out.split()


def test_backward_in_the_language(tmp_path, capsys):
    text = """
    FUNCTION Loud(X, Ids, by = 1)
      PRINT "again"
      RETURN Times(Embed(X, Ids), FULL(F32(by), 3)), Ids
    END FUNCTION
    X = F32([1, 2, 3]) : W = F16([4, 5, 6]) : DIM Y(3)
    dX, dW = BACKWARD(Times, [1, 10, 100], X, W, Y)
    PRINT dX, dW, TYPEOF(dW), Y
    FOR i = 1 TO 3 : PRINT BACKWARD(Loud, i, X, [0, 2, 2], by := 5) : NEXT
    """
    expected = "4 50 600 1 20 300 F16 0 0 0 5 0 10 10 0 20 15 0 30"
    assert " ".join(output_of(text, tmp_path, capsys)) == expected


def test_only_the_forward_launches_that_a_gradient_needs_are_made(monkeypatch):
    source = (
        f"{KERNELS}FUNCTION F(A, B)\nRETURN Wave(Transposed(Wave(A))), Times(A, B)\nEND FUNCTION"
    )
    backward = tb.compile(source, "reference").F.backward
    seen = launches_of(lambda: backward((A.T, None), A, B), monkeypatch)
    names = ["Wave", "SwapAxes", "Wave_backward", "SwapAxes_backward", "Wave_backward"]
    assert [name for name, _ in seen] == names
    more = normal(10, 4)
    assert launches_of(lambda: backward((more.T, None), more, more * 2), monkeypatch) == []


RULES = """
KERNEL Rounded(X(), OUT Y LIKE X, by = 3) BACKWARD Straight
  TILE X(8), Y(8)
  Y(BID) = ROUND(X(BID))
END KERNEL
KERNEL Straight(dY(), X LIKE dY, by, OUT dX LIKE dY)
  TILE dY(8), dX(8)
  dX(BID) = dY(BID) * by
END KERNEL
FUNCTION Outer(X) : RETURN Wave(Rounded(Wave(X), 2)) : END FUNCTION

FUNCTION Cube(X, Unused = NONE) BACKWARD CubeGradient FORWARD CubeKeeping
  RETURN X * X * X
END FUNCTION
FUNCTION CubeKeeping(X, Unused)
  Square = Times(X, X)
  RETURN Times(Square, X), Square, 3
END FUNCTION
FUNCTION CubeGradient(dY, X, Unused, Y, Square, power)
  RETURN Times(dY, Square) * power
END FUNCTION
"""


def test_a_rule_replaces_the_derived_gradient():
    it = tb.compile(KERNELS + RULES, "reference")
    np.testing.assert_allclose(it.Rounded.backward(B, A), 3 * B)
    expected = B * np.cos(np.round(np.sin(A))) * 2 * np.cos(A)
    np.testing.assert_allclose(it.Outer.backward(B, A), expected)
    np.testing.assert_allclose(it.Cube.backward(B, A), 3 * A * A * B)


def test_a_rule_holds_where_its_function_is_inlined_in_a_kernel():
    source = """
    FUNCTION Snap(x, by = 2) BACKWARD Straight : RETURN ROUND(x) : END FUNCTION
    FUNCTION Straight(dy, x, by) : RETURN dy * by : END FUNCTION
    FUNCTION Root(x) BACKWARD RootGradient FORWARD Root
      r = x
      WHILE ANY(ABS(r * r - x) > 1E-12) : r = (r + x / r) / 2 : WEND
      RETURN r
    END FUNCTION
    FUNCTION RootGradient(dy, x, r) : RETURN dy / (2 * r) : END FUNCTION
    KERNEL F(X(M, N), Gain(N), OUT Y(M, N))
      TILE X(4, N), Y(4, N)
      Y(BID, 0) = Snap(X(BID, 0) * Gain, by := 3) + Root(X(BID, 0) * Gain) + Snap(Gain)
    END KERNEL
    """
    x, gain = np.abs(A) + 1, np.abs(normal(4)) + 1
    dx, dgain = tb.compile(source, "reference").F.backward(B, x, gain)
    slope = B * (3 + 0.5 / np.sqrt(x * gain))
    np.testing.assert_allclose(dx, slope * gain)
    np.testing.assert_allclose(dgain, (slope * x + 2 * B).sum(0))


def test_a_rule_in_a_kernel_takes_a_number_for_a_tile_and_a_value_returned_twice():
    source = """
    FUNCTION Twins(x, y) BACKWARD TwinsGradient : p = x * y : RETURN p, p : END FUNCTION
    FUNCTION TwinsGradient(d, x, y) : RETURN (d[0] + d[1]) * y, (d[0] + d[1]) * x : END FUNCTION
    KERNEL F(X(N), OUT Y(N))
      TILE X(4), Y(4)
      p, q = Twins(3, X(BID)) : r, s = Twins(X(BID), X(BID))
      Y(BID) = p * 2 + q + r
    END KERNEL
    """
    x = normal(7)
    np.testing.assert_allclose(tb.compile(source, "reference").F.backward(1, x), 9 + 2 * x)


def kernel(body, kind="KERNEL"):
    return f"{kind} F(X(N), OUT Y(N))\n  TILE X(4), Y(4)\n{body}\nEND KERNEL"


def function(body, rule=""):
    return f"FUNCTION F(X) {rule}\n  Y = Map(X, SIN)\n{body}\nEND FUNCTION"


REFUSED = [
    (kernel("v = X(BID) : WHILE MAX(v) < 9 : v += 1 : WEND : Y(BID) = v"), "a WHILE", 3),
    (kernel("ATOMIC_MAX(Y(BID), X(BID))"), "ATOMIC_MAX", 3),
    (kernel("Y(BID) += X(BID)"), "reads its OUT array Y", 3),
    (kernel("Y(BID) = X(BID)\nIF Y[0] > 0 THEN Y(BID) = 2 * X(BID)"), "reads its OUT array Y", 4),
    (kernel("Y(BID) = BITCAST(BITCAST(X(BID), I64) XOR 1, F64)"), "the bits of another", 3),
    (
        "THREAD KERNEL F(X(N), OUT Y(N))\nTHREADS 4 : GRID 1\nY[TID] = X[TID]\nEND KERNEL",
        "THREAD",
        1,
    ),
    (function("RETURN Map(Y * 2, SIN)"), "arithmetic on the host", 3),
    (function("Y[0] = 1 : RETURN Y"), "arithmetic on the host", 3),
    (function("RETURN Map(COMPOSE(Y, LAYOUT(4, 0)), SIN)"), "view that repeats elements", 1),
    (function("RETURN Dropout(Y, 0.5, INT(RND * 100))"), "uses RND", 3),
    (function("RETURN BACKWARD(Map, Y, X, SIN)"), "no second derivatives", 3),
]


@pytest.mark.parametrize(("source", "reason", "line"), REFUSED)
def test_what_cannot_be_differentiated_says_where_and_how_to_give_a_rule(source, reason, line):
    f, x = tb.compile(source, "reference").F, normal(4)
    assert f(x).shape == (4,)
    with pytest.raises(tb.TileBasicError, match=reason) as caught:
        f.backward(x, x)
    assert caught.value.span.line == line
    assert "give F a rule of its own, with BACKWARD" in caught.value.hint


def ruled(parameters, value, rule="BACKWARD G"):
    return (
        function("RETURN Y", rule) + f"\nFUNCTION G({parameters}) : RETURN {value} : END FUNCTION"
    )


@pytest.mark.parametrize(
    ("source", "seed", "message"),
    [
        (function("RETURN Y"), normal(5), "F gives 4, so its gradient cannot be an array of 5"),
        (function("RETURN Y, Y"), normal(4), "F gives 2 float arrays, so it needs as many"),
        (function("RETURN SIZE(Y)"), 1, "F gives no float array"),
        (function("RETURN Y", "BACKWARD Missing"), 1, "Missing is not a FUNCTION or a KERNEL"),
        (ruled("dY", "dY"), 1, "G needs 2 parameters, not 1"),
        (ruled("dY, X", "dY, dY"), 1, "G returns 2 values, but F is given 1 float array"),
        (ruled("dY, X", "dY[0 TO 1]"), 1, "G returns an array of 2 F64 as the gradient of"),
        (ruled("dY, X", "NONE"), 1, "G returns NONE as the gradient of"),
        (ruled("X", "X", "BACKWARD G FORWARD G"), 1, "G must return F's result, and then"),
    ],
)
def test_mistakes(source, seed, message):
    with pytest.raises(tb.TileBasicError, match=message):
        tb.compile(source, "reference").F.backward(seed, normal(4))


def test_backward_and_forward_are_still_names(tmp_path, capsys):
    text = """
    FUNCTION Forward(backward, OUT2 = 1) : RETURN backward + 1 : END FUNCTION
    backward = ARANGE(3) : PRINT backward(1), Forward(2)
    """
    assert output_of(text, tmp_path, capsys) == ["1", "3"]


def test_the_tools_see_the_derived_kernel(tmp_path, capsys):
    wave = tb.compile(KERNELS, "reference").Wave.backward
    (launch,) = wave.explain(B, A).launches
    assert launch.kernel == "Wave_backward" and "map cos" in str(launch.code("IR"))
    (traced,) = wave.trace(B, A).launches
    assert (traced.bytes_read, traced.bytes_written) == (2 * A.nbytes, A.nbytes)
    report = wave.debug(B, A)
    assert not report.findings
    np.testing.assert_allclose(report.value, B * np.cos(A))
    assert wave.time(B, A).seconds > 0
    assert "cos" in output_of("EXPLAIN IR BACKWARD(Wave, 1, ONES(4, 4))", tmp_path, capsys)
