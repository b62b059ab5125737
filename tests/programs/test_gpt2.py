import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

import tilebasic as tb
from benchmarks.gpt2 import greedy, random_model
from benchmarks.kernels import path_of
from tests.command import tilebasic

GPT2, MODEL = path_of("gpt2"), "distilbert/distilgpt2"
TINY = {"n_layer": 2, "n_embd": 128, "n_head": 2, "vocab_size": 301, "n_positions": 120}
TINY |= {"bos_token_id": 0, "eos_token_id": 0}

# A child's peak would include this process's memory at the fork, but not a grandchild's.
PEAK_KB = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def python(*arguments):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.check_output(command, cwd=GPT2.parents[1], text=True)


def command_line(folder, weights, prompt, count):
    np.save(folder / "prompt.npy", np.asarray(prompt))
    inputs = (f"Weights={weights}", f"Tokens={folder / 'prompt.npy'}", f"Count={count}")
    flags = [word for given in inputs for word in ("--input", given)]
    return [GPT2, *flags, "--output", f"Generated={folder / 'new.npy'}"]


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    return random_model(folder, **TINY), folder / "model.safetensors"


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="peak memory is counted as Linux does")
def test_the_published_model_says_what_transformers_says_in_bounded_memory(tmp_path):
    from huggingface_hub import hf_hub_download
    from transformers import AutoTokenizer, GPT2LMHeadModel

    prompt = AutoTokenizer.from_pretrained(MODEL)("Alan Turing was born in", return_tensors="pt")
    peer = GPT2LMHeadModel.from_pretrained(MODEL)
    expected = peer.generate(**prompt, max_new_tokens=20, do_sample=False)[0, -20:]
    weights = Path(hf_hub_download(MODEL, "model.safetensors"))
    arguments = command_line(tmp_path, weights, prompt.input_ids[0], 20)
    peak = python("-c", PEAK_KB, sys.executable, "-m", "tilebasic", *arguments, "--device", "cpu")
    assert np.load(tmp_path / "new.npy").tolist() == expected.tolist()
    assert int(peak) * 1024 < 2 * weights.stat().st_size + 500e6


@pytest.mark.gpu
def test_a_full_size_model_on_the_gpu(tmp_path):
    peer, ours = random_model(tmp_path), tb.load(GPT2, device="gpu")
    weights = ours.LoadModel(str(tmp_path / "model.safetensors"))
    for length in (1, 8, 150):
        prompt = torch.randint(50257, (length,))
        expected = greedy(peer, prompt, 20).tolist()
        assert len(set(expected)) > 5
        assert ours.Generate(prompt, 20, *weights).tolist() == expected


@pytest.mark.slow
@pytest.mark.devices("cpu", "gpu")
def test_a_longer_text_compiles_nothing_new(device, tiny):
    (peer, file), ours, prompt = tiny, tb.load(GPT2, device=device), torch.arange(19) * 7
    weights = ours.LoadModel(str(file))
    ours.Generate(prompt, 2, *weights)
    with mock.patch.object(type(device), "compile", side_effect=AssertionError("compiled")):
        tokens = ours.Generate(prompt, 100, *weights).tolist()
    assert tokens == greedy(peer, prompt, 100).tolist() and len(set(tokens)) > 5


@pytest.mark.slow
@pytest.mark.devices("sm_90a", "gpu")
def test_only_the_tokens_leave_the_device(device, tmp_path):
    peer = random_model(tmp_path, **TINY | {"n_layer": 1, "n_embd": 64, "n_head": 1})
    ours, prompt = tb.load(GPT2, device=device), torch.tensor([5])
    weights = ours.LoadModel(str(tmp_path / "model.safetensors"))
    with mock.patch.object(device.memory, "download", wraps=device.memory.download) as download:
        assert ours.Generate(prompt, 2, *weights).tolist() == greedy(peer, prompt, 2).tolist()
    assert [call.args[2] for call in download.call_args_list] == [2 * 8]


def test_half_precision_weights_whose_names_have_no_prefix(tmp_path):
    peer = random_model(tmp_path, **TINY).half()
    save_file(peer.transformer.state_dict(), tmp_path / "bare.safetensors")
    arguments = command_line(tmp_path, tmp_path / "bare.safetensors", [[3, 1, 4]], 4)
    assert tilebasic(*arguments, "--device", "reference") == (0, "", "")
    expected = greedy(peer.float(), torch.tensor([3, 1, 4]), 4)
    assert np.load(tmp_path / "new.npy").tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("prompt", "count", "complaint"),
    [
        ([1], 121, "at most 120 tokens"),
        ([1], -1, "Count must be"),
        (np.zeros(0, int), 1, "at least one id"),
        ([301], 1, "301 along axis 0 of Words"),
    ],
)
def test_bad_inputs_are_named(tmp_path, tiny, prompt, count, complaint):
    result = tilebasic(*command_line(tmp_path, tiny[1], prompt, count), "--device", "reference")
    assert result.status == 1 and complaint in result.err


def test_the_python_front_turns_text_into_tokens_and_back(tiny, capsys, monkeypatch):
    import runpy

    from tokenizers import Tokenizer, models, pre_tokenizers

    peer, file = tiny
    tokenizer = Tokenizer(models.WordLevel({f"w{n}": n for n in range(301)}, "w0"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(file.with_name("tokenizer.json")))
    options = ["--model", str(file.parent), "--count", "3", "--device", "reference"]
    monkeypatch.setattr(sys, "argv", ["gpt2.py", "w7 w9", *options])
    runpy.run_path(str(GPT2.with_suffix(".py")))
    expected = [7, 9, *greedy(peer, torch.tensor([7, 9]), 3).tolist()]
    assert capsys.readouterr().out.split() == [f"w{n}" for n in expected]
