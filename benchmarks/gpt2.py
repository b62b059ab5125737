"""programs/gpt2.tbas beside `transformers` in eager mode: one device, F32, after warm-up."""

import tempfile
from pathlib import Path
from typing import Any

import torch

from benchmarks.kernels import program
from benchmarks.table import Row
from benchmarks.timing import best_times

PROMPT_LENGTH, NEW_TOKENS = 8, 20


def random_model(folder: Path, **sizes: int) -> Any:
    """A GPT-2 of distilgpt2's shape with seeded weights, also saved in `folder`."""
    from transformers import GPT2Config, GPT2LMHeadModel

    torch.manual_seed(0)
    model = GPT2LMHeadModel(GPT2Config(**{"n_layer": 6} | sizes)).eval()
    with torch.no_grad():
        for name, weights in model.named_parameters():
            # As first made it has no biases, and only ever repeats its last token.
            if weights.ndim == 1:
                weights += 0.05 * torch.randn_like(weights)
            elif ".h." in name:
                weights *= 3
    model.save_pretrained(folder)
    return model


def greedy(model: Any, prompt: torch.Tensor, count: int) -> torch.Tensor:
    """The peer's leanest loop, which is quicker than its `generate`."""
    from transformers import DynamicCache

    tokens, cache, chosen = prompt[None], DynamicCache(config=model.config), []
    with torch.inference_mode():
        for _ in range(count):
            tokens = model(tokens, cache, use_cache=True, logits_to_keep=1).logits.argmax(-1)
            chosen.append(tokens[0])
    return torch.cat(chosen)


def tokens_per_second(torch_device: str, rounds: int, device: Any = None) -> Row:
    """Each side's best run, from the prompt to the new tokens in a Python list."""
    ours = program("gpt2", device)
    with tempfile.TemporaryDirectory() as folder:
        model = random_model(Path(folder)).to(torch_device)
        loaded = ours.LoadModel(str(Path(folder, "model.safetensors")))
    weights = [torch.from_numpy(array).to(torch_device) for array in loaded]
    prompt = torch.randint(model.config.vocab_size, (PROMPT_LENGTH,)).to(torch_device)
    calls = {
        "ours": lambda: ours.Generate(prompt, NEW_TOKENS, *weights).tolist(),
        "theirs": lambda: greedy(model, prompt, NEW_TOKENS).tolist(),
    }
    if calls["ours"]() != calls["theirs"]():
        raise AssertionError("our tokens differ from the peer's")
    mine, theirs = best_times(calls, rounds, least_calls=1).values()
    ratios = {"transformers": theirs / mine}
    return Row("gpt2", "tilebasic", mine * 1e3, NEW_TOKENS / mine, "tokens/s", ratios=ratios)
