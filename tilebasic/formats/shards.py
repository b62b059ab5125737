"""A model in several .safetensors files, as the index beside them lists it."""

import json
from pathlib import Path
from typing import IO

from tilebasic.errors import TileBasicError

SUFFIX = ".safetensors.index.json"


def files_by_name(index: IO[bytes]) -> dict[str, str]:
    """The path of the file that holds each array."""
    files: dict[str, str] = json.load(index)["weight_map"]
    for file in files.values():
        if Path(file).name != file or not file.endswith(".safetensors"):
            raise TileBasicError(
                f"{index.name} names {file}, which is no .safetensors file beside it"
            )
    return {name: str(Path(index.name).with_name(file)) for name, file in files.items()}
