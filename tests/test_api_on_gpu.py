"""Other libraries' arrays on a real GPU."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import tilebasic as tb
from tests.test_api import SOURCE
from tilebasic.runtime import dlpack, native

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="torch has no GPU"),
]


@pytest.fixture(scope="module")
def kernels():
    return tb.compile(SOURCE)


@pytest.mark.parametrize(
    "dtype", [torch.float32, torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2]
)
def test_tensors_stay_on_their_gpu(kernels, dtype):
    x = torch.arange(6, device="cuda").reshape(2, 3).to(dtype).T
    y = kernels.Copy(x)
    assert (y.device, y.dtype, y.float().tolist()) == (x.device, dtype, x.float().tolist())


def test_functions_and_subs(kernels):
    x = torch.arange(1.0, 6, device="cuda")
    *arrays, _ = kernels.Parts(x)
    kernels.Mark(x)
    assert x.tolist() == [9, 2, 3, 2, 3]
    assert [a.tolist() for a in arrays] == [[1, 2, 3, 4, 5], [5, 4, 3, 2, 1], [2, 3, 4, 5, 6]]
    assert all(array.is_cuda for array in arrays)


def test_a_launch_follows_a_slow_producer_on_a_side_stream(kernels):
    x = torch.zeros(4096, device="cuda")
    kernels.Copy(x), kernels.Parts(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)
        x.fill_(3)
        assert kernels.Copy(x).eq(3).all()
        torch.cuda._sleep(10**8)
        x.fill_(4)
        assert kernels.Parts(x)[0].eq(4).all()


def test_launches_can_be_captured_in_a_graph():
    kernels = tb.compile(SOURCE + "FUNCTION Both(X)\nRETURN Copy(Copy(X))\nEND FUNCTION")
    x, graph = torch.zeros(4096, device="cuda"), torch.cuda.CUDAGraph()
    kernels.Both(kernels.Copy(x))
    with torch.cuda.graph(graph):
        y = kernels.Both(kernels.Copy(x))
    x.fill_(5)
    graph.replay()
    assert y.eq(5).all()


def test_an_error_comes_at_sync_and_leaves_the_gpu_usable(kernels):
    x = torch.tensor([13.0], device="cuda")
    kernels.Apply(x)
    with pytest.raises(tb.TileBasicError, match="unlucky"):
        tb.sync()
    assert kernels.Apply(x + 1)[0].item() == 196
    tb.sync()


def test_the_wrong_device(kernels):
    x = torch.ones(2, device="cuda")
    for other in (np.ones(2, np.float32), torch.ones(2)):
        with pytest.raises(tb.TileBasicError, match="GPU 0 and the CPU"):
            kernels.Copy(x, other)
    with pytest.raises(tb.TileBasicError, match="asked for is cpu"):
        tb.compile(SOURCE, "cpu").Copy(x)


def test_running_out_of_memory(kernels):
    with pytest.raises(tb.TileBasicError, match="out of memory"):
        kernels.Copy(torch.ones(1, device="cuda").expand(2**40))
    assert kernels.Copy(torch.ones(2, device="cuda")).tolist() == [1, 1]


def test_jax(kernels):
    jnp = pytest.importorskip("jax.numpy")
    x = jnp.arange(6, dtype=jnp.bfloat16).reshape(2, 3)
    if x.device.platform != "gpu":
        pytest.skip("JAX has no GPU")
    y = kernels.Copy(x)
    assert (y.device, y.dtype, y.tolist()) == (x.device, x.dtype, x.tolist())
    with pytest.raises(tb.TileBasicError, match="read-only"):
        kernels.Copy(x, y)
    assert dlpack.borrow(x, 0).pointer == x.unsafe_buffer_pointer()


def test_cupy(kernels):
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=True):
        x, y = cupy.arange(6.0).reshape(2, 3), cupy.zeros((2, 3))
        kernels.Copy(x[::-1], y)
        assert y.tolist() == [[3, 4, 5], [0, 1, 2]]
        result = kernels.Copy(x.T)
        assert (type(result), result.tolist()) == (cupy.ndarray, x.T.tolist())


@pytest.mark.parametrize("with_torch", [False, True])
def test_a_launch_follows_a_slow_producer_on_cupys_stream(kernels, with_torch):
    """With a tensor first, the launch is on torch's stream, which must wait for CuPy's."""
    cupy = pytest.importorskip("cupy")
    x, y = cupy.zeros(4096, "f4"), (torch.zeros(4096, device="cuda") if with_torch else None)
    call = (lambda: kernels.Copy(Y=y, X=x) or y) if with_torch else (lambda: kernels.Copy(x))
    x.fill(1), call()
    torch.cuda.synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        with torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr)):
            torch.cuda._sleep(10**8)
        x.fill(3)
        assert call().tolist() == [3] * 4096


def test_threads_launch_on_streams_of_their_own(kernels):
    def work(number):
        with torch.cuda.stream(torch.cuda.Stream()):
            x = torch.full((4096,), float(number), device="cuda")
            for _ in range(200):
                x = kernels.Copy(x) + 1
            return x.unique().tolist()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(4))) == [[200], [201], [202], [203]]


def test_a_lazily_negated_tensor(kernels):
    z = torch.tensor([1 + 2j, 3 + 4j], device="cuda")
    assert kernels.Copy(z.conj().imag).tolist() == [-2, -4]


def test_an_error_belongs_to_the_thread_that_launched(kernels):
    bad, good = torch.tensor([13.0], device="cuda"), torch.ones(1, device="cuda")
    kernels.Apply(good)
    with ThreadPoolExecutor(1) as other:
        other.submit(kernels.Apply, bad).result()
        torch.cuda.synchronize()
        assert kernels.Apply(good)[0].item() == 1
        tb.sync()
        with pytest.raises(tb.TileBasicError, match="unlucky"):
            other.submit(kernels.Apply, good).result()


def test_one_plan_in_machine_code_serves_every_size_and_stream():
    """With tensor maps and clusters, on Hopper."""
    matmul = tb.api.standard_library("gpu").MatMul
    a, b = torch.randn(2, 4096, 4096, device="cuda", dtype=torch.float16)
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda.synchronize()
        for m, k in [(4096, 4096), (4000, 1024), (3968, 64), (2222, 512), (4096, 8)]:
            expected = a[:m, :k].float() @ b[:k].float()
            torch.testing.assert_close(
                matmul(a[:m, :k], b[:k]).float(), expected, atol=0.1, rtol=2e-3
            )
    if hasattr(torch.Tensor, "__dlpack_c_exchange_api__"):
        assert 1 <= len(matmul._caller._plans.routes) <= 3


def test_a_torch_with_no_table_of_dlpack_functions(monkeypatch):
    native.load(), native._meet(torch)
    to_dltensor, current_stream = native._stand_ins(torch)
    monkeypatch.setattr(native._known, "to_dltensor", to_dltensor)
    monkeypatch.setattr(native._known, "current_stream", current_stream)
    kernels = tb.compile(SOURCE)
    test_a_launch_follows_a_slow_producer_on_a_side_stream(kernels)
    assert kernels.Copy._caller._plans.routes


def test_errors_in_a_graph_and_in_a_backward_pass_come_at_sync():
    apply, x, graph = tb.compile(SOURCE).Apply, torch.ones(1, device="cuda"), torch.cuda.CUDAGraph()
    apply(x)
    with torch.cuda.graph(graph):
        apply(x)
    x.fill_(13)
    graph.replay()
    with pytest.raises(tb.TileBasicError, match=r"unlucky \(in block 0 of Apply"):
        tb.sync()
    weights = torch.ones(1, device="cuda", requires_grad=True)
    weights.register_hook(lambda gradient: apply(gradient)[0])
    (weights * x).sum().backward()
    with pytest.raises(tb.TileBasicError, match="unlucky"):
        tb.sync()
    tb.sync()


def test_cupy_arrays_through_a_function_with_temporaries():
    cupy = pytest.importorskip("cupy")
    for n in (20000, 30000):
        x = cupy.ones((2, n), "f4")
        assert tb.std.PrefixSum(x)[:, -1].tolist() == [n, n]
        assert tb.std.SumAll(x).tolist() == [2 * n]
