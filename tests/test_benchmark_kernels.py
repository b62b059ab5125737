import numpy as np
import pytest

from benchmarks.cases import CASES, ODD, RAGGED
from benchmarks.kernels import program


@pytest.mark.devices("reference", "gpu")
@pytest.mark.parametrize("name", CASES)
def test_right_at_odd_sizes(name, device):
    CASES[name].check(ODD, device)


@pytest.mark.devices("gpu")
@pytest.mark.parametrize("name", CASES)
def test_right_and_the_same_each_time_at_ragged_sizes(name, device):
    CASES[name].check(RAGGED, device, repeats=20)


def test_the_field_still_loads_and_runs():
    x = np.random.default_rng(0).standard_normal((3, 20), np.float32)
    values, places = program("serving", "reference").RowSort(x, Warps=4)
    assert (values == np.sort(x)).all() and (places == np.argsort(x)).all()
    assert np.allclose(program("training", "reference").ColumnSums(x, 2, 2, 8), x.sum(0), atol=1e-6)
