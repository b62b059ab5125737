"""Runs the same lines in one block of a kernel, and on the host."""

import numpy as np

import tilebasic as tb
from tests.kernels.helpers import NAMES, assert_equal

DEFINITIONS = """
FUNCTION Product(a, b)
  RETURN a * b
END FUNCTION

FUNCTION Affine(scale1, shift1, scale2, shift2)
  RETURN scale1 * scale2, shift1 * scale2 + shift2
END FUNCTION

FUNCTION Raised(best, x)
  RETURN MAX(best, x)
END FUNCTION
"""


def on_host(lines, arrays, result):
    names = ", ".join(arrays)
    source = f"SUB Lines({names}, R)\n{lines}\nEND SUB\n{DEFINITIONS}"
    tb.compile(source, device="reference").Lines(*arrays.values(), result)
    return result


def in_kernel(device, lines, arrays, result):
    def declared(name, array):
        extents = ", ".join(f"Size{n}" for n in array.shape)
        return f"{name}({extents}) AS {NAMES[array.dtype]}"

    heading = ", ".join(declared(name, array) for name, array in arrays.items())
    source = f"KERNEL Lines({heading}, OUT {declared('R', result)})\nGRID 1\n{lines}\nEND KERNEL"
    tb.compile(source + DEFINITIONS, device=device).Lines(*arrays.values(), result)
    return result


def check(device, lines, arrays, expected, tolerance=1e-5):
    """The lines leave their result in R. A `device` of None is the host."""
    __tracebackhide__ = True
    result = np.zeros(np.shape(np.atleast_1d(expected)), np.float32)
    run = on_host if device is None else lambda *given: in_kernel(device, *given)
    assert_equal(run(lines, arrays, result), np.atleast_1d(expected), tolerance, tolerance)
