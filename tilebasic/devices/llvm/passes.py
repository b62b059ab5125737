"""Running LLVM's passes, for both compilers."""

from typing import Any

from llvmlite.binding.newpassmanagers import NewPassManager


def run_once(passes: Any, module: Any, builder: Any) -> None:
    """llvmlite never frees a pass manager, since another base class hides its `_dispose`."""
    try:
        passes.run(module, builder)
    finally:
        NewPassManager._dispose(passes)
        passes.detach()
