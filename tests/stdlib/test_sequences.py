"""PagedAttention and PackedAttention, against attention to each sequence by itself."""

import numpy as np
import pytest

import tilebasic as tb
from tests.kernels.helpers import TYPES, floats
from tests.stdlib.attending import expected
from tests.stdlib.helpers import assert_close, everywhere, scattered

quick = pytest.mark.devices("reference", "gpu")
slow = pytest.mark.slow
OPTIONS = [
    {"Window": 20},
    {"Causal": True, "Window": 9, "Cap": 2, "Scale": 1},
]


def check_paged(std, lengths, page, queries=1, depth=16, dtype="F32", index="I32", **options):
    """All that is not in use is NaN or a wild index. The cache is laid out as vLLM's is."""
    width, q = (
        max(lengths, default=0) // page + 2,
        floats(len(lengths), 4, queries, depth, dtype=dtype),
    )
    caches = np.full((2, len(lengths) * width, page, 2, depth), np.nan, q.dtype)
    order = np.random.default_rng(0).permutation(caches.shape[1]).reshape(-1, width)
    table, answer = (
        np.full(order.shape, np.iinfo(TYPES[index]).max, TYPES[index]),
        np.zeros(q.shape),
    )
    bias = floats(len(lengths), 1, queries, width * page) if options.pop("biased", False) else None
    for b, length in enumerate(lengths):
        k, v = floats(2, length, 2, depth, dtype=dtype, seed=b)
        live = np.arange(max(length - queries - options.get("Window", length) + 1, 0), length)
        table[b, live // page] = order[b, live // page]
        caches[:, order[b, live // page], live % page] = k[live], v[live]
        own = None if bias is None else bias[b, ..., :length]
        answer[b] = expected(q[b], k.swapaxes(0, 1), v.swapaxes(0, 1), Bias=own, **options)
    k, v = caches.swapaxes(2, 3)
    actual = std.PagedAttention(
        q, k, v, table, np.array(lengths, table.dtype), Bias=bias, **options
    )
    assert_close(actual, answer, dtype)


@quick
@pytest.mark.parametrize("options", [*OPTIONS, {"biased": True}], ids=str)
def test_paged_options(std, options):
    check_paged(std, [0, 2, 600, 77], 16, queries=3, **options)


@slow
@everywhere
def test_paged(std):
    check_paged(std, [520, 3], 16, dtype="F16")


@slow
@quick
@pytest.mark.parametrize(
    ("page", "queries", "depth", "dtype", "index"),
    [(1, 1, 128, "BF16", "I64"), (7, 2, 5, "F64", "U16"), (256, 40, 8, "F16", "U32")],
)
def test_pages_of_any_size(std, page, queries, depth, dtype, index):
    check_paged(std, [queries, 300, 1025], page, queries, depth, dtype, index, Causal=True)


@quick
def test_no_sequences_or_no_queries_in_pages(std):
    check_paged(std, [], 4)
    check_paged(std, [5], 4, queries=0)


@quick
@pytest.mark.parametrize(
    ("table", "length", "message"),
    [([0, 1], 9, "every length"), ([0, 1], -1, "every length"), ([0, 2], 5, "a page of K")],
)
def test_a_wrong_table_or_length(std, table, length, message):
    k = floats(2, 1, 4, 8)
    with pytest.raises(tb.TileBasicError, match=message):
        std.PagedAttention(floats(1, 1, 1, 8), k, k, np.array([table]), np.array([length]))


def check_packed(std, lengths, keys=None, depth=16, dtype="F32", arrange=np.asarray, **options):
    """Three rows of NaN follow the last sequence."""
    starts, key_starts = (
        np.cumsum([0, *each], dtype=np.int32) for each in (lengths, keys or lengths)
    )
    q = floats(starts[-1] + 3, 4, depth, dtype=dtype)
    k, v = floats(2, key_starts[-1] + 3, 2, depth, dtype=dtype)
    q[-3:] = k[-3:] = v[-3:] = np.nan
    answer = np.zeros(q.shape)
    for b in range(len(lengths)):
        rows, cols = slice(*starts[b : b + 2]), slice(*key_starts[b : b + 2])
        own = (x.swapaxes(0, 1) for x in (q[rows], k[cols], v[cols]))
        answer[rows] = expected(*own, **options).transpose(0, 1)
    options |= {"KeyStarts": key_starts} if keys else {}
    assert_close(std.PackedAttention(*map(arrange, (q, k, v, starts)), **options), answer, dtype)


@quick
@pytest.mark.parametrize("options", OPTIONS[1:], ids=str)
def test_packed_options(std, options):
    check_packed(std, [1, 0, 64, 130, 0, 63, 2], **options)
    check_packed(std, [70, 5, 0, 9], [150, 0, 4, 3], Window=20)


@slow
@everywhere
def test_packed(std):
    check_packed(std, [70, 3], dtype="F16", Causal=True)


@pytest.mark.devices("gpu")
def test_long_and_scattered_sequences(std):
    check_packed(std, [700, 128, 129, 1], depth=128, dtype="BF16", Causal=True)
    check_packed(std, [70, 3], depth=5, dtype="F64", arrange=scattered)


@quick
def test_no_packed_sequences(std):
    check_packed(std, [])


@quick
def test_nan_stays_in_its_own_sequence(std):
    q, k, v = floats(3, 9, 1, 4)
    q[4:6] = k[4:6] = v[4:6] = np.nan
    result = std.PackedAttention(q, k, v, np.array([0, 4, 6, 9]))
    assert np.isnan(result).any(axis=(1, 2)).tolist() == [False] * 4 + [True] * 2 + [False] * 3


@quick
@pytest.mark.parametrize("starts", [[1, 5], [0, 6], [0, 4, 2, 5], [0, -1]], ids=str)
def test_wrong_starts(std, starts):
    with pytest.raises(tb.TileBasicError, match="Starts must begin with 0, never fall, and end"):
        std.PackedAttention(*floats(3, 5, 1, 4), np.array(starts))
