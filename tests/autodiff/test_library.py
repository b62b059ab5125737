"""torch's `gradcheck`, in F64 and at ragged sizes, of the library and the example kernels."""

import re

import numpy as np
import pytest
import torch

import tilebasic as tb
from tilebasic.folders import data_folder
from tilebasic.host.loading import library_files


def normal(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


def below(count, *shape):
    return torch.randint(count, shape)


def transposed(*shape):
    return normal(*shape[:-2], shape[-1], shape[-2]).detach().mT.requires_grad_()


def quantised(quantiser):
    codes, scales = quantiser(torch.randn(70, 9))
    return normal(3, 70), codes, scales.double().requires_grad_(), normal(9), std.Gelu


def scaled():
    (a, rows), (b, blocks) = (
        std.QuantiseRowsF8(torch.randn(5, 150)),
        std.QuantiseF8(torch.randn(150, 131)),
    )
    return a, rows.double().requires_grad_(), b, blocks.double().requires_grad_(), torch.float64


def dominant(*shape):
    return (normal(*shape).detach() + 2 * shape[-1] * torch.eye(shape[-1])).requires_grad_()


WIDE = 16391
std = tb.std
ENTRIES = {
    "Add": lambda: [(normal(3, 7), transposed(3, 7))],
    "Attention": lambda: [(normal(1, 4, 5, 6), normal(1, 2, 9, 6), normal(1, 2, 9, 3), True)],
    "Cholesky": lambda: [(dominant(2, 5, 5),), (dominant(67, 67),)],
    "Compact": lambda: [(normal(7, 3), torch.arange(7) % 3 > 0)],
    "Conv2D": lambda: [(normal(2, 3, 6, 7), normal(5, 3, 2, 3), (2, 1), 1, normal(5))],
    "CrossEntropy": lambda: [
        (normal(2, 3, 11), torch.tensor([[1, -100, 10], [0, 4, 4]])),
        (normal(4, WIDE), torch.tensor([0, WIDE - 1, -100, 9000])),
    ],
    "Dropout": lambda: [(normal(5, 7), 0.3, 4)],
    "Embed": lambda: [(normal(5, 7), below(5, 3, 4))],
    "Fft": lambda: [(normal(2, 12), normal(2, 12)), (normal(37),)],
    "Gelu": lambda: [(normal(3, 7),)],
    "GroupedMatMul": lambda: [(normal(11, 5), normal(3, 5, 7), torch.tensor([4, 4, 9]))],
    "Ifft": lambda: [(normal(2, 12), normal(2, 12))],
    "LayerNorm": lambda: [
        (normal(2, 19, 37), normal(37), normal(37)),
        (normal(2, WIDE), normal(WIDE), normal(WIDE)),
    ],
    "Linear": lambda: [
        (normal(2, 5, 7), transposed(7, 3), normal(3), std.Gelu, normal(2, 5, 3)),
        (normal(7), normal(7, 3), None),
    ],
    "LogSoftmax": lambda: [(normal(5, 37),), (normal(2, WIDE),)],
    "Map": lambda: [(normal(3, 7), std.Silu)],
    "MatMul": lambda: [
        (normal(5, 7), normal(7, 3)),
        (transposed(5, 7), normal(7)),
        (normal(7), normal(2, 7, 3)),
        (normal(2, 1, 5, 9), transposed(3, 9, 4)),
        (normal(5, 0), normal(0, 3)),
    ],
    "PackedAttention": lambda: [(*(normal(9, 2, 6) for _ in "qkv"), torch.tensor([0, 2, 8]))],
    "PagedAttention": lambda: [
        (normal(2, 4, 1, 6), normal(5, 2, 4, 6), normal(5, 2, 4, 6), below(5, 2, 70), lengths)
        for lengths in (torch.tensor([3, 9]), torch.tensor([280, 0]))
    ],
    "PrefixSum": lambda: [(normal(3, 37),), (normal(8200),)],
    "QuantisedLinear": lambda: [quantised(std.QuantiseI4), quantised(std.QuantiseI8)],
    "Relu": lambda: [(normal(3, 7),)],
    "RmsNorm": lambda: [
        (normal(2, 19, 37), normal(37)),
        (normal(19, 37), normal(37), 1e-5, normal(19, 37)),
        (normal(2, WIDE), normal(WIDE), 1e-5, normal(2, WIDE)),
    ],
    "Rope": lambda: [
        (normal(2, 3, 5, 12), normal(5, 6), normal(5, 6)),
        (normal(2, 5, 3, 12), normal(5, 1, 12), normal(5, 1, 12), True),
    ],
    "ScaledMatMul": lambda: [scaled()],
    "Sigmoid": lambda: [(normal(3, 7),)],
    "Silu": lambda: [(normal(3, 7),)],
    "Softmax": lambda: [(normal(2, 5, 37),), (normal(2, WIDE),)],
    "Solve": lambda: [(dominant(2, 5, 5), normal(2, 5, 3)), (dominant(5, 5), normal(5))],
    "Sorted": lambda: [(normal(3, 11), True)],
    "SparseMatMul": lambda: [
        (torch.tensor([0, 2, 2, 5]), below(4, 5), normal(5), normal(4, *more))
        for more in ((), (3,))
    ],
    "SumAll": lambda: [(normal(3, 7),), (normal(20000),)],
    "SwiGlu": lambda: [(normal(5, 37), normal(5, 74).detach()[:, 37:].requires_grad_())],
    "TopK": lambda: [(normal(2, 3, 11), 4)],
    "Transposed": lambda: [(normal(2, 5, 7),)],
}
EXCUSED = {
    "it updates its arguments": {"AdamW"},
    "it gives integers": {"Histogram", "Sample"},
    "it gives codes": {"QuantiseF8", "QuantiseI4", "QuantiseI8", "QuantiseRowsF8"},
    "tests/stdlib has its gradients": {"Attention", "PackedAttention", "PagedAttention"},
}


def test_every_entry_is_checked_or_excused():
    assert set(map(str.upper, set(ENTRIES).union(*EXCUSED.values()))) == set(library_files())


def check(function, args):
    assert torch.autograd.gradcheck(function, args, fast_mode=True, nondet_tol=1e-12, rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("name", ENTRIES)
def test_an_entry(name):
    torch.manual_seed(0)
    for args in ENTRIES[name]():
        check(getattr(std, name), args)


def heads(rows):
    return normal(1, 2, rows, 8)


def decays(*shape):
    return (-torch.rand(shape, dtype=torch.float64)).requires_grad_()


def attention_gradients(*tiles):
    return *(heads(21) for _ in "qkvo"), normal(1, 2, 21), normal(1, 2, 21), *tiles


def example(name):
    file, kernel = name.split(".")
    return getattr(tb.load(data_folder("programs") / f"{file}.tbas"), kernel)


PROGRAMS = {
    "add.VectorAdd": lambda: (normal(1031), normal(1031)),
    "attention.Attend": lambda: (heads(133), heads(133), heads(133), True),
    "attention_backward.KeyGrads": lambda: attention_gradients(16, 16, False),
    "attention_backward.QueryGrads": lambda: attention_gradients(16, 16),
    "cg.Dot": lambda: (normal(4099), normal(4099)),
    "denoise.Bilateral": lambda: (normal(9, 11), 2.0, 1.0, 1),
    "denoise.Median": lambda: (normal(9, 11),),
    "edges.Blur": lambda: (normal(9, 11, 3),),
    "heat.Diffuse": lambda: (normal(19, 70), 0.2),
    "kmeans.Assign": lambda: (normal(131, 3), normal(4, 3)),
    "kriging.Covariance": lambda: (normal(35), normal(67)),
    "ladder.ByTiles": lambda: (normal(70, 35), normal(35, 67)),
    "llama.Copy": lambda: (normal(1031),),
    "matmul.Multiply": lambda: (normal(130, 70), normal(70, 261)),
    "nbody.Gravity": lambda: (normal(3, 71), normal(71)),
    "paged.MergeSplits": lambda: (normal(2, 1, 3, 2, 8), normal(2, 1, 3, 2)),
    "quantised.Quantise": lambda: (normal(150, 67),),
    "quantised.QuantisedMatMul": lambda: (
        normal(5, 150),
        below(256, 128, 67).byte(),
        normal(2, 67),
    ),
    "recurrences.GatedAttention": lambda: (
        *(normal(1, 2, 70, 16) for _ in "qkv"),
        decays(1, 2, 70),
    ),
    "recurrences.GatedScan": lambda: (normal(2, 70, 35), decays(2, 70, 35)),
    "rows.RowNorm": lambda: (normal(13, 37), normal(37), normal(37)),
    "rows.RowSoftmax": lambda: (normal(13, 37),),
    "streams.Flip": lambda: (normal(70, 67),),
    "streams.Plus": lambda: (normal(4099), normal(4099)),
    "train.Layer": lambda: (normal(70, 2), normal(2, 5), normal(5)),
    "wave.Leap": lambda: (normal(5, 6, 7), normal(5, 6, 7), 0.3),
    "python/swiglu.Forward": lambda: (normal(3, 347), normal(3, 347)),
    "python/swiglu.Backward": lambda: (normal(3, 347), normal(3, 347), normal(3, 347)),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program(name):
    torch.manual_seed(0)
    check(example(name), PROGRAMS[name]())


SLOTS = torch.tensor([0, 2, 4, 6, 8, 10, 10, 10, 1, 3, 5, 7, 9, 10, 10, 10])
WRITERS = {  # their inputs, the OUT arrays that they must be given, and the other arguments
    "experts.FusedMoe": lambda: (
        (normal(5, 19), normal(2, 21, 19), SLOTS, torch.tensor([1, 0])),
        (normal(10, 21),),
        (2, 8, 16, 16),
    ),
    "gpt2.Place": lambda: ((normal(5, 9),), (normal(12, 9),), (3,)),
    "llama.Remember": lambda: ((normal(2, 3, 9), normal(2, 3, 9)), (normal(2, 2, 7, 9),), (3,)),
    "paged.PagedDecode": lambda: (
        (
            normal(2, 1, 3, 8),
            *(normal(5, 1, 4, 8) for _ in "kv"),
            below(5, 2, 9),
            torch.tensor([19, 33]),
        ),
        (normal(2, 1, 2, 3, 8), normal(2, 1, 2, 3)),
        (16,),
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", WRITERS)
def test_a_program_that_writes_in_place(name):
    torch.manual_seed(0)
    kernel, (inputs, outputs, rest) = example(name), WRITERS[name]()

    def written(*args):
        copies = tuple(x.clone() for x in args[len(inputs) :])
        kernel(*args[: len(inputs)], *copies, *rest)
        return copies

    check(written, (*inputs, *outputs))


REFUSED = {
    "cg.Advance": (np.ones(1),) * 7,
    "cg.Turn": (np.ones(1),) * 4,
    "nbody.Advance": (np.ones(1), np.ones(1), 0.1),
    "train.Descend": (np.ones(1),) * 2,
    "threads.PlusByThreads": (np.ones(1),) * 2,
    **{
        f"ladder.By{x}": (np.ones((1, 1), "f"),) * 2
        for x in ("Element", "SharedTiles", "RegisterTiles")
    },
}


@pytest.mark.slow
@pytest.mark.parametrize("name", REFUSED)
def test_a_program_that_has_no_gradient(name):
    arrays = (
        torch.tensor(x, requires_grad=True).clone() if np.ndim(x) else x for x in REFUSED[name]
    )
    result = example(name)(*(args := list(arrays)))
    total = sum(x.sum() for x in (*args, result) if torch.is_tensor(x))
    with pytest.raises(tb.TileBasicError, match="cannot be differentiated") as caught:
        total.backward()
    assert "a rule of its own" in caught.value.hint


NARROW = {  # their results are never F64, so they are compared with torch
    "attention_backward.Narrow": (lambda: (normal(9),), lambda x: x),
    "attention_backward.RowDots": (lambda: (heads(35), heads(35)), lambda a, b: (a * b).sum(-1)),
    "gpt2.LookUp": (
        lambda: (below(5, 7), normal(5, 9), normal(12, 9), 3),
        lambda tokens, words, places, done: words[tokens] + places[done : done + 7],
    ),
    "splitk.SplitMatMul": (lambda: (normal(5, 131), normal(131, 7), 2), lambda a, b, _: a @ b),
    "streams.Total": (lambda: (normal(9001),), lambda x: x.sum(0, keepdim=True)),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", NARROW)
def test_a_program_with_a_narrow_result(name):
    torch.manual_seed(0)
    make, peer = NARROW[name]
    ours = example(name)(*(args := make()))
    floats, seed = [x for x in args if getattr(x, "requires_grad", False)], torch.randn_like(ours)
    found, expected = (
        torch.autograd.grad(y, floats, seed.to(y.dtype)) for y in (ours, peer(*args))
    )
    torch.testing.assert_close(found, expected, rtol=1e-5, atol=1e-5)


def test_every_example_kernel_is_checked_or_has_nothing_to_differentiate():
    folder, found = data_folder("programs"), set()
    for path in (*folder.glob("*.tbas"), *folder.glob("python/*.tbas")):
        file = path.relative_to(folder).with_suffix("").as_posix()
        kernels = re.findall(r"^(?:THREAD )?KERNEL (\w+)", path.read_text("utf-8"), re.MULTILINE)
        found |= {f"{file}.{kernel}" for kernel in kernels}
    integers = {"edges.Sobel", "histogram.Tally", "life.Generation", "mandelbrot.Mandelbrot"}
    from_scalars = {"montecarlo.Payoffs"}
    assert found == integers.union(from_scalars, PROGRAMS, WRITERS, REFUSED, NARROW)


@pytest.mark.slow
def test_the_f8_factors_of_a_scaled_product():
    torch.manual_seed(0)
    a, rows, b, blocks, result = scaled()
    rows, blocks = torch.rand_like(rows) + 1, torch.rand_like(blocks) + 1
    a, b = ((x.float() / 256).to(x.dtype).requires_grad_() for x in (a, b))
    left, right = (x.detach().double().requires_grad_() for x in (a, b))
    spread = blocks.repeat_interleave(128, 0).repeat_interleave(128, 1)[:150, :131]
    expected = (left * rows.repeat_interleave(128, 1)[:, :150]) @ (right * spread)
    seed = torch.randn_like(expected)
    expected.backward(seed)
    std.ScaledMatMul(a, rows, b, blocks, result).backward(seed)
    for ours, theirs in ((a, left), (b, right)):
        torch.testing.assert_close(ours.grad.double(), theirs.grad, rtol=0.07, atol=0.2)
