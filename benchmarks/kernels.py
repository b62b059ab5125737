"""Our kernels, loaded as a user would load them."""

from functools import cache
from pathlib import Path
from typing import Any

import tilebasic as tb
from tilebasic.api import standard_library

PROGRAMS = Path(__file__).parent.parent / "programs"
# The rest are the sample programs.
OWN = ("variations", "training", "serving", "everyday", "loops", "stencils")


def path_of(name: str) -> Path:
    return (Path(__file__).parent if name in OWN else PROGRAMS) / f"{name}.tbas"


@cache
def program(name: str, device: Any = None) -> Any:
    """`name` may also be "std", since `tb.std` itself cannot be given a device."""
    if name == "std":
        return standard_library(device)
    return tb.load(path_of(name), device=device)
