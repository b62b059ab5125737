import numpy as np
import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention

import tilebasic as tb
from tests.kernels.helpers import floats
from tests.stdlib.attending import expected, inputs
from tests.stdlib.helpers import assert_close, compiled, exact, scattered

# Batch, heads, groups, queries, keys and depth. Few queries and many take different kernels.
FEW, MANY = (2, 4, 2, 3, 601, 16), (2, 4, 2, 70, 150, 16)
both_kernels = pytest.mark.parametrize("sizes", [FEW, MANY], ids=["few", "many"])
quick = pytest.mark.devices("reference", "gpu")
slow = pytest.mark.slow


def check(std, sizes, dtype, arrange=np.asarray, **options):
    q, k, v = map(arrange, inputs(sizes, dtype))
    assert_close(std.Attention(q, k, v, **options), expected(q, k, v, **options), dtype)


def test_the_formula_is_torchs():
    q, k, v = map(exact, inputs((2, 4, 2, 9, 9, 5, 3), "F64"))
    mask = floats(4, 9, 9) > 1
    for ours, theirs in [
        ({"Causal": True, "Scale": 0.3}, {"is_causal": True, "scale": 0.3}),
        ({"Bias": mask}, {"attn_mask": torch.from_numpy(mask)}),
        ({"Bias": floats(9, 9)}, {"attn_mask": exact(floats(9, 9))}),
    ]:
        answer = scaled_dot_product_attention(q, k, v, enable_gqa=True, **theirs)
        torch.testing.assert_close(expected(q.numpy(), k.numpy(), v.numpy(), **ours), answer)


@slow
@quick
@pytest.mark.parametrize(
    ("sizes", "causal", "dtype"),
    [
        ((1, 1, 1, 1, 1, 1), True, "F64"),
        ((2, 6, 2, 1, 1001, 64), True, "F32"),
        ((1, 2, 2, 70, 70, 256), True, "F32"),
        ((1, 2, 1, 70, 90, 512), True, "F16"),
        ((1, 2, 1, 1, 900, 576, 512), True, "BF16"),
        ((1, 2, 2, 70, 90, 192, 128), True, "F16"),
        ((1, 7, 1, 5, 9001, 40), True, "F16"),
        ((1, 2, 1, 150, 1500, 32), True, "F16"),
    ],
    ids=str,
)
def test_sizes(std, sizes, causal, dtype):
    check(std, sizes, dtype, Causal=causal)


@pytest.mark.devices("gpu")
@pytest.mark.parametrize("depth", [64, 96, 128, 160])
def test_many_blocks(std, depth):
    check(std, (4, 8, 4, 300, 401, depth), "BF16", Causal=depth == 96)


@compiled
@pytest.mark.parametrize("sizes", [(2, 6, 2, 1, 1101, 64), (2, 4, 1, 130, 301, 24)], ids=str)
def test_causal(std, sizes):
    check(std, sizes, "F32", Causal=True)


@quick
def test_empty_sizes(std):
    for sizes in [
        (0, 1, 1, 3, 3, 8),
        (1, 0, 0, 3, 3, 8),
        (1, 1, 1, 0, 3, 8),
        (1, 1, 1, 3, 0, 8),
        (1, 1, 1, 40, 0, 8),
        (1, 1, 1, 3, 3, 0),
        (1, 1, 1, 40, 3, 0, 2),
    ]:
        check(std, sizes, "F32")


@quick
@both_kernels
@pytest.mark.parametrize(
    "options",
    [
        {"Scale": -0.4},
        {"Scale": 0, "Causal": True},
        {"Window": 67, "Causal": True},
        {"Window": 2**50},
        {"Scale": np.float64(0.3), "Window": np.int32(2), "Cap": np.float32(2)},
    ],
    ids=str,
)
def test_each_option(std, sizes, options):
    check(std, sizes, "F32", **options)


@slow
@quick
@both_kernels
@pytest.mark.parametrize("axes", ["b11t", "hs1"])
def test_a_bias_broadcasts(std, sizes, axes):
    extents = dict(zip("bhgstd1", (*sizes, 1), strict=True))
    bias = floats(*(extents[axis] for axis in axes), dtype="F64", seed=3)
    check(std, sizes, "F32", Bias=bias)
    check(std, sizes, "F32", Bias=bias > 0)


@quick
@both_kernels
def test_hidden_keys_and_queries_that_see_none(std, sizes):
    bias = floats(*sizes[3:5])
    bias[0], bias[1, :-2], bias[2] = -np.inf, -np.inf, np.finfo(np.float32).min
    check(std, sizes, "F32", Bias=bias)


@slow
@pytest.mark.devices("cpu", "sm_90a", "gpu")
@pytest.mark.parametrize(("sizes", "kind"), [(FEW, "mask"), (MANY, "added")], ids=["few", "many"])
def test_all_the_options_at_once(std, sizes, kind):
    sizes = (1, 2, 1, *sizes[3:])
    bias = floats(2, *sizes[3:5], dtype="F16")
    options = {"Causal": True, "Scale": 0.5, "Window": sizes[4] - 70, "Cap": 3}
    check(std, sizes, "F16", Bias=bias if kind == "added" else bias > 0, **options)


@pytest.mark.devices("reference")
@both_kernels
def test_values_of_another_type(std, sizes):
    q, k, v = inputs(sizes, "F16")
    for values in (np.int64(9 * v), np.float32(v)):
        assert_close(std.Attention(q, k, values), expected(q, k, values), "F32")


@quick
@both_kernels
def test_scattered_arrays(std, sizes):
    check(std, (*sizes[:5], 5, 3), "F32", scattered, Bias=scattered(floats(*sizes[3:5])))


@pytest.mark.devices("reference")
def test_mistakes(std):
    with pytest.raises(tb.TileBasicError, match="must divide"):
        std.Attention(floats(1, 3, 2, 4), floats(1, 2, 2, 4), floats(1, 2, 2, 4))
    with pytest.raises(tb.TileBasicError, match="at least as many keys"):
        std.Attention(floats(1, 1, 3, 4), floats(1, 1, 2, 4), floats(1, 1, 2, 4), True)
