"""The passes that every compiling device runs before its own, in order.

A pass takes a kernel and returns one that computes the same, leaving the first unchanged. The
reference device runs none of them, so comparing it with another device tests them all.
"""

from collections.abc import Callable

from tilebasic.ir.core import Kernel
from tilebasic.ir.scaled_mma import expand_scaled_mma
from tilebasic.ir.simplify import simplify
from tilebasic.ir.unrolling import unroll_windows

COMMON_PASSES: list[Callable[[Kernel], Kernel]] = [
    expand_scaled_mma,
    simplify,
    unroll_windows,
]


def optimise(kernel: Kernel) -> Kernel:
    for each in COMMON_PASSES:
        kernel = each(kernel)
    return kernel
