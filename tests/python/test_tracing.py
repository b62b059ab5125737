"""torch.compile, torch.export, make_fx, checkpoints and DistributedDataParallel see a bare call."""

import io
import multiprocessing
import sys
from datetime import timedelta
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch._dynamo.testing import CompileCounterWithBackend
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close
from torch.utils import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import tilebasic as tb

SOURCE = """
KERNEL Scale(X(), OUT Y LIKE X, by = 2, CONST Size = 8, CONST F = Same)
  TILE X(Size), Y(Size)
  Y(BID) = F(X(BID)) * by
END KERNEL

KERNEL Sums(X(M, N), OUT Y(M, CDIV(N, 4)))
  TILE X(4) : GRID M, CDIV(N, 4)
  Y[BID(0), BID(1)] = SUM(X(BID(0), BID(1)))
END KERNEL

KERNEL Tally(X(N), OUT T(1))
  TILE X(8) : GRID TILES(X)
  ATOMIC_MAX(T[0], MAX(X(BID)))
END KERNEL

FUNCTION Same(x)
  RETURN x
END FUNCTION

FUNCTION Square(x)
  RETURN x * x
END FUNCTION

FUNCTION Pair(X, Y)
  RETURN Scale(X, F := Square), NONE, Scale(Y, by := 3)
END FUNCTION

FUNCTION AtMostSix(X)
  IF SIZE(X) > 6 THEN RETURN Scale(X[0 TO 5])
  RETURN Scale(X)
END FUNCTION

FUNCTION Positive(X)
  RETURN X[X > 0]
END FUNCTION

FUNCTION Largest(X)
  RETURN MAX(X)
END FUNCTION

FUNCTION Cubed(X) BACKWARD CubedGradient FORWARD CubedKeeping
  RETURN X * X * X
END FUNCTION

FUNCTION CubedKeeping(X)
  RETURN X * X * X, X * X
END FUNCTION

FUNCTION CubedGradient(dY, X, Y, Squares)
  RETURN 3 * Squares * dY
END FUNCTION
"""
WHERE = "cuda" if torch.cuda.is_available() else "cpu"
DEVICE = None if WHERE == "cuda" else "reference"
k = tb.compile(SOURCE, DEVICE)
ROUNDING = {"rtol": 1e-4, "atol": 1e-4}
slow = pytest.mark.slow


@pytest.fixture(autouse=True)
def fresh():
    torch._dynamo.reset()
    torch.manual_seed(0)


def randn(*shape):
    return torch.randn(shape, device=WHERE, requires_grad=True)


def whole(function, backend="aot_eager", **options):
    return torch.compile(function, backend=backend, fullgraph=True, **options)


def assert_same(function, expected, *inputs):
    """The results, and their gradients."""
    leaves = [x for x in inputs if isinstance(x, torch.Tensor) and x.requires_grad]
    found, wanted = function(*inputs), expected(*inputs)
    assert_close(found, wanted, **ROUNDING)
    seed = torch.randn_like(wanted)
    assert_close(*(torch.autograd.grad(y, leaves, seed) for y in (found, wanted)), **ROUNDING)


def ours(x, y):
    first, nothing, second = k.Pair(x, Y=y)
    assert nothing is None
    return k.scale(first + second, by=0.5, Size=4, F=k.Square) + k.Cubed(x)


def theirs(x, y):
    return (2 * x * x + 3 * y).square() * 0.5 + x**3


def calls_in(graph):
    return sum("tilebasic" in str(node.target) for node in graph.graph.nodes)


def test_compile_takes_scalars_constants_functions_tuples_and_rules():
    assert_same(whole(ours), theirs, randn(3, 5), randn(5, 3).T)


@slow
def test_compile_takes_backward_itself_and_arrays_with_no_axes():
    x, by = randn(4).detach(), randn().detach()
    compiled = whole(lambda x, by: (k.Scale.backward(x, x, F=k.Square), k.Scale(by, by=3)))
    assert_close(compiled(x, by), (4 * x * x, 3 * by))


@slow
def test_dynamic_shapes_are_compiled_once():
    counter = CompileCounterWithBackend("aot_eager")
    compiled = whole(lambda x: k.Sums(k.Cubed(k.Scale(x))).cos(), counter, dynamic=True)
    for m, n in ((3, 10), (5, 16)):

        def expected(x, n=n):
            return F.pad(8 * x**3, (0, -n % 4)).unflatten(1, (-1, 4)).sum(2).cos()

        assert_same(compiled, expected, randn(m, n))
    assert counter.frame_count == 1


