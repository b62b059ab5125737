"""The compiled packages that some platforms lack, and what to say when one is needed.

A browser has none of them, and an Intel Mac has no llvmlite. So each is imported only by the
feature that uses it, and `TileBasicError.of` explains an import that fails.
"""

import sys
from typing import NamedTuple


class Package(NamedTuple):
    name: str  # for pip
    features: str


PACKAGES = {  # by the name that is imported
    "llvmlite": Package("llvmlite", "the cpu and gpu devices, EXPLAIN and --dump"),
    "ml_dtypes": Package("ml_dtypes", "element types that NumPy lacks, such as BF16 and F8E4M3"),
    "PIL": Package("pillow", "reading a PNG file, or drawing in one"),
    "safetensors": Package("safetensors", "reading .safetensors files"),
}


def is_installed(module: str) -> bool:
    """Without importing it."""
    from importlib.util import find_spec

    return sys.modules[module] is not None if module in sys.modules else bool(find_spec(module))


def missing_module(error: BaseException) -> str | None:
    """The key in `PACKAGES`, if the error is that one of them is not installed."""
    module = (error.name or "").partition(".")[0] if isinstance(error, ModuleNotFoundError) else ""
    return module if module in PACKAGES else None


def explain_missing(module: str) -> tuple[str, str]:
    """A message and a hint."""
    name, features = PACKAGES[module]
    if sys.platform == "emscripten":
        hint = "for the full TileBASIC, run `pip install .` in a copy of its source"
        return f"a browser has no {name}, which is needed for {features}", hint
    hint = f"run `pip install {name}`, or take it from conda-forge if pip has no wheel of it"
    return f"{name} is not installed, and is needed for {features}", hint
