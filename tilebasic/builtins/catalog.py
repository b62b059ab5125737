"""Every built-in. Importing a module declares those in it."""

from tilebasic.builtins import (  # noqa: F401
    asking,
    atomics,
    bits,
    closeness,
    folds,
    gradients,
    host,
    layouts,
    making,
    maths,
    multiply,
    random,
    shapes,
    statistics,
    strings,
    threads,
)
from tilebasic.builtins.declaration import BUILTINS

GROUPS = (
    "Constants",
    "Make",
    "Ask",
    "Maths",
    "Bits",
    "Reduce",
    "Scan",
    "Shape",
    "Multiply",
    "Atomic",
    "Layouts",
    "Threads",
    "Host",
)

__all__ = ["BUILTINS", "GROUPS"]
