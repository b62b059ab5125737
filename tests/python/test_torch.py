"""Tensors that are not what their memory holds, autograd, torch.compile and torch.distributed."""

import copy
import os
import runpy
import subprocess
import sys
import warnings
from functools import partial
from pathlib import Path

import pytest
import torch
from torch._dynamo.convert_frame import register_bytecode_hook
from torch.autograd import forward_ad

import tilebasic as tb
from benchmarks import train_llama
from tests.test_api import ONE_KERNEL, ROOT, SOURCE
from tilebasic.runtime.libraries import Torch

EXAMPLES = ROOT / "programs" / "python"


@pytest.fixture(scope="module")
def kernels():
    return tb.compile(SOURCE, "reference")


@pytest.fixture(scope="module")
def example():
    return runpy.run_path(str(EXAMPLES / "swiglu.py"))


def test_a_lazy_negation_is_seen_even_after_a_call_with_the_same_layout(kernels):
    z = torch.tensor([1 + 2j, 3 + 4j])
    assert kernels.Copy(z.imag).tolist() == [2, 4]
    assert kernels.Copy(z.conj().imag).tolist() == [-2, -4]
    with pytest.raises(tb.TileBasicError, match="read-only"):
        kernels.Copy(torch.ones(2), z.conj().imag)
    assert z.imag.tolist() == [2, 4]


def test_tensors_with_no_memory(kernels):
    kernels.Copy(torch.ones(8))
    assert kernels.Copy(torch._efficientzerotensor(8)).tolist() == [0] * 8
    with pytest.raises(tb.TileBasicError, match="meta"):
        kernels.Copy(torch.ones(1 << 20, device="meta")[-8:])
    for transform in (torch.vmap, torch.func.functionalize):
        with pytest.raises(tb.TileBasicError, match="does not hold"):
            transform(lambda x: kernels.Copy(x[-8:]))(torch.ones(1 << 20, 1))


@pytest.mark.parametrize("start", [0, 4, 1 << 18])
@pytest.mark.parametrize("name", ["Copy", "Twice"])
def test_a_storage_that_is_freed_or_shrunk_after_a_call(name, start, where="cpu"):
    twice = "FUNCTION Twice(X)\nRETURN Copy(Copy(X))\nEND FUNCTION"
    call = getattr(tb.compile(SOURCE + twice, None if where == "cuda" else "reference"), name)
    part = torch.ones(start + 100, device=where)[start : start + 16 : 2]
    storage, end = part.untyped_storage(), 4 * (start + 15)
    call(part)
    storage.resize_(end)
    assert call(part).tolist() == [1] * 8
    for size in (end - 1, 4 * start, 0):
        storage.resize_(size)
        with pytest.raises(tb.TileBasicError, match="freed or made smaller"):
            call(part)


def test_a_result_that_torch_gives_no_memory(kernels):
    x = torch.ones(3)
    with pytest.raises(tb.TileBasicError, match="no memory"):
        torch.func.grad(lambda w: w @ kernels.Copy(x))(x)
    with pytest.raises(tb.TileBasicError, match="no memory"):
        torch.func.functionalize(lambda w: w @ kernels.Copy(x))(x)


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, kernels, x):
        return kernels.Parts(x)[1]

    @staticmethod
    def backward(ctx, dy):
        return None, dy.flip(0)


def test_what_an_autograd_function_returns_may_be_changed_in_place(kernels):
    weights = torch.tensor([-1.0, 2, 3], requires_grad=True)
    Reversed.apply(kernels, weights).relu_().sum().backward()
    assert weights.grad.tolist() == [0, 1, 1]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_jit_trace_warns_and_works_through_an_autograd_function(kernels):
    with pytest.warns(torch.jit.TracerWarning, match="cannot follow"):
        traced = torch.jit.trace(lambda x: Reversed.apply(kernels, x) * 2, torch.ones(3))
    assert traced(torch.arange(3.0)).tolist() == [4, 2, 0]


def test_autocast_and_inference_mode_change_no_result(kernels):
    with torch.autocast("cpu"), torch.inference_mode():
        results = kernels.Copy(torch.tensor([1.001])), kernels.Parts(torch.tensor([1.001]))[0]
    assert [result.item() for result in results] == [torch.tensor(1.001).item()] * 2


def test_a_tensor_that_requires_grad_is_written_only_where_torch_would_allow_it(kernels):
    weights = torch.nn.Parameter(torch.zeros(3))
    with torch.no_grad(), warnings.catch_warnings(action="error"):
        kernels.Copy(torch.ones(3), weights)
    with pytest.raises(tb.TileBasicError, match="Copy writes to a leaf tensor"):
        kernels.Copy(torch.zeros(3), weights)
    assert weights.tolist() == [1, 1, 1]


