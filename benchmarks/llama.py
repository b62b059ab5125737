"""programs/llama.tbas beside `transformers` and llama.cpp: one sequence, greedy, after warm-up."""

import json
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from benchmarks.kernels import program
from benchmarks.table import Row
from benchmarks.timing import best_times

PROMPT_LENGTH, NEW_TOKENS = 32, 64
_SIZES = "vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads"
_SIZES += " num_key_value_heads tie_word_embeddings"
SHAPES = {
    "135m": dict(zip(_SIZES.split(), (49152, 576, 1536, 30, 9, 3, True), strict=True)),
    "8b": dict(zip(_SIZES.split(), (128256, 4096, 14336, 32, 32, 8, False), strict=True)),
}


def random_model(
    torch_device: str = "cpu", dtype: torch.dtype = torch.bfloat16, **sizes: Any
) -> Any:
    """A Llama with seeded weights, large enough for the next token to depend on the whole text."""
    from transformers import AutoModelForCausalLM, LlamaConfig

    torch.manual_seed(0)
    sizes = {"rope_theta": 1e5, "rms_norm_eps": 1e-5} | sizes
    config = LlamaConfig(**sizes, initializer_range=sizes["hidden_size"] ** -0.5)
    with torch.device(torch_device):
        model = AutoModelForCausalLM.from_config(config, dtype=dtype).eval().requires_grad_(False)
    for weights in model.parameters():
        if weights.ndim == 1:
            weights += 0.1 * torch.randn_like(weights)
    return model


def greedy(model: Any, prompt: Tensor, count: int) -> list[int]:
    """The peer's leanest loop, which is quicker than its `generate`."""
    from transformers import DynamicCache

    tokens, cache, chosen = prompt[None], DynamicCache(config=model.config), []
    with torch.inference_mode():
        for _ in range(count):
            step = model(tokens, None, None, cache, use_cache=True, logits_to_keep=1)
            tokens = step.logits.argmax(-1)
            chosen.append(tokens[0])
    return torch.cat(chosen).tolist()


def graphed(model: Any, prompt: Tensor, count: int) -> Callable[[], list[int]]:
    """The same loop, with a static cache and each step in `torch.compile`'s CUDA graph."""
    from transformers import StaticCache

    cache = StaticCache(model.config, max_cache_len=len(prompt) + count)

    def step(tokens: Tensor) -> Tensor:
        return model(tokens, None, None, cache, logits_to_keep=1).logits.argmax(-1)

    compiled = torch.compile(step, mode="reduce-overhead", fullgraph=True)

    @torch.no_grad()
    def run() -> list[int]:
        cache.reset()
        chosen = [step(prompt[None])]
        while len(chosen) < count:
            chosen.append(compiled(chosen[-1]).clone())
        return torch.cat(chosen).flatten().tolist()

    return run


