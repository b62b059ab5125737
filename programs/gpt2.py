"""Continues a text with gpt2.tbas. It needs an extra: pip install ".[gpt2]"."""

import argparse
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import tilebasic as tb

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("text")
parser.add_argument("--count", type=int, default=20, help="how many tokens to add")
parser.add_argument("--model", default="distilbert/distilgpt2", help="a Hub name, or a folder")
parser.add_argument("--device", choices=("gpu", "cpu", "reference"))
options = parser.parse_args()


def fetch(name: str) -> str:
    local = Path(options.model, name)
    try:
        return str(local) if local.exists() else hf_hub_download(options.model, name)
    except (OSError, ValueError) as error:
        raise OSError(f"there is no file {local}, and the Hub did not give one: {error}") from None


try:
    tokenizer = Tokenizer.from_file(fetch("tokenizer.json"))
    tokens = np.array(tokenizer.encode(options.text).ids, np.int64)
    model = tb.load(Path(__file__).with_suffix(".tbas"), options.device)
    generated = model.Generate(tokens, options.count, *model.LoadModel(fetch("model.safetensors")))
except (tb.TileBasicError, OSError, ValueError) as error:
    parser.exit(1, f"{error}\n")
print(tokenizer.decode([*tokens, *generated]))
