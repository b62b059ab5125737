import numpy as np
import pytest
import torch

import tilebasic as tb
from tests.kernels.helpers import TYPES, assert_equal, floats
from tests.stdlib.helpers import compiled, exact, scattered
from tilebasic.api import standard_library


def probabilities(row, Temperature=1, TopK=0, TopP=1):
    """As `transformers` defines them."""
    scores = exact(row) / Temperature
    if TopK:
        scores[scores < scores.topk(min(TopK, len(row))).values[-1]] = -torch.inf
    rising, order = scores.sort(stable=True)
    dropped = rising.softmax(0).cumsum(0) <= 1 - TopP
    scores[order[:-1][dropped[:-1]]] = -torch.inf
    return scores.softmax(0).numpy()


def check_frequencies(std, row, draws, **options):
    tokens = std.Sample(np.broadcast_to(row, (draws, len(row))), 3, **options)
    counts, wanted = np.bincount(tokens, minlength=len(row)), probabilities(row, **options)
    assert not counts[wanted == 0].any()
    assert (abs(counts - draws * wanted) <= 5 * np.sqrt(draws * wanted) + 2).all()


OPTIONS = [
    {},
    {"Temperature": 0.5},
    {"TopK": 3},  # the third ties with two more
    {"TopK": 99},
    {"TopP": 0.55},  # it ends among the ties
    {"TopP": 0},
    {"Temperature": 2, "TopK": 6, "TopP": 0.8},
]
ROW = np.float32([1, 0.5, -np.inf, 2, 1, 0, 1.5, -1, 1, 0.75])


@pytest.mark.slow
@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_the_definition_is_that_of_transformers(options):
    processors = pytest.importorskip("transformers.generation.logits_process")
    scores = exact(ROW[None]) / options.get("Temperature", 1)
    scores = processors.TopKLogitsWarper(options.get("TopK", 99))(None, scores)
    scores = processors.TopPLogitsWarper(options.get("TopP", 1))(None, scores)
    assert_equal(probabilities(ROW, **options), scores.softmax(1)[0], 1e-12)


@compiled
@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_frequencies(std, options):
    check_frequencies(std, ROW, 20_000, **options)


@pytest.mark.slow
@compiled
def test_more_ties_than_the_list_of_the_largest_holds(std):
    check_frequencies(std, np.float32([0, 2, *[1] * 30, 0]), 20_000, TopK=2)


@pytest.mark.slow
@compiled
def test_frequencies_in_a_long_row(std):
    row = floats(20_001, dtype="BF16")
    row[[0, 8192, 16384, 8200, 20_000]] = [9, 10, 9, 8, 9]
    for options in ({}, {"TopK": 4, "TopP": 0.9}):
        check_frequencies(std, scattered(row), 400, **options)


@pytest.mark.devices("reference", "gpu")
@pytest.mark.parametrize("dtype", ["F16", "F64", "F8E4M3"])
def test_greedy_takes_the_first_of_the_largest(std, dtype):
    x = (-1 - abs(floats(2, 1, 300))).astype(TYPES[dtype])
    x[0, 0, [70, 299]], x[1, 0, 299] = -0.5, 9 if dtype == "F8E4M3" else np.inf
    assert_equal(std.Sample(x, 0, Temperature=0), [[70], [299]])
    assert_equal(std.Sample(x, 0, Temperature=0.001, TopP=0.1), [[299], [299]])


@compiled
def test_a_seed_and_a_draw_fix_the_tokens(std):
    x = floats(20, 10)
    tokens = std.Sample(x, 1, TopP=0.9, Draw=5)
    assert_equal(tokens, standard_library("reference").Sample(x, 1, TopP=0.9, Draw=5))
    assert (tokens != std.Sample(x, 2, TopP=0.9, Draw=5)).any()
    assert (tokens != std.Sample(x, 1, TopP=0.9, Draw=6)).any()
    assert std.Sample(x[:0], 1).shape == (0,)
    assert std.Sample(x[0], 1) == std.Sample(x[:1], 1)[0]


@pytest.mark.devices("reference", "gpu")
@pytest.mark.parametrize("row", [[0, np.nan], [-np.inf, -np.inf]], ids=str)
def test_a_row_with_no_distribution(std, row):
    with pytest.raises(tb.TileBasicError, match="no NAN, and must not be all -INF"):
        std.Sample(np.float32([row]), 0)


@compiled
def test_a_temperature_beyond_f32_draws_any_token_that_is_not_masked(std):
    logits = np.tile(np.float32([0, -np.inf, 50, 0]), (200, 1))
    assert set(std.Sample(logits, 5, 1e300)) == {0, 2, 3}
