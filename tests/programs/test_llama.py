import json
import runpy
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

import tilebasic as tb
from benchmarks.kernels import path_of
from benchmarks.llama import greedy, random_model
from tests.command import tilebasic
from tests.programs.test_gpt2 import PEAK_KB, command_line, python

LLAMA, MODEL = path_of("llama"), "HuggingFaceTB/SmolLM2-135M-Instruct"
TINY = {"vocab_size": 301, "hidden_size": 128, "intermediate_size": 160, "num_hidden_layers": 2}
TINY |= {"num_attention_heads": 2, "num_key_value_heads": 1, "tie_word_embeddings": False}


def saved(folder, shard="1GB", **sizes):
    """The peer computes in F32, as we do, with the BF16 weights of the file."""
    model = random_model(**TINY | sizes)
    model.save_pretrained(folder, max_shard_size=shard)
    return model.float()


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    return saved(folder), folder / "model.safetensors"


def generated(weights, prompt, count, device="cpu", **inputs):
    inputs |= {"Weights": str(weights), "Tokens": np.asarray(prompt), "Count": count}
    return tb.run(LLAMA, device, inputs)["Generated"].tolist()


def front(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["llama.py", *map(str, arguments), "--device", "cpu"])
    runpy.run_path(str(LLAMA.with_suffix(".py")), run_name="__main__")


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="peak memory is counted as Linux does")
def test_the_published_model_says_what_transformers_says(tmp_path, monkeypatch, capsys):
    from huggingface_hub import hf_hub_download
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer, question = AutoTokenizer.from_pretrained(MODEL), "Why is the sky blue? 天空"
    messages = [{"role": "user", "content": question}]
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    peer = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    expected = greedy(peer, torch.tensor(prompt), 24)
    weights = Path(hf_hub_download(MODEL, "model.safetensors"))
    arguments = [LLAMA, *command_line(tmp_path, weights, prompt, 24)[1:], "--device", "cpu"]
    peak = python("-c", PEAK_KB, sys.executable, "-m", "tilebasic", *arguments)
    assert np.load(tmp_path / "new.npy").tolist() == expected
    assert int(peak) * 1024 < weights.stat().st_size + 300e6

    capsys.readouterr()
    front(monkeypatch, question, "--count", 24)
    assert capsys.readouterr().out == tokenizer.decode(expected) + "\n"
    front(monkeypatch, "What is the capital of France?", "--count", 12, "--bits", 4)
    assert "Paris" in capsys.readouterr().out


@pytest.mark.devices("cpu", "gpu")
def test_nothing_is_compiled_after_the_second_token(device, tiny):
    (peer, file), prompt, seen = tiny, torch.arange(19) * 7, []
    refusal = mock.patch.object(type(device), "compile", side_effect=AssertionError("compiled"))

    def watch(token):
        seen.append(token)
        if len(seen) == 2:
            refusal.start()
        return False

    try:
        tokens = generated(file, prompt, 600 if device.name == "gpu" else 70, device, Stops=watch)
    finally:
        refusal.stop()
    assert seen == tokens and len(set(tokens)) > 5
    assert tokens[:70] == greedy(peer, prompt, 70)


@pytest.mark.slow
@pytest.mark.devices("cpu", "gpu")
def test_sampling_follows_its_seed_and_its_limits(device, tiny):
    (peer, file), prompt = tiny, list(range(19))
    first, again, other = (
        generated(file, prompt, 9, device, Temperature=1.5, TopK=3, Seed=seed) for seed in (1, 1, 2)
    )
    assert first == again != other
    likeliest = peer(torch.tensor([prompt + first])).logits[0, -10:-1].topk(3).indices
    assert all(token in row for token, row in zip(first, likeliest.tolist(), strict=True))


