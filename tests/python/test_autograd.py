"""torch's autograd sees a call with no wrapping."""

import gc
import weakref

import pytest
import torch
import torch.nn.functional as F

import tilebasic as tb
from tests.autodiff.helpers import launches_of
from tests.autodiff.test_calls import KERNELS, RULES
from tilebasic.folders import data_folder
from tilebasic.runtime.direct import DirectCaller

MORE = """
KERNEL Both(X(N), OUT Y(N), OUT Z(N), OUT Signs(N) AS I32, by = 2)
  TILE X(4), Y(4), Z(4), Signs(4)
  Y(BID) = X(BID) * by : Z(BID) = EXP(X(BID)) : Signs(BID) = X(BID) > 0
END KERNEL
KERNEL Evens(X(N), OUT Y(N))
  GRID CDIV(N, 2)
  Y[2 * BID] = X[2 * BID] ^ 2
END KERNEL
KERNEL Bump(X(N), OUT Y(N))
  TILE X(4), Y(4)
  Y(BID) += X(BID)
END KERNEL
SUB Twice(X) : Wave(X, X) : Wave(X, X) : END SUB
SUB Onto(X, Y) : Wave(X, Y) : Times(X, Y, Y) : END SUB
FUNCTION Doubly(X) : Y = Wave(X) : RETURN Y, Y : END FUNCTION
FUNCTION Total(X) : RETURN SumAll(X)[0] : END FUNCTION
FUNCTION Counted(X) : RETURN Wave(X), F32(SIZE(X)), I32(SIZE(X)) : END FUNCTION
FUNCTION Loss(X) BACKWARD LossGradient : RETURN SUM(X * X) : END FUNCTION
FUNCTION LossGradient(dLoss, X) : RETURN 2 * dLoss * X : END FUNCTION
FUNCTION WaveLoss(X) : RETURN Loss(Wave(X)) : END FUNCTION
FUNCTION ByLoss(X) : RETURN Both(X, by := Loss(X)) : END FUNCTION
FUNCTION Listed(Xs, n) : RETURN (Times(Xs[0], Xs[1]), n + 1), Wave(Xs[0]) : END FUNCTION
"""


@pytest.fixture(scope="module")
def kernels():
    return tb.compile(KERNELS + RULES + MORE, "cpu")


