"""torch's `gradcheck`, in F64 and at ragged sizes, of the library and the example kernels."""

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
    "it takes no F64": {"ScaledMatMul"},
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


def decays(rows):
    return (-torch.rand(1, 2, rows, dtype=torch.float64)).requires_grad_()


PROGRAMS = {
    "add.VectorAdd": lambda: (normal(1031), normal(1031)),
    "attention.Attend": lambda: (heads(133), heads(133), heads(133), True),
    "denoise.Bilateral": lambda: (normal(9, 11), 2.0, 1.0, 1),
    "denoise.Median": lambda: (normal(9, 11),),
    "edges.Blur": lambda: (normal(9, 11, 3),),
    "heat.Diffuse": lambda: (normal(19, 70), 0.2),
    "ladder.ByTiles": lambda: (normal(70, 35), normal(35, 67)),
    "matmul.Multiply": lambda: (normal(130, 70), normal(70, 261)),
    "nbody.Gravity": lambda: (normal(3, 71), normal(71)),
    "paged.MergeSplits": lambda: (normal(2, 1, 3, 2, 8), normal(2, 1, 3, 2)),
    "quantised.Quantise": lambda: (normal(150, 67),),
    "quantised.QuantisedMatMul": lambda: (
        normal(5, 150),
        below(256, 128, 67).byte(),
        normal(2, 67),
    ),
    "recurrences.GatedAttention": lambda: (*(normal(1, 2, 70, 16) for _ in "qkv"), decays(70)),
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
    file, kernel = name.split(".")
    check(getattr(tb.load(data_folder("programs") / f"{file}.tbas"), kernel), PROGRAMS[name]())


@pytest.mark.slow
def test_the_programs_whose_results_are_always_f32():
    a, b, x = normal(5, 131), normal(131, 7), normal(9001)
    product = tb.load(data_folder("programs") / "splitk.tbas").SplitMatMul(a, b, 2)
    total = tb.load(data_folder("programs") / "streams.tbas").Total(x)
    ours, theirs = product.square().sum() * total, (a @ b).square().sum() * x.sum()
    found, expected = (torch.autograd.grad(y, (a, b, x)) for y in (ours, theirs))
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=0.1)
