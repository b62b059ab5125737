"""Optional arrays, lists of arrays, and what `help` shows."""

import inspect
import pydoc

import numpy as np
import pytest
import torch

import tilebasic as tb
from tests.command import output_of
from tests.runtime.separate import Separate

SOURCE = """
' Scales X, and adds a bias if there is one.
'   Total counts what was stored.
KERNEL Affine(X(N), Bias(N) = NONE, OUT Total(1) = NONE,
              OUT Y(N), by = -2, CONST Size = 2 * 2)
  TILE X(Size), Bias(Size) PAD 0, Y(Size)
  value = Shifted(X(BID) * by, Bias, BID)
  Y(BID) = value
  IF GIVEN(Total) THEN ATOMIC_ADD(Total[0], SUM(WHERE(INSIDE(Y(BID)), value, 0)))
END KERNEL

FUNCTION Shifted(x, Shift(L) = NONE, at = 0)
  IF GIVEN(Shift) THEN RETURN x + Shift(at)
  RETURN x
END FUNCTION

FUNCTION Layer(X, Bias = NONE, lambda = 1.5, name$ = "a", on = TRUE)
  RETURN Affine(X, Bias, by := lambda), Bias, name$
END FUNCTION

KERNEL Careless(X(N), Bias(N) = NONE, OUT Y(N))
  TILE Bias(4), Y(4)
  Y(BID) = Bias(BID)
END KERNEL

SUB Descend(Weights, Gradients, rate)
  FOR i = 0 TO SIZE(Weights) - 1
    IF GIVEN(Gradients[i]) THEN Update(Gradients, Weights, i, rate)
  NEXT
END SUB

SUB Update(Gradients, Weights, i, rate)
  Affine(Gradients[i], Weights[i], NONE, Weights[i], -rate)
END SUB

FUNCTION Doubled(Parts)
  Kept = Parts[0][0]
  Kept[0] = 9
  RETURN Affine(Parts[0][0], by := 2), Parts[1] + 1
END FUNCTION
"""
libraries = pytest.mark.parametrize("make", [np.float32, torch.FloatTensor])


@libraries
@pytest.mark.devices("reference", "cpu", "sm_80", "gpu")
def test_a_kernel_is_compiled_for_the_arrays_that_it_is_given(device, make):
    affine, x, bias = tb.compile(SOURCE, device).Affine, make([1, 2, 3, 4, 5]), make([1] * 5)
    for _ in range(2):
        total, y = make([0]), make([0] * 5)
        assert affine(x).tolist() == affine(x, None, None, None).tolist() == [-2, -4, -6, -8, -10]
        assert affine(x, bias, Y=None, by=1).tolist() == [2, 3, 4, 5, 6]
        assert affine(x, None, total, y, 3) is None
        assert (total.tolist(), y.tolist()) == ([45], [3, 6, 9, 12, 15])
    with pytest.raises(tb.TileBasicError, match="size N is 5 in X"):
        affine(x, bias[:2])


def test_a_function_passes_none_on_and_gives_it_back():
    layer, x = tb.compile(SOURCE, "cpu").Layer, np.float32([2, 4])
    for _ in range(2):
        y, bias, name = layer(x, None, LAMBDA=2, name="b")
        assert (y.tolist(), bias, name) == ([4, 8], None, "b")
        assert layer(x, x)[0].tolist() == [5, 10]


def test_optional_arrays_in_a_program_take_no_name():
    lines = "PRINT Affine(ONES(2)), Affine(ONES(2), ONES(2))\n"
    lines += "none = 3 : given = 4 : PRINT none + given; Affine(ONES(1))"
    assert output_of(SOURCE + lines).split() == ["-2", "-2", "-1", "-1", "7-2"]
    own = "CONST None = 5\nFUNCTION Given(x = None)\nRETURN x\nEND FUNCTION\nPRINT Given()"
    assert output_of(own) == "5\n"


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda k: k.Careless(np.ones(4)), "Bias is NONE, not an array"),
        (lambda k: k.Affine(None), "needs an array for X, not NONE"),
        (lambda k: k.Affine(np.ones(4), by=None), "needs a number for by, not NONE"),
        (lambda k: k.Descend([1, 2], [], 1), "Python list"),
        (lambda k: k.Descend([np.ones(2), {}], [], 1), "Python dict"),
        (lambda k: tb.compile("SUB S(X(N) = 0)\nEND SUB"), r"X\(…\) = NONE"),
        (lambda k: tb.compile("KERNEL K(X(N) = NONE, OUT Y LIKE X)\nEND KERNEL"), "is optional"),
    ],
)
def test_mistakes(call, cause):
    with pytest.raises(tb.TileBasicError, match=cause):
        call(tb.compile(SOURCE, "reference"))


@libraries
@pytest.mark.parametrize("where", ["cpu", Separate()], ids=["shared", "own"])
def test_the_arrays_of_a_list_pass_by_reference(where, make):
    kernels = tb.compile(SOURCE, where)
    weights, gradients = [make([1, 2]), make([3]), make([4])], (make([2, 2]), None, make([8]))
    for _ in range(2):
        kernels.Descend(weights, gradients, 0.5)
    assert [w.tolist() for w in weights] == [[-1, 0], [3], [-4]]
    twice, more = kernels.Doubled([[weights[0]], weights[1]])
    assert (twice.tolist(), more.tolist(), type(more)) == ([-2, 0], [4], type(weights[0]))
    assert weights[0].tolist() == [-1, 0]


def test_lists_and_tuples_reach_machine_code():
    descend, ones = tb.compile(SOURCE, "cpu").Descend, torch.ones(8)
    weights = [torch.zeros(4), torch.zeros(8)]
    descend(weights, (ones[:4], ones), rate=1)
    descend._caller._plan = None
    descend(weights[::-1], (ones, ones[:4]), rate=2)
    assert [(w.tolist(), w._version) for w in weights] == [([-3] * 4, 2), ([-3] * 8, 2)]


def test_help_and_signature():
    kernels = tb.compile(SOURCE)
    shown = "(X, Bias=None, Total=None, Y=None, by=-2, Size=2 * 2)"
    assert str(inspect.signature(kernels.Affine)) == shown
    assert str(inspect.signature(kernels.Layer)) == "(X, Bias=None, LAMBDA=1.5, name='a', on=True)"
    assert str(inspect.signature(tb.std.Dropout)) == "(X, Y=None, p, seed)"
    page = pydoc.plain(pydoc.render_doc(kernels.Affine))
    assert f"Affine{shown}" in page and "CONST Size = 2 * 2)" in page
    assert "Scales X, and adds a bias if there is one.\n      Total counts" in page
    assert "with no overflow" in tb.std.Softmax.__doc__