@pytest.mark.slow
def test_the_front_reads_a_sharded_llama_3_and_stops_at_its_end(tmp_path, monkeypatch, capsys):
    from tokenizers import Tokenizer, models, pre_tokenizers

    rope = {"rope_type": "llama3", "rope_theta": 500.0, "factor": 8.0, "low_freq_factor": 1.0}
    rope |= {"high_freq_factor": 4.0, "original_max_position_embeddings": 64}
    sizes = {"head_dim": 48, "rope_parameters": rope, "rope_theta": 500.0, "rms_norm_eps": 0.1}
    peer = saved(tmp_path, "200KB", **sizes)
    tokenizer = Tokenizer(models.WordLevel({f"w{n}": n for n in range(301)}, "w0"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    template = "{{ bos_token }} {% for m in messages %}{{ m.content }} {% endfor %}w5"
    settings = {"chat_template": template, "bos_token": {"content": "w1"}}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    expected = greedy(peer, torch.tensor([1, *range(10, 50), 5]), 12)
    end = max(expected, key=expected.index)  # the last that is no repeat
    (tmp_path / "generation_config.json").write_text(json.dumps({"eos_token_id": [end]}))
    front(monkeypatch, " ".join(f"w{n}" for n in range(10, 50)), "--model", tmp_path)
    reply = expected[: expected.index(end)]
    assert len(reply) >= 5 and capsys.readouterr().out.split() == [f"w{n}" for n in reply]


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"model_type": "qwen2"}, "model_type is 'qwen2' is not supported"),
        ({"attention_bias": True}, "attention_bias is True"),
        ({"rope_parameters": {"rope_type": "yarn"}}, "rope_type is 'yarn'"),
        ({}, "tokenizer.json"),
    ],
)
def test_the_front_names_what_it_cannot_use(tiny, tmp_path, monkeypatch, capsys, change, complaint):
    config = json.loads(tiny[1].with_name("config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | change))
    with pytest.raises(SystemExit):
        front(monkeypatch, "hello", "--model", tmp_path)
    assert complaint in capsys.readouterr().err


LAYER = "model.layers.1."


@pytest.mark.parametrize(
    ("change", "inputs", "complaint"),
    [
        ({LAYER + "mlp.up_proj.weight": None}, {}, f'no array called "{LAYER}mlp.up_proj.weight"'),
        ({LAYER + "mlp.down_proj.weight": (128, 9)}, {}, "down_proj.weight has 9 along axis 1"),
        ({"model.norm.weight": (128, 1)}, {}, "model.norm.weight has 2 axes, not 1"),
        ({LAYER + "self_attn.q_proj.bias": (128,)}, {}, f"a Llama has no {LAYER}self_attn.q_proj"),
        ({"lm_head.weight": None}, {"Tied": 0}, 'no array called "lm_head.weight"'),
        ({}, {"Depth": 3}, 'no array called "model.layers.2.'),
        ({}, {"HeadWidth": 48}, "HeadWidth of 48"),
        ({}, {"Count": 8192}, "needs 8193 positions, but the model has 8192"),
        ({}, {"Count": -1}, "Count must be"),
        ({}, {"Tokens": [301]}, "ids from 0 to 300"),
        ({}, {"Tokens": np.zeros(0, int)}, "at least one id"),
        ({}, {"Bits": 8}, "Bits must be 16 or 4"),
    ],
)
def test_bad_weights_and_inputs_are_named(tiny, tmp_path, change, inputs, complaint):
    weights = load_file(tiny[1]) | {
        name: shape and torch.ones(shape) for name, shape in change.items()
    }
    save_file({n: w for n, w in weights.items() if w is not None}, tmp_path / "w.safetensors")
    inputs = {"Tokens": [1, 2], "Count": 1} | inputs
    first = command_line(
        tmp_path, tmp_path / "w.safetensors", *map(inputs.pop, ("Tokens", "Count"))
    )
    flags = [word for pair in inputs.items() for word in ("--input", "{}={}".format(*pair))]
    result = tilebasic(LLAMA, *first[1:], *flags, "--device", "cpu")
    assert result.status == 1 and complaint in result.err


def test_an_index_names_only_files_beside_it(tmp_path):
    index = tmp_path / "m.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": {"a": "../other.safetensors"}}))
    with pytest.raises(tb.TileBasicError, match="beside it"):
        generated(index, [1], 1)
