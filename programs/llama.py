"""Chats with a Llama-family model by llama.tbas. It needs an extra: pip install ".[llama]"."""

import argparse
import json
import math
from datetime import datetime
from pathlib import Path

import numpy as np
from huggingface_hub import snapshot_download
from jinja2 import TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import tilebasic as tb

SUPPORTED = {
    "model_type": ("llama",),
    "hidden_act": ("silu", None),
    "attention_bias": (False, None),
    "mlp_bias": (False, None),
    "rope_interleaved": (False, None),
    "partial_rotary_factor": (1, None),
    "quantization_config": (None,),
}


def fetch(model: str) -> Path:
    if Path(model).is_dir():
        return Path(model)
    try:
        files = ["*.json", "model*.safetensors", "chat_template.jinja"]
        return Path(snapshot_download(model, allow_patterns=files))
    except (OSError, ValueError) as error:
        raise OSError(f"{model} is not a folder, and the Hub did not give it: {error}") from None


def read_json(path: Path) -> dict:
    try:
        return json.loads(path.read_text("utf-8-sig"))
    except ValueError as error:
        raise ValueError(f"{path} is not JSON: {error}") from None


def inputs_of(config: dict) -> dict:
    """What llama.tbas cannot tell from the weights."""
    for key, allowed in SUPPORTED.items():
        if config.get(key) not in allowed:
            raise ValueError(f"a model whose {key} is {config.get(key)!r} is not supported")
    width = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    theta = rope.get("rope_theta", config.get("rope_theta", 1e4))
    return {
        "HeadWidth": width,
        "Theta": theta,
        "Stretch": stretch(rope, theta ** (np.arange(0, width, 2) / width) * 2 * math.pi),
        "Epsilon": config.get("rms_norm_eps", 1e-6),
        "Longest": config.get("max_position_embeddings", 2048),
        "Depth": config["num_hidden_layers"],
        "Tied": bool(config.get("tie_word_embeddings", True)),
    }


def stretch(rope: dict, wavelengths: np.ndarray) -> float | np.ndarray:
    match rope.get("rope_type", rope.get("type", "default")):
        case "default":
            return 1
        case "linear":
            return rope["factor"]
        case "llama3":  # long waves are stretched, short ones are not, and those between are mixed
            turns = rope["original_max_position_embeddings"] / wavelengths
            kept = np.interp(turns, (rope["low_freq_factor"], rope["high_freq_factor"]), (0, 1))
            return 1 / (kept + (1 - kept) / rope["factor"])
        case other:
            raise ValueError(f"a model whose rope_type is {other!r} is not supported")


def prompt_for(folder: Path, tokenizer: Tokenizer, messages: list[dict]) -> list[int]:
    """By the model's chat template. A model with none continues the text as it is."""
    settings, file = read_json(folder / "tokenizer_config.json"), folder / "chat_template.jinja"
    template = file.read_text("utf-8") if file.exists() else settings.get("chat_template")
    if isinstance(template, list):
        template = {entry["name"]: entry["template"] for entry in template}["default"]
    if not template:
        return tokenizer.encode("\n".join(message["content"] for message in messages)).ids

    def refuse(message: str) -> None:
        raise TemplateError(message)

    jinja = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    jinja.globals |= {"raise_exception": refuse, "strftime_now": datetime.now().strftime}
    special = {
        name: token["content"] if isinstance(token, dict) else token
        for name, token in settings.items()
        if name.endswith("_token")
    }
    text = jinja.from_string(template).render(
        messages=messages, add_generation_prompt=True, **special
    )
    return tokenizer.encode(text, add_special_tokens=False).ids


def chat(options: argparse.Namespace) -> None:
    folder = fetch(options.model)
    config, generation = read_json(folder / "config.json"), folder / "generation_config.json"
    inputs = inputs_of(config)
    described = (config, read_json(generation) if generation.exists() else {})
    ends = {end for each in described for end in np.ravel(each.get("eos_token_id", ()))}
    tokenizer = Tokenizer.from_str(json.dumps(read_json(folder / "tokenizer.json")))
    said = (("system", options.system), ("user", options.text))
    messages = [{"role": role, "content": text} for role, text in said if text is not None]
    tokens, stream = prompt_for(folder, tokenizer, messages), DecodeStream(skip_special_tokens=True)

    def show(token: int) -> bool:
        if token not in ends:
            print(stream.step(tokenizer, int(token)) or "", end="", flush=True)
        return token in ends

    weights, shards = folder / "model.safetensors", folder / "model.safetensors.index.json"
    room = max(inputs["Longest"] - len(tokens) + 1, 1)
    inputs |= {
        "Weights": str(shards if shards.exists() else weights),
        "Tokens": np.array(tokens, np.int64),
        "Count": min(512, room) if options.count is None else options.count,
        "Temperature": options.temperature,
        "TopK": options.top_k,
        "TopP": options.top_p,
        "Seed": options.seed,
        "Bits": options.bits,
        "Stops": show,
    }
    tb.run(Path(__file__).with_suffix(".tbas"), options.device, inputs)
    print()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("text", help="what to say to the model")
    add("--system", help="a system prompt, in place of the model's own")
    add("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a Hub name, or a folder")
    add("--count", type=int, help="the most tokens in the reply (default: 512)")
    add("--temperature", type=float, default=0.0, help="above 0, tokens are sampled")
    add("--top-k", type=int, default=0, help="sample from only this many of the likeliest")
    add("--top-p", type=float, default=1.0, help="sample from only this share of the probability")
    add("--seed", type=int, default=0)
    add("--bits", type=int, choices=(16, 4), default=16, help="4 quantises the layers' weights")
    add("--device", choices=("gpu", "cpu", "reference"))
    try:
        chat(parser.parse_args())
    except KeyError as error:
        parser.exit(1, f"the model's configuration has no {error}\n")
    except (tb.TileBasicError, OSError, ValueError, TemplateError) as error:
        parser.exit(1, f"{error}\n")
    except KeyboardInterrupt:
        parser.exit(130, "\n")