def normal(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


def assert_same_gradients(ours, theirs, *inputs):
    weights = torch.randn_like(theirs)
    torch.testing.assert_close(ours, theirs)
    found, expected = (torch.autograd.grad(y, inputs, weights) for y in (ours, theirs))
    torch.testing.assert_close(found, expected)


@pytest.mark.devices("cpu", "gpu")
def test_a_kernel_trains_with_no_wrapping(device):
    norm = tb.load(data_folder("programs") / "rows.tbas", device).RowNorm
    where = "cuda" if device.memory else "cpu"
    x, gain, bias = (torch.randn(s, device=where, requires_grad=True) for s in ((37, 50), 50, 50))
    norm(x, gain, bias).square().sum().backward()
    loss = F.layer_norm(x, (50,), gain, bias).square().sum()
    expected = torch.autograd.grad(loss, (x, gain, bias))
    torch.testing.assert_close((x.grad, gain.grad, bias.grad), expected, atol=1e-3, rtol=1e-4)


def test_several_results_of_which_some_are_unused(kernels):
    x = normal(7)
    y, z, signs = kernels.Both(x, by=5)
    assert not signs.requires_grad
    torch.testing.assert_close(torch.autograd.grad(z.sum(), x, retain_graph=True)[0], x.exp())
    assert_same_gradients(y + z, 5 * x + x.exp(), x)


def test_tuples_lists_and_numbers_pass_through(kernels):
    a, b = normal(3, 5), normal(3, 5)
    (product, count), wave = kernels.Listed([a, b], n=4)
    assert count == 5
    assert_same_gradients(product + wave, a * b + a.sin(), a, b)


def test_only_the_gradients_that_are_asked_for_are_computed(monkeypatch):
    x, w = normal(5, 7), normal(7, 3)

    def count(*args):
        y = tb.std.MatMul(*args)
        return len(launches_of(lambda: y.backward(torch.ones_like(y)), monkeypatch))

    assert count(x, w.detach()) == count(x.detach(), w) == 1
    times = tb.compile(KERNELS, "reference").Times
    ((_, kernel),) = launches_of(times(x, x.detach()).sum().backward, monkeypatch)
    assert [array.name for array in kernel.arrays] == ["B", "C", "dA"]


def test_a_tensor_that_is_written_joins_the_graph(kernels):
    x, old = normal(5), normal(5)
    y = old * 3
    assert kernels.Evens(x, y) is None
    assert_same_gradients(y, torch.where(torch.arange(5) % 2 == 0, x * x, old * 3), x, old)

    a, whole = normal(2, 4), torch.zeros(4, 4, dtype=torch.float64)
    kernels.Wave(a, whole[:2])
    kernels.Wave(a * 2, whole[2:])
    assert_same_gradients(whole, torch.cat([a.sin(), (a * 2).sin()]), a)

    for change, expected in (
        (lambda t: kernels.Wave(t, t), a.sin),
        (kernels.Twice, lambda: a.sin().sin()),
    ):
        t = a.clone()
        change(t)
        assert_same_gradients(t, expected(), a)


def test_views_are_written_beside_other_results(kernels):
    x, old = normal(5), normal(10)
    whole = old * 3
    z, _ = kernels.Both(x, whole[::2])
    assert_same_gradients(whole[::2] * z + whole[1::2], 2 * x * x.exp() + old[1::2] * 3, x, old)
    whole = torch.zeros(2, 5, dtype=torch.float64)
    kernels.Both(x, whole[0], whole[1])
    assert_same_gradients(whole, torch.stack([2 * x, x.exp()]), x)


def test_a_sub_that_writes_to_what_another_argument_holds(kernels):
    x = normal(2, 4)
    halves = torch.cat([x, x])
    kernels.Onto(halves[:2], halves[2:])
    assert_same_gradients(halves[2:], x * x.sin(), x)
    kernels.Onto(*[y := x.clone()] * 2)
    torch.testing.assert_close(y, x.sin() ** 2)
    with pytest.raises(tb.TileBasicError, match="overlaps another argument"):
        y.sum().backward()


def test_an_array_that_is_returned_twice_is_two_arrays(kernels):
    x = normal(2, 4)
    first, second = kernels.Doubly(x)
    assert_same_gradients(first.mul_(2) + second, 3 * x.sin(), x)


def test_a_float_that_is_returned_stays_in_the_graph(kernels):
    x, logits = normal(2, 4), normal(5)
    assert_same_gradients(kernels.Loss(x), x.square().sum(), x)
    assert_same_gradients(kernels.WaveLoss(x), x.sin().square().sum(), x)
    with pytest.raises(tb.TileBasicError, match="a scalar argument cannot be differentiated"):
        kernels.ByLoss(logits)[0].sum().backward()
    label = torch.tensor(3)
    assert_same_gradients(tb.std.CrossEntropy(logits, 3), F.cross_entropy(logits, label), logits)
    wave, count, integer = kernels.Counted(x)
    assert_same_gradients(wave / count, x.sin() / int(integer), x)
    with pytest.raises(tb.TileBasicError, match="arithmetic on the host"):
        (kernels.Total(x) + x.sum()).backward()


def test_a_numpy_array_before_a_tensor_that_requires_grad(kernels):
    data, x, w = normal(4, 2).detach(), normal(4, 2), normal(2, 3)
    assert_same_gradients(kernels.Times(data.numpy(), x), data * x, x)
    assert_same_gradients(tb.std.MatMul(data.numpy(), w), data @ w, w)
    product = kernels.Times(x, buffer := data.numpy()[::-1].copy()[::-1])
    buffer[...] = 0
    assert_same_gradients(product, data * x, x)


def test_a_rule_keeps_results_of_the_forward_pass(kernels, monkeypatch):
    x = normal(3, 5)
    y = kernels.Cube(x)
    assert len(y.grad_fn.saved_tensors) == 3
    assert_same_gradients(y, x**3, x)
    assert torch.autograd.grad(kernels.Rounded(x, by=7).sum(), x)[0].eq(7).all()


def test_errors_wait_for_backward(kernels):
    y = kernels.Bump(normal(5))
    with pytest.raises(tb.TileBasicError, match=r"reads its OUT array Y(.|\n)*a rule of its own"):
        y.sum().backward()

    by = torch.tensor(2.0, requires_grad=True)
    y = kernels.Both(normal(5), by=by)[0]
    with pytest.raises(tb.TileBasicError, match="a scalar argument cannot be differentiated"):
        y.sum().backward()

    x = normal(2, 4)
    (first,) = torch.autograd.grad(kernels.Wave(x).sum(), x, create_graph=True)
    torch.testing.assert_close(first, x.cos())
    with pytest.raises(tb.TileBasicError, match="no second derivatives"):
        (first.sum() + x.sum()).backward()

    changed = x.clone()
    y = kernels.Wave(changed)
    changed += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_later_passes_are_made_by_machine_code_at_any_size(kernels, monkeypatch):
    def step(rows):
        x = normal(rows, 8)
        assert_same_gradients(kernels.Wave(x), x.sin(), x)

    step(5)
    monkeypatch.setattr(DirectCaller, "_plan", None)
    step(9)
    with torch.no_grad():
        assert not kernels.Wave(normal(5, 8)).requires_grad


def test_a_graph_is_freed_with_no_collection(kernels):
    gc.disable()
    try:
        for function in (kernels.Wave, tb.std.Sorted):
            for _ in range(2):
                x = normal(3, 4) * 2
                y, seen = function(x), weakref.ref(x)
                del x, y
            assert seen() is None
    finally:
        gc.enable()
