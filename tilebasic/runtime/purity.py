"""Which FUNCTIONs may be recorded: those that launch, and touch nothing but their arrays."""

from functools import lru_cache

from tilebasic.builtins.catalog import BUILTINS
from tilebasic.errors import TileBasicError
from tilebasic.operations.builder import flatten
from tilebasic.runtime.plans import Lookups
from tilebasic.syntax import ast
from tilebasic.values.core import HostArray, Routine

_OF_THE_DEVICE = {"SMS", "DEVICE$"}  # a plan is for one device, so they are constant in it
_EFFECTS = (
    *(ast.Print, ast.Input, ast.Output, ast.Read, ast.Restore),
    *(ast.Randomize, ast.End, ast.Inspect, ast.Show),
)


def only_launches(*starts: Routine, lookups: Lookups | None = None) -> bool:
    """Whether they name a kernel, and neither they nor anything that they name has an effect."""
    routines, note = list(starts), (Lookups() if lookups is None else lookups).note
    for routine in routines:
        names = _names_if_pure(routine.node) if isinstance(routine.node, ast.Function) else ()
        try:
            values = flatten([note(routine.resolve, name) for name in names or ()])
        except TileBasicError:  # it names a constant that has no value yet
            return False
        if names is None or any(isinstance(x, HostArray) and not x.readonly for x in values):
            return False
        routines += {x for x in values if isinstance(x, Routine) and x not in routines}
    return any(isinstance(routine.node, ast.Kernel) for routine in routines)


@lru_cache(maxsize=256)
def _names_if_pure(function: ast.Function) -> tuple[str, ...] | None:
    nodes = list(ast.walk(function))
    names = tuple(dict.fromkeys(node.key for node in nodes if isinstance(node, ast.Name)))
    acting = {key for key in names if key in BUILTINS and BUILTINS[key].has_effects}
    is_pure = acting <= _OF_THE_DEVICE and not any(isinstance(node, _EFFECTS) for node in nodes)
    return names if is_pure else None