def arguments_for(model: Any, matrix: Callable[[Tensor], tuple[Tensor, ...]]) -> tuple[Any, Tensor]:
    """What `LoadModel` would give for the model's file, and the rotary frequencies."""
    body = model.model

    def stacks(*names: str) -> tuple[Tensor, ...]:
        joined = (torch.cat([x.get_submodule(n).weight for n in names]) for x in body.layers)
        return tuple(map(torch.stack, zip(*map(matrix, joined), strict=True)))

    tables = dict.fromkeys((body.embed_tokens.weight, model.lm_head.weight))
    weights = (
        torch.stack([*tables]),
        torch.stack([gain for gain in body.parameters() if gain.ndim == 1]),
        stacks("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
        stacks("self_attn.o_proj"),
        stacks("mlp.gate_proj", "mlp.up_proj"),
        stacks("mlp.down_proj"),
        model.config.num_key_value_heads,
    )
    return weights, body.rotary_emb.inv_freq.double()


def check_tokens(model: Any, prompt: Tensor, tokens: list[int]) -> None:
    """Each must be the peer's likeliest after those before it, to within the peer's rounding."""
    text = torch.cat((prompt, prompt.new_tensor(tokens)))
    with torch.inference_mode():
        logits = model(text[None, :-1], logits_to_keep=len(tokens)).logits[0].float()
    shortfall = logits.amax(1) - logits.gather(1, text[-len(tokens) :, None])[:, 0]
    if shortfall.max() > (1e-3 if model.dtype == torch.float32 else 0.3) * logits.std():
        raise AssertionError("our tokens differ from the peer's")


def llama_cpp_seconds(model: Any, threads: int) -> float:
    """By `llama-bench`, on F16 weights. It feeds random tokens, so its answer is not checked."""
    import gguf

    config = model.config
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    with tempfile.TemporaryDirectory() as folder:
        file = gguf.GGUFWriter(Path(folder, "model.gguf"), "llama")
        file.add_tokenizer_model("none")
        file.add_vocab_size(config.vocab_size)
        file.add_context_length(config.max_position_embeddings)
        file.add_embedding_length(config.hidden_size)
        file.add_feed_forward_length(config.intermediate_size)
        file.add_block_count(config.num_hidden_layers)
        file.add_head_count(config.num_attention_heads)
        file.add_head_count_kv(config.num_key_value_heads)
        file.add_layer_norm_rms_eps(config.rms_norm_eps)
        for name, weights in model.named_parameters():
            array = (weights.half() if weights.ndim > 1 else weights.float()).numpy()
            file.add_tensor(names.get_name(name, try_suffixes=(".weight",)), array)
        file.write_header_to_file(), file.write_kv_data_to_file(), file.write_tensors_to_file()
        file.close()
        command = ["llama-bench", "-m", file.path, "-t", threads, "-p", 0, "-n", 0, "-r", 2]
        command += ["-pg", f"{PROMPT_LENGTH},{NEW_TOKENS - 1}", "-o", "json"]
        printed = subprocess.run(list(map(str, command)), capture_output=True, check=True).stdout
    return min(json.loads(printed)[0]["samples_ns"]) / 1e9


def tokens_per_second(
    shape: str, torch_device: str, rounds: int, device: Any = None, compiles: bool = False
) -> list[Row]:
    """Each side's best run, from the prompt to the new tokens in a Python list."""
    ours, std = program("llama", device), program("std", device)
    model = random_model(torch_device, **SHAPES[shape])
    prompt = torch.randint(model.config.vocab_size, (PROMPT_LENGTH,)).to(torch_device)

    def generate(matrix: Callable[[Tensor], tuple[Tensor, ...]]) -> Callable[[], list[int]]:
        arguments = arguments_for(model, matrix)
        return lambda: ours.Generate(prompt, NEW_TOKENS, *arguments).tolist()

    mine = {"tilebasic": generate(lambda w: (w,))}
    mine["ours_4bit"] = generate(lambda w: std.QuantiseI4(w.T, 32))
    peers = {"transformers": partial(greedy, model, prompt, NEW_TOKENS)}
    if torch_device == "cpu":
        model = random_model(**SHAPES[shape]).float()
        peers["transformers in F32"] = partial(greedy, model, prompt, NEW_TOKENS)
    if compiles:
        peers["torch.compile"] = graphed(model, prompt, NEW_TOKENS)
        check_tokens(model, prompt, peers["torch.compile"]())
    check_tokens(model, prompt, mine["tilebasic"]())
    mine["ours_4bit"]()
    times = best_times(mine | peers, rounds, least_calls=1)
    if torch_device == "cpu" and shutil.which("llama-bench"):
        times["llama.cpp"] = llama_cpp_seconds(model, torch.get_num_threads())
    rows = [
        Row(f"llama_{shape}", name, seconds * 1e3, NEW_TOKENS / seconds, "tokens/s")
        for name, seconds in times.items()
    ]
    rows[0].ratios = {row.candidate: row.ms / rows[0].ms for row in rows[2:]}
    rows[1].note = "an easier problem"
    return rows