@slow
def test_a_shape_that_follows_no_formula_is_compiled_again():
    compiled = whole(lambda x: k.AtMostSix(x) + 1, dynamic=True)
    for n in (4, 9, 5):
        assert_same(compiled, lambda x: 2 * x[:6] + 1, randn(n))


@slow
def test_numbers_that_vary_are_not_compiled_for():
    x = randn(5)
    for numbers in ([2, 3, 4, 5, 6], [0.1, 0.2, 0.3, 0.4, 0.5]):
        torch._dynamo.reset()
        counter = CompileCounterWithBackend("aot_eager")
        compiled = whole(lambda x, by: k.Scale(x, by=by), counter)
        for by in numbers:
            assert_same(compiled, torch.mul, x, by)
        assert counter.frame_count == 2


@slow
def test_a_float_that_is_computed_from_a_dynamic_size():
    compiled = whole(lambda x: k.Scale(x, by=len(x) ** -0.5), dynamic=True)
    for n in (5, 9):
        assert_same(compiled, lambda x: x * len(x) ** -0.5, randn(n))


@slow
def test_a_given_out_array_is_written():
    def write(x, y):
        assert k.Scale(x, y[1:], by=3) is None
        k.Scale(y, y)
        return y + 1

    x, y = randn(4), torch.ones(5, device=WHERE)
    assert_close(whole(write)(x.detach(), y), y + 1)
    assert_close(y, F.pad(6 * x, (1, 0), value=2))
    fill = whole(lambda x, y: write(x, y.clone()))
    assert_same(fill, lambda x, y: torch.cat((2 * y[:1], 6 * x)) + 1, x, randn(5))


@slow
def test_what_cannot_be_traced_breaks_the_graph():
    def mixed(x):
        return k.Positive(x + 1).sum() * k.Largest(x) + k.Scale(x.cpu().numpy())[0]

    x = torch.tensor([-3.0, 1, 2], device=WHERE)
    assert torch.compile(mixed, backend="aot_eager")(x).item() == 5 * 2 - 6
    with pytest.raises(Exception, match="depend on its arrays' elements"):
        whole(lambda x: k.Positive(x))(x)
    with pytest.raises(tb.TileBasicError, match="Sums"):
        torch.compile(lambda x: k.Sums(x + 1), backend="eager")(x)


@slow
def test_what_has_no_gradient_fails_only_in_the_backward_pass():
    y = whole(lambda x: k.Tally(x * x))(randn(9))
    with pytest.raises(tb.TileBasicError, match="rule of its own"):
        y.backward()


@pytest.mark.parametrize("mode", ["real", "fake", "symbolic", "pre_dispatch"])
@pytest.mark.devices("cpu")
def test_make_fx_sees_a_call_that_machine_code_has_taken_over(mode, device):
    scale, x = tb.compile(SOURCE, device).Scale, torch.ones(6)
    y = torch.zeros(6)
    for _ in range(2):
        scale(x), scale(x, y)

    def function(x, y):
        scale(x, y)
        return scale(y) + 1

    options = {"pre_dispatch": True} if mode == "pre_dispatch" else {"tracing_mode": mode}
    graph = make_fx(function, **options)(x, y)
    x = torch.arange(9.0 if mode == "symbolic" else 6.0)
    assert calls_in(graph) == 2
    assert_close(graph(x, y := torch.empty_like(x)), 4 * x + 1)
    assert_close(y, 2 * x)


def test_make_fx_sees_a_backward_pass():
    x, seed = randn(5), randn(5).detach()
    y = k.Scale(x, F=k.Square)
    alone = make_fx(lambda dy: torch.autograd.grad(y, x, dy)[0])(torch.ones_like(seed))
    both = make_fx(lambda x, dy: torch.autograd.grad(k.Cubed(x), x, dy)[0])(randn(5), seed)
    assert_close(alone(seed), 4 * x * seed)
    assert_close(both(x, seed), 3 * x * x * seed)


def test_make_fx_refuses_what_it_would_leave_out_and_a_watcher_does_not():
    x = torch.tensor([-1.0, 2], device=WHERE)
    with pytest.raises(tb.TileBasicError, match="cannot be traced, since it returns something"):
        make_fx(lambda x: x * k.Largest(x))(x)
    with FlopCounterMode(display=False):
        assert k.Largest(x) == 2
        assert k.Scale(x).tolist() == [-2, 4]


def test_a_write_that_was_traced_with_no_gradient_has_one():
    def function(x):
        k.Scale(x, y := torch.empty_like(x), F=k.Square)
        return y + x

    graph = make_fx(function)(randn(3).detach())
    assert_same(graph, lambda x: 2 * x * x + x, randn(3))
    again = make_fx(lambda x: torch.autograd.grad(graph(x).sum(), x)[0], tracing_mode="fake")
    assert_close(again(randn(3))(x := randn(3)), 4 * x + 1)


