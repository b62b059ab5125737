"""`tilebasic doctor`: what is installed, and whether each device can run a kernel."""

import os
import platform
import re
from collections.abc import Callable, Iterator
from functools import partial
from importlib import metadata

import numpy as np

from tilebasic import api
from tilebasic.atomic import check_writable, writing
from tilebasic.devices.cuda.discovery import driver_mismatch, driver_version, why_no_gpu
from tilebasic.errors import TileBasicError
from tilebasic.folders import cache_folder
from tilebasic.runtime.devices import find_device, why_no_compiler

_NEEDED = "numpy llvmlite lark ml_dtypes pillow platformdirs prompt_toolkit rich safetensors"
_FOR_A_GPU = "cuda-bindings cuda-pathfinder nvidia-nvvm"
_OPTIONAL = "nvidia-cuda-nvcc nvidia-cuda-nvdisasm nvidia-cuda-tileiras torch jax ipython"
_TRIAL = """
KERNEL Trial(X(N), OUT Y(N))
  TILE X(32), Y(32)
  Y(BID) = TAN(X(BID))
END KERNEL
"""  # on a GPU, TAN needs libdevice too


def examine(version: str) -> int:
    """The status is 1 if something that is there does not work. Having no GPU is not a fault."""
    status = 0
    for label, text in _versions(version):
        print(f"{label:<11}{text}")
    checks: dict[str, Callable[[], str]] = {
        "cache": _try_cache,
        "reference": partial(_try_device, "reference"),
        "cpu": partial(_try_device, "cpu"),
        "gpu": _try_gpus,
        "tileir": _try_tileir,
        "default": _default_device,
    }
    for label, check in checks.items():
        try:
            text = check()
        except Exception as failure:
            error, status = TileBasicError.of(failure), 1
            text = f"FAILS: {error.message}" + f" ({error.hint})" * bool(error.hint)
        print(f"{label:<11}" + text.replace("\n", "\n" + " " * 11), flush=True)
    return status


def _versions(version: str) -> Iterator[tuple[str, str]]:
    yield "tilebasic", f"{version}, in {os.path.dirname(__file__)}"
    yield "python", f"{platform.python_version()}, on {platform.platform()}"
    for label, names in (("packages", _NEEDED), ("for a GPU", _FOR_A_GPU), ("optional", _OPTIONAL)):
        yield label, ", ".join(map(_version_of, names.split()))
    shown = (name for name in os.environ if re.match("TILEBASIC_|CUDA_VISIBLE_DEVICES$", name))
    yield "settings", " ".join(f"{name}={os.environ[name]}" for name in shown) or "none"


def _version_of(package: str) -> str:
    try:
        return f"{package} {metadata.version(package)}"
    except metadata.PackageNotFoundError:
        return f"no {package}"


def _try_cache() -> str:
    folder = cache_folder()
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
    check_writable(folder / "trial")
    return str(folder)


def _default_device() -> str:
    reason = why_no_compiler()
    return find_device().name + f", since {reason}" * bool(reason)


def _try_device(name: str, ordinal: int = 0) -> str:
    if name != "reference" and (reason := why_no_compiler()):
        return f"not usable: {reason}"
    device, x = find_device(name, ordinal), np.linspace(-1, 1, 50, dtype=np.float32)
    if not np.allclose(api.compile(_TRIAL, device).Trial(x), np.tan(x), 1e-4, 1e-6):
        raise TileBasicError(f"a kernel on {device.description} gave a wrong answer")
    return f"works: {device.description}"


def _try_gpus() -> str:
    if reason := why_no_compiler() or why_no_gpu():
        return f"not usable: {reason}"
    if mismatch := driver_mismatch():
        raise TileBasicError(mismatch)
    lines: list[str] = []
    while why_no_gpu(len(lines)) is None:
        lines.append(_try_device("gpu", len(lines)))
    return "\n".join([*lines, f"the driver is for CUDA {driver_version()}"])


def _try_tileir() -> str:
    from tilebasic.devices.tileir.device import why_no_tileir

    reason = why_no_compiler() or why_no_tileir()
    return f"not usable: {reason}" if reason else _try_device("tileir")
