"""What each release pickled still opens. make_pickles.py says what the samples hold."""

import io
import pickle
from pathlib import Path

import numpy as np
import pytest

import tilebasic as tb
from tests.stored import make_pickles

X = np.float32([1, 2])


class NamesOneFunction(pickle.Unpickler):
    def find_class(self, module, name):
        assert f"{module}.{name}" in ("tilebasic.api.unpickle", "tilebasic.errors.unpickle_error")
        return super().find_class(module, name)


@pytest.fixture(params=["0.2.0", "0.2.0, pickled again", "today"])
def sample(request):
    if request.param == "today":
        make_pickles.main()

    def load(name):
        if request.param == "today":
            return NamesOneFunction(io.BytesIO(Path(f"{name}.pickle").read_bytes())).load()
        held = pickle.loads((Path(__file__).parent / "0.2.0" / f"{name}.pickle").read_bytes())
        if request.param == "0.2.0":
            return held
        return NamesOneFunction(io.BytesIO(pickle.dumps(held))).load()

    return load


def test_files_and_the_library(sample):
    double, file, add_one, std, sum_all = sample("files")
    assert [double(X).tolist(), file.Double(X).tolist()] == [[2, 4], [2, 4]]
    assert add_one(A=X).tolist() == [2, 3]
    assert std is tb.std and sum_all is tb.std.SumAll


def test_a_file_with_imports():
    """The sample names /samples/outer.tbas, which becomes a relative path of the same length."""
    held = (Path(__file__).parent / "0.2.0" / "imports.pickle").read_bytes()
    Path("_samples").mkdir()
    for name, text in make_pickles.FILES.items():
        Path("_samples", name).write_text(text)
    assert pickle.loads(held.replace(b"/samples", b"_samples"))(1) == 108


def test_errors(sample):
    syntax, incomplete, missing, in_cell = errors = sample("errors")
    assert all(isinstance(error, tb.TileBasicError) for error in errors)
    assert syntax.span.excerpt() == "  x = )\n      ^"
    assert "IF" in incomplete.message
    assert isinstance(missing, AttributeError) and "Triple" in missing.message
    assert str(in_cell).startswith("<prompt>:1:7: error: q has no value")


@pytest.mark.parametrize("name", ["cells", "cells-run"])
def test_kernels_from_cells(sample, name):
    held = sample(name)
    assert held["Alone"](X).tolist() == [2, 4]
    assert held["Helped"](X).tolist() == [3, 6]
    assert held["Importing"](X).tolist() == [308, 608]
    assert held["Summed"](X) == 6
    assert held["Kinds"](X) == (2.5, 3, 0.5, 3, 6, 3)
    assert held["First"]() == 5
    assert name == "cells" or held["Looked"](1) == 1 + 4
