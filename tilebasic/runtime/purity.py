"""Which FUNCTIONs may be recorded: those that launch, and touch nothing but their arrays."""

from collections.abc import Sequence
from functools import lru_cache

from tilebasic.builtins.catalog import BUILTINS
from tilebasic.errors import TileBasicError
from tilebasic.evaluator.builtin import Builtin
from tilebasic.operations.builder import flatten
from tilebasic.runtime.plans import Lookups
from tilebasic.syntax import ast
from tilebasic.values.core import HostArray, Routine, is_final

_OF_THE_DEVICE = {"SMS", "DEVICE$"}  # a plan is for one device, so they are constant in it
EFFECTS = (
    *(ast.Print, ast.Input, ast.Output, ast.Read, ast.Restore),
    *(ast.Randomize, ast.End, ast.Inspect, ast.Show),
)


def acts(function: Builtin) -> bool:
    """Whether a second call, on the same device, may differ from the first or be noticed."""
    return function.has_effects and function.name not in _OF_THE_DEVICE


def only_launches(*starts: Routine, lookups: Lookups | None = None, rules: bool = False) -> bool:
    """Whether they name a kernel, and neither they nor anything that they name has an effect.

    The `rules` of definitions count only if BACKWARD is among the names.
    """
    return bool(_names_a_kernel(starts, Lookups() if lookups is None else lookups, rules))


def _in_library(routine: Routine) -> bool | None:
    return _names_a_kernel([routine], Lookups(), False, remembers=False)


def _names_a_kernel(
    starts: Sequence[Routine], lookups: Lookups, rules: bool, remembers: bool = True
) -> bool | None:
    """None if anything has an effect. The library cannot change, so its answers are remembered."""
    routines, note, has_kernel = list(starts), lookups.note, False
    for routine in routines:
        node = routine.node
        has_kernel |= isinstance(node, ast.Kernel)
        if remembers and not rules and is_final(routine.resolve):
            if (found := routine.kept(_in_library)) is None:
                return None
            has_kernel |= found
            continue
        names = _names_if_pure(node) if isinstance(node, ast.Function) else ()
        if names and not rules and "BACKWARD" in names:
            return _names_a_kernel(starts, lookups, True)
        ruling = _names_in(node.rule) if rules and node.rule else ()
        try:
            values = flatten([note(routine.resolve, name) for name in (*(names or ()), *ruling)])
        except TileBasicError:  # it names a constant that has no value yet
            return None
        if names is None or any(isinstance(x, HostArray) and not x.readonly for x in values):
            return None
        routines += {x for x in values if isinstance(x, Routine) and x not in routines}
    return has_kernel


@lru_cache(maxsize=256)
def _names_if_pure(function: ast.Function) -> tuple[str, ...] | None:
    names = _names_in(*function.parameters, *function.body)
    has_effects = any(isinstance(node, EFFECTS) for node in ast.statements(function.body))
    return None if has_effects or any(acts(BUILTINS[x]) for x in names if x in BUILTINS) else names


def _names_in(*nodes: ast.Node) -> tuple[str, ...]:
    return tuple(dict.fromkeys(x.key for x in ast.walk(*nodes) if isinstance(x, ast.Name)))
