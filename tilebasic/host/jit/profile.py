"""What the interpreter has seen a program or a FUNCTION do."""

from collections import Counter
from collections.abc import Iterable, Mapping

import numpy as np

from tilebasic.host import flow
from tilebasic.syntax import ast
from tilebasic.values.core import HostArray
from tilebasic.values.unrounded import RoundedTile, Unrounded

Types = frozenset[type]
NOTHING: Types = frozenset()
ARRAYS: Types = frozenset({HostArray, np.ndarray, RoundedTile})

_ARRAY_COST = 8  # in steps, of interpreting one operation on whole arrays
_MOST_EXITS = 8  # from one step, before it is left to the evaluator


class Profile:
    """Threads may share one. A lost update only makes translated code exit once more."""

    def __init__(self) -> None:
        self.types: dict[ast.Node | str, Types] = {}  # of expressions, and of variables by key
        self._run_once: set[int] = set()
        self.hot: dict[int, tuple[str, ...]] = {}  # the watched steps, and the names in each
        self.costs: dict[int, int] = {}  # of interpreting each of them
        self.exits: Counter[int] = Counter()  # by step, for no reason that the profile has shown
        self.version = 0  # it rises at each change that could change a translation

    def note(self, what: ast.Node | str, kind: type) -> None:
        if kind not in (known := self.types.get(what, NOTHING)):
            self.types[what] = known | {kind}
            self.version += 1

    def note_variables(self, keys: Iterable[str], variables: Mapping[str, object]) -> None:
        for key in keys:
            if key in variables:
                self.note(key, type(variables[key]))

    def is_first_run(self, at: int) -> bool:
        """Of a step that is about to run. Most never run again, so they are not watched."""
        is_first = at not in self._run_once
        self._run_once.add(at)
        return is_first

    def note_step(self, at: int, step: flow.Step, variables: Mapping[str, object]) -> None:
        """A step that has just run."""
        if at not in self.hot:
            nodes = nodes_in(step)
            computed = (x for x in nodes if not isinstance(x, ast.Name))
            arrays = sum(not ARRAYS.isdisjoint(self.types.get(x, ())) for x in computed)
            self.costs[at] = 1 + _ARRAY_COST * arrays
            self.hot[at] = tuple(dict.fromkeys(x.key for x in nodes if isinstance(x, ast.Name)))
            self.version += 1
        self.note_variables(self.hot[at], variables)
        for target in step.targets if isinstance(step, ast.Assign) else ():
            self._note_target(target, variables)
        if isinstance(step, ast.Update):
            self._note_target(step.target, variables)

    def _note_target(self, target: ast.Expr, variables: Mapping[str, object]) -> None:
        """The type that it would have if it were read."""
        array = variables.get(name.key) if (name := subscripted(target)) else None
        if isinstance(array, HostArray) and isinstance(target, ast.Call | ast.Index):
            given = target.args if isinstance(target, ast.Call) else target.indices
            if len(given) < len(array.shape) or any(
                isinstance(x, ast.Slice | ast.Whole) for x in given
            ):
                self.note(target, HostArray)
            else:
                self.note(target, Unrounded if array.storage.exact else array.dtype.numpy.type)

    def note_exit(self, at: int) -> None:
        self.exits[at] += 1
        self.version += self.exits[at] == _MOST_EXITS + 1

    def unpredictable(self) -> set[int]:
        """The steps at which translated code keeps exiting, though their types are known."""
        return {at for at, count in self.exits.copy().items() if count > _MOST_EXITS}


def subscripted(node: ast.Node) -> ast.Name | None:
    """The A of `A[…]` or `A(…)`."""
    match node:
        case ast.Index(base=ast.Name() as name) | ast.Call(callee=ast.Name() as name):
            return name
    return None


def nodes_in(step: flow.Step) -> list[ast.Node]:
    nodes: tuple[ast.Node | None, ...] = ()
    match step:
        case ast.Node():
            nodes = (step,)
        case flow.JumpUnless():
            nodes = (step.condition,)
        case flow.StartLoop(loop=loop):
            nodes = (loop.counter, loop.start, loop.stop, loop.step)
        case flow.RepeatLoop():
            nodes = (step.loop.counter,)
    return list(ast.walk(*filter(None, nodes)))
