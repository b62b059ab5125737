"""What the interpreter has seen a program or a FUNCTION do."""

from collections import Counter
from collections.abc import Iterable, Mapping

from tilebasic.host import flow
from tilebasic.syntax import ast
from tilebasic.values.core import HostArray
from tilebasic.values.unrounded import Unrounded

Types = frozenset[type]
NOTHING: Types = frozenset()

_MOST_EXITS = 8  # from one step, before it is left to the evaluator


class Profile:
    """Threads may share one. A lost update only makes translated code exit once more."""

    def __init__(self) -> None:
        self.types: dict[ast.Node | str, Types] = {}  # of expressions, and of variables by key
        self._run_once: set[int] = set()
        self.hot: dict[int, tuple[str, ...]] = {}  # the watched steps, and the names in each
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
            self.hot[at] = _names_in(step)
            self.version += 1
        self.note_variables(self.hot[at], variables)
        if isinstance(step, ast.Update) and (name := subscripted(step.target)):
            array = variables.get(name.key)
            if isinstance(array, HostArray):
                self.note(step.target, Unrounded if array.storage.exact else array.dtype.numpy.type)

    def note_exit(self, at: int) -> None:
        self.exits[at] += 1
        self.version += self.exits[at] == _MOST_EXITS + 1

    def unpredictable(self) -> set[int]:
        """The steps at which translated code keeps exiting, though their types are known."""
        return {at for at, count in self.exits.copy().items() if count > _MOST_EXITS}


def subscripted(node: ast.Expr) -> ast.Name | None:
    """The A of `A[…]` or `A(…)`."""
    match node:
        case ast.Index(base=ast.Name() as name) | ast.Call(callee=ast.Name() as name):
            return name
    return None


def _names_in(step: flow.Step) -> tuple[str, ...]:
    """The keys of the names in a step."""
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
    names = (node for node in ast.walk(*filter(None, nodes)) if isinstance(node, ast.Name))
    return tuple(dict.fromkeys(name.key for name in names))
