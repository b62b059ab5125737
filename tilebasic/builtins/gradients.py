"""Differentiation. The interpreter makes the call, since it is of the program's own definitions."""

from typing import NoReturn

from tilebasic.builtins.declaration import builtin
from tilebasic.errors import TileBasicError
from tilebasic.operations.builder import Builder
from tilebasic.operations.eager import EagerBuilder
from tilebasic.values.core import Term, has_axes


@builtin(
    "Host",
    "BACKWARD(F, dY, arguments...)",
    "The gradient of each float array that F(arguments) reads, given dY, the gradient of its "
    "result. F is a KERNEL, or a FUNCTION that launches some. dY may be one number for all "
    "elements, and is a tuple if F has several results. After a definition's parameters, "
    "BACKWARD Name gives it a rule of its own.",
    "PRINT BACKWARD(Map, 1, F32(ARANGE(3) + 1), LOG) * 6",
    "6  3  2",
    only="host",
)
def backward(b: Builder, f: Term, dy: Term, *arguments: Term, **named: Term) -> NoReturn:
    raise TileBasicError("BACKWARD has no value until the program runs")


@builtin(
    "Host",
    "WANTED(X)",
    "In a rule for BACKWARD: whether the gradient of its argument X is asked for. If not, the rule "
    "may return NONE for it. It is FALSE for NONE, and TRUE for any float array outside a rule.",
    "PRINT WANTED(ONES(2)), WANTED(NONE)",
    "TRUE          FALSE",
    only="host",
)
def wanted(b: EagerBuilder, x: Term) -> bool:
    return has_axes(x) and b.wants_gradient(x)