@pytest.mark.devices("reference", "cpu")
def test_a_result_never_lacks_its_tangent(device):
    kernels, x, y = tb.compile(SOURCE, device), torch.ones(3), torch.zeros(3)
    calls = {
        "Copy": lambda x: kernels.Copy(x),
        "Parts": lambda x: kernels.Parts(x),
        "Apply": lambda x: kernels.Apply(x, y, y.clone()),
    }
    for name, call in calls.items():
        call(x), call(x), y.zero_()
        with forward_ad.dual_level():
            with pytest.raises(tb.TileBasicError, match=f"{name} has no forward-mode tangent"):
                call(forward_ad.make_dual(x, x))
            assert not y.any()
            call(x)
        for transform in (torch.func.jacrev, torch.func.jacfwd):
            with pytest.raises(tb.TileBasicError, match=name):
                transform(call)(x)


def test_integers_have_no_gradient_to_lack():
    scores = torch.tensor([1.0, 5, 2], requires_grad=True)
    find = tb.compile("FUNCTION Order(X)\nRETURN ARGSORT(X)\nEND FUNCTION").Order
    assert find(scores).tolist() == [0, 2, 1]


@pytest.mark.parametrize("write", [lambda k, x: k.Copy(torch.ones(5), x), lambda k, x: k.Mark(x)])
def test_autograd_notices_a_write_to_what_it_saved(kernels, write):
    weights, x = torch.ones(5, requires_grad=True), torch.full((5,), 2.0)
    loss = (weights * x).sum()
    kernels.Parts(x)
    loss.backward(retain_graph=True)
    write(kernels, x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    with torch.inference_mode():
        write(kernels, torch.ones(5))


def test_a_write_before_an_error_counts_too(kernels):
    x = torch.ones(3)
    with pytest.raises(tb.TileBasicError, match="unlucky"):
        kernels.Apply(torch.full((3,), 13.0), x)
    with pytest.raises(tb.TileBasicError, match="out of range"):
        tb.compile("SUB S(X)\nX[0] = 2 : X[9] = 2\nEND SUB").S(x)
    assert x._version == 2


def test_a_model_that_holds_kernels_can_be_copied(kernels):
    model = torch.nn.Identity()
    model.kernels, model.softmax = kernels, tb.std.Softmax
    assert copy.deepcopy(model).kernels.Copy(torch.ones(1)).tolist() == [1]


def test_torch_compile_never_traces_our_compiler(kernels):
    copy, parts, add_one, traced = kernels.Copy, kernels.Parts, tb.compile(ONE_KERNEL), set()
    compiled = torch.compile(lambda x: add_one(A=parts(copy(x + 1))[1]) * 2, backend="eager")
    with register_bytecode_hook(lambda code, new_code: traced.add(code.co_filename)):
        assert [compiled(torch.full((3,), x)).tolist() for x in (1.0, 2.0)] == [[6] * 3, [8] * 3]
    assert {Path(name).name for name in traced} <= {"test_torch.py", "api.py", "dynamo.py"}


def test_the_operator_is_swiglu_and_its_gradients_are_right(example):
    gate, up = torch.randn(7, 2, 300, device=example["WHERE"]).unbind(1)
    torch.testing.assert_close(example["swiglu"](gate, up), torch.nn.functional.silu(gate) * up)
    assert example["check_gradients"]()


@pytest.mark.slow
def test_a_llama_of_library_calls_follows_torchs_loss(monkeypatch):
    if not torch.cuda.is_available():
        monkeypatch.setenv("TILEBASIC_DEVICE", "reference")  # which has nothing to compile
    train = partial(train_llama.EXAMPLE["train"], steps=4, batch=2)
    ours, theirs = train(), train(train_llama.TorchLayers, torch.optim.AdamW)
    assert ours == pytest.approx(theirs, rel=1e-4)
    assert ours[-1] < ours[0]


def test_a_compiled_model_trains(example):
    first, last = example["train"]("aot_eager")  # inductor would spend a minute in g++
    assert last < first / 50


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="torch has no GPU")
def test_the_operator_on_a_gpu(example):
    test_the_operator_is_swiglu_and_its_gradients_are_right(example)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="torch has no GPU")
def test_freed_storages_and_autograd_functions_on_a_gpu():
    for name in ("Copy", "Twice"):
        test_a_storage_that_is_freed_or_shrunk_after_a_call(name, 1 << 18, "cuda")
    weights = torch.tensor([-1.0, 2, 3], device="cuda", requires_grad=True)
    Reversed.apply(tb.compile(SOURCE), weights).relu_().sum().backward()
    assert weights.grad.tolist() == [0, 1, 1]


@pytest.mark.skipif(sys.platform != "linux", reason="it names Linux's loopback interface")
def test_two_ranks_share_a_matmul():
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    command += ["--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0"]
    command += ["--local-addr", "127.0.0.1", EXAMPLES / "sharded_matmul.py"]
    settings = {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": "", "PYTHONPATH": str(ROOT)}
    done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout == "300 x 1001 times 1001 x 200 on 2 ranks (cpu): right\n"


def test_an_old_torch_is_refused_by_name(monkeypatch):
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)("2.4.1+cu121"))
    with pytest.raises(tb.TileBasicError, match=r"needs torch 2\.5 or later, and this is 2\.4\.1"):
        Torch()
