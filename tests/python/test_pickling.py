"""Kernels that go to another process, or into a checkpoint."""

import copy
import io
import multiprocessing
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch

import tilebasic as tb
from tests.stored.make_pickles import Shell
from tests.test_api import ONE_KERNEL, SOURCE


@pytest.fixture(scope="module")
def kernels():
    """They have run, so they hold machine code."""
    kernels = tb.compile(SOURCE, "cpu")
    kernels.Copy(torch.ones(2))
    return kernels


def test_a_spawned_pool_runs_kernels_and_sends_back_their_errors(kernels):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply(kernels.Copy, [np.float32([1, 2])]).tolist() == [1, 2]
        with pytest.raises(tb.TileBasicError, match="unlucky") as caught:
            pool.apply(kernels.Apply, [np.float32([13])])
    assert "ASSERT" in caught.value.span.excerpt()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_data_loaders_forked_worker(kernels):
    loader = torch.utils.data.DataLoader(
        torch.arange(4.0),
        batch_size=2,
        num_workers=1,
        multiprocessing_context="fork",
        collate_fn=lambda rows: kernels.Parts(torch.stack(rows))[1],
    )
    assert [batch.tolist() for batch in loader] == [[1, 0], [3, 2]]


def test_a_saved_model_needs_no_source_file(kernels):
    Path("one.tbas").write_text(ONE_KERNEL)
    model, file, x = torch.nn.Identity(), io.BytesIO(), torch.ones(2)
    model.held = kernels, tb.load("one.tbas", "reference"), tb.std, tb.std.Softmax
    model.held[1](A=x), tb.std.Softmax(x)
    Path("one.tbas").unlink()
    torch.save(model, file)
    own, one, std, softmax = torch.load(io.BytesIO(file.getvalue()), weights_only=False).held
    assert [own.Copy(x).tolist(), one(A=x).tolist()] == [[1, 1], [2, 2]]
    assert std is tb.std and softmax is tb.std.Softmax


def test_imports_are_found_from_another_folder(monkeypatch, tmp_path_factory):
    Path("answer.tbas").write_text("CONST Answer = 42")
    Path("main.tbas").write_text('IMPORT "answer.tbas"\nFUNCTION F()\nRETURN Answer\nEND FUNCTION')
    function = tb.load("main.tbas").F
    monkeypatch.chdir(tmp_path_factory.mktemp("elsewhere"))
    assert pickle.loads(pickle.dumps(function))() == 42


@pytest.mark.parametrize("is_from_a_cell", [False, True])
def test_each_unpickling_reads_the_imports_as_they_now_are(is_from_a_cell):
    text = 'IMPORT "middle.tbas"\nFUNCTION F()\nRETURN Answer\nEND FUNCTION'
    Path("middle.tbas").write_text('IMPORT "answer.tbas"')
    Path("answer.tbas").write_text("CONST Answer = 1")
    shell = Shell()
    shell.run("", text)
    saved = pickle.dumps(shell.user_ns["F"] if is_from_a_cell else tb.compile(text).F)
    assert pickle.loads(saved)() == 1
    assert pickle.loads(saved) is pickle.loads(saved)
    Path("answer.tbas").write_text("CONST Answer = 2")
    assert pickle.loads(saved)() == 2
    Path("answer.tbas").unlink()
    with pytest.raises(tb.TileBasicError, match="cannot read"):
        pickle.loads(saved)


def test_a_constant_from_a_file_is_read_again_too():
    text = 'CONST W = LOADARRAY("w.npy")\nFUNCTION F()\nRETURN W[0]\nEND FUNCTION'
    np.save("w.npy", [1])
    saved = pickle.dumps(tb.compile(text).F)
    assert pickle.loads(saved)() == 1
    np.save("w.npy", [2])
    assert pickle.loads(saved)() == 2


def test_a_later_format_is_refused():
    with pytest.raises(tb.TileBasicError, match="later release"):
        tb.std.__reduce__()[0](99, None, None, None)


def test_a_copy_needs_no_file_again(tmp_path):
    (tmp_path / "half.tbas").write_text("FUNCTION Half(x)\nRETURN x / 2\nEND FUNCTION")
    loaded = tb.compile('IMPORT "half.tbas"')
    (tmp_path / "half.tbas").unlink()
    assert copy.copy(loaded).Half(3) == 1.5


def test_a_cells_constants_and_data_follow_a_changed_cell(capsys):
    shell = Shell()
    shell.run("", "CONST A = 2 : CONST B = A * n : DATA 1, 2 : READ d")
    shell.run("", "FUNCTION F()\nRETURN B\nEND FUNCTION")
    shell.run("", "CONST A = 5 : DATA 3, 4 : READ d : PRINT B")
    assert (capsys.readouterr().out, shell.user_ns["B"], shell.user_ns["d"]) == ("10\n", 10, 3)
    assert pickle.loads(pickle.dumps(shell.user_ns["F"]))() == 10


@pytest.mark.parametrize(
    ("value", "use"),
    [
        ("&HFFFF0000", "I32(-1) AND C"),
        ("ARANGE(3) / 10", "F64(C)[1]"),
        ("MEAN(ARANGE(4) / 10)", "F64(C)"),
        ("(BF16(ONES(2)), TRUE, 1)", "SUM(C[0]) + C[1] + C[2]"),
        ("IDENTITY(2, 3)", "C[1, 2]"),
    ],
)
def test_a_cells_constant_keeps_its_value(value, use):
    shell = Shell()
    shell.run("", f"CONST C = {value}\nFUNCTION F()\nRETURN {use}\nEND FUNCTION")
    function = shell.user_ns["F"]
    assert repr(pickle.loads(pickle.dumps(function))()) == repr(function())