def test_a_traced_call_has_no_second_derivative():
    graph, x = make_fx(lambda x: k.Scale(x, F=k.Square))(randn(3)), randn(3)
    (slope,) = torch.autograd.grad(graph(x).square().sum(), x, create_graph=True)
    with pytest.raises(tb.TileBasicError, match="no second derivatives"):
        (slope + x).sum().backward()


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.y = torch.nn.Parameter(torch.randn(5, device=WHERE))

    def forward(self, x):
        return ours(x, self.y.expand_as(x))


@slow
@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_program_runs_and_trains_at_other_sizes(strict):
    model, sizes = Model(), [{0: torch.export.Dim("rows", max=1000)}]
    program = torch.export.export(model, (randn(3, 5),), dynamic_shapes=sizes, strict=strict)
    torch.export.save(program, saved := io.BytesIO())
    saved.seek(0)
    assert_same(torch.export.load(saved).module(), lambda x: theirs(x, model.y), randn(7, 5))


@pytest.mark.parametrize("kind", ["reentrant", "plain", "selective"])
def test_checkpoints(kind):
    options = {"use_reentrant": kind == "reentrant"}
    if kind == "selective":
        import tilebasic.frameworks.torch  # noqa: F401

        saved = [torch.ops.tilebasic.call.default]
        options["context_fn"] = partial(checkpoint.create_selective_checkpoint_contexts, saved)
    x, y = randn(7), randn(7)
    checkpoint.checkpoint(ours, x, y, **options).sum().backward()
    assert_close((x.grad, y.grad), torch.autograd.grad(theirs(x, y).sum(), (x, y)))


def _train_as_rank(rank, folder):
    torch.distributed.init_process_group(
        "gloo",
        init_method=f"file://{folder}/store",
        rank=rank,
        world_size=2,
        timeout=timedelta(minutes=3),
    )
    torch.manual_seed(0)
    model, x = torch.nn.parallel.DistributedDataParallel(Model()), randn(2, 3, 5).detach()
    for _ in range(2):  # the second pass fails if the first has left a gradient out
        model.zero_grad()
        model(x[rank]).sum().backward()
    y = model.module.y
    assert_close(y.grad, torch.autograd.grad(theirs(x, y).sum() / 2, y)[0])
    torch.distributed.destroy_process_group()


def _as_second_process(folder):
    import tilebasic.frameworks.torch  # noqa: F401

    _train_as_rank(1, folder)
    x, y = torch.load(folder / "case.pt")
    assert_close(torch.export.load(folder / "model.pt2").module()(x), y)


@slow
@pytest.mark.skipif(sys.platform != "linux", reason="it names Linux's loopback interface")
def test_a_second_process_averages_gradients_and_runs_a_saved_program(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    model, x = Model(), randn(3, 5).detach()
    torch.export.save(torch.export.export(model, (x,)), tmp_path / "model.pt2")
    torch.save((x, theirs(x, model.y).detach()), tmp_path / "case.pt")
    spawn = multiprocessing.get_context("spawn")
    (process := spawn.Process(target=_as_second_process, args=(tmp_path,), daemon=True)).start()
    _train_as_rank(0, tmp_path)
    process.join()
    assert process.exitcode == 0


@slow
def test_library_entries_with_dynamic_shapes(monkeypatch):
    monkeypatch.setenv("TILEBASIC_DEVICE", DEVICE or "gpu")

    def layers(x, w):
        return tb.std.softmax(tb.std.Gelu(tb.std.Linear(x, w, Activation=tb.std.Relu)))

    def expected(x, w):
        return F.gelu(F.relu(x @ w), approximate="tanh").softmax(-1)

    counter, w = CompileCounterWithBackend("aot_eager"), randn(6, 9)
    compiled = whole(layers, counter)
    for rows in (3, 5, 70):
        assert_same(compiled, expected, randn(2, rows, 6), w)
    assert counter.frame_count == 2


@pytest.mark.gpu
@pytest.mark.skipif(WHERE == "cpu", reason="for a CPU, Inductor spends a minute in g++")
def test_inductor():
    def function(x, y):
        z = torch.empty_like(x)
        k.Scale(x.detach(), z)
        return k.Scale(k.Scale(y.T, F=k.Square).T), z

    x, y = randn(3, 5), randn(3, 5)
    found, z = whole(function, "inductor")(x, y)
    assert_close((found, z), (4 * y * y, 2 * x))
    assert_close(torch.autograd.grad(found, y, z)[0], 8 * y * z)
