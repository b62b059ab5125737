"""Finds the variables that a loop updates from themselves, and gives their names a `Role`.

    FOR s = 0 TO last
      x = X(s) : x = x * 2           x is not one: each iteration starts it anew
      top = MAX(best, x)             this `best` is READ
      best = top                     this one is an UPDATE, since `top` came from `best`
      PRINT MIN(best)                and this one is WATCHED: it feeds no accumulator
    NEXT

Two kinds of READ are followed by `evaluator/rescaling.py`. In `acc * fade`, acc is RESCALED if the
loop works `fade` out from data, as online softmax does. It is PASSED if it goes to a call or to a
variable, and two things that come from data go into it: enough for a factor and a term.

One pass through the body notes, for each variable, the variables whose values at the start of the
iteration have gone into it. Sets of variables are integers, with a bit for each.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache

from tilebasic.syntax import ast

_Reads = dict[ast.Statement, list[ast.Name]]


def give_roles(block: ast.Block) -> None:
    reads: _Reads = {}
    for statement in ast.statements(block):
        if isinstance(statement, ast.For | ast.While):
            _Loop(statement, reads).give_roles()


class _Loop:
    def __init__(self, loop: ast.For | ast.While, reads: _Reads) -> None:
        self.loop, self.reads = loop, reads
        self.statements = list(ast.statements(loop.body))
        keys = {name.key: None for each in self.statements for name in _set_by(each)}
        self.bits = {key: 1 << at for at, key in enumerate(keys)}
        self.sources: dict[ast.Name, int] = {}  # of each assignment's target

    def give_roles(self) -> None:
        at_end = self._follow(self.loop.body, {})
        carried = {self.bits[key]: sources for key, sources in at_end.items()}
        reached: dict[int, int] = {}
        updates = set()
        for target, sources in self.sources.items():
            if sources not in reached:
                reached[sources] = _closure(sources, carried)
            if reached[sources] & self.bits[target.key]:
                updates.add(target)
        accumulators = {target.key for target in updates}
        if not accumulators:
            return
        inputs: dict[int, int] = defaultdict(int)
        for statement in self.statements:
            for name in _set_by(statement):
                inputs[self.bits[name.key]] |= self._set(self._read_by(statement))
        feeding = _closure(self._set(updates), inputs)
        for statement in (self.loop, *self.statements):
            if isinstance(statement, ast.For) and statement is self.loop:
                continue
            feeds = self._set(_set_by(statement)) & feeding
            for name in self._read_by(statement):
                if name.key in accumulators:
                    _raise_role(name, ast.Role.READ if feeds else ast.Role.WATCHED)
        self._find_rescalings(self._set(updates), inputs)
        for target in updates:
            vars(target)["role"] = ast.Role.UPDATE

    def _find_rescalings(self, accumulators: int, inputs: dict[int, int]) -> None:
        setting = [statement for statement in self.statements if _set_by(statement)]
        from_data = self._set(x for s in filter(_may_read_data, setting) for x in _set_by(s))

        @cache
        def data_behind(bits: int, own: int) -> int:
            """The variables that bring data into these, other than an accumulator's temporaries."""
            temporaries = sum(bit for bit in inputs if inputs[bit] & own) & ~accumulators
            return _closure(bits, inputs) & from_data & ~own & ~temporaries

        for group, is_product in (group for s in setting for group in _groups(s)):
            reads = [x for x in group if isinstance(x, ast.Name) and x.role is ast.Role.READ]
            if not reads:
                continue
            names = self._set(x for x in ast.walk(*group) if isinstance(x, ast.Name))
            terms = sum(map(_may_read_data, group))
            for name in reads:
                own = self.bits.get(name.key, 0)
                if is_product and data_behind(names & ~own, own):
                    _raise_role(name, ast.Role.RESCALED)
                elif not is_product and data_behind(own, own).bit_count() + terms > 1:
                    _raise_role(name, ast.Role.PASSED)

    def _set(self, names: Iterable[ast.Name]) -> int:
        return sum({self.bits.get(name.key, 0) for name in names})

    def _read_by(self, statement: ast.Statement) -> list[ast.Name]:
        if statement not in self.reads:
            self.reads[statement] = list(_names_read(statement))
        return self.reads[statement]

    def _follow(self, block: ast.Block, before: dict[str, int]) -> dict[str, int]:
        """The sources of each variable that has been set, after the block."""
        now = dict(before)
        for statement in block:
            if targets := _set_by(statement):
                names = self._read_by(statement)
                sources = 0
                for name in (*names, *targets) if isinstance(statement, ast.Update) else names:
                    sources |= now.get(name.key, self.bits.get(name.key, 0))
                for target in targets:
                    now[target.key] = self.sources[target] = sources
            elif blocks := ast.blocks(statement):
                ends = [self._follow(inner, now) for inner in blocks]
                ends += [now] * (not isinstance(statement, ast.If))
                now = {key: 0 for end in ends for key in end}
                for end in ends:
                    for key in now:
                        now[key] |= end.get(key, self.bits[key])
        return now


def _raise_role(name: ast.Name, role: ast.Role) -> None:
    """Each loop round a name has its say."""
    if name.role is None or name.role.value < role.value:
        vars(name)["role"] = role


def _groups(statement: ast.Statement) -> Iterator[tuple[Sequence[ast.Expr], bool]]:
    """Each product's factors, with True, and each list of values that is passed on."""
    for node in ast.walk(statement):
        match node:
            case ast.Chain(_, first, links) if links[0].op in ("*", "/"):
                yield (first, *(link.operand for link in links)), True
            case ast.Call(_, _, args, keywords):
                yield (*args, *(keyword.value for keyword in keywords)), False
            case ast.Tuple(_, items):
                yield items, False
            case ast.Assign(value=ast.Name() as value):
                yield (value,), False


def _may_read_data(part: ast.Node) -> bool:
    return any(isinstance(node, ast.Call | ast.Index) for node in ast.walk(part))


def _set_by(statement: ast.Statement) -> list[ast.Name]:
    """The variables that it gives a whole new value."""
    match statement:
        case ast.Assign(targets=targets):
            return [target for target in targets if isinstance(target, ast.Name)]
        case ast.Update(target=ast.Name() as name) | ast.Dim(name=name) | ast.View(name=name):
            return [name]
    return []


def _names_read(statement: ast.Statement) -> Iterator[ast.Name]:
    """As values, by the statement itself and not by those inside it."""
    match statement:
        case ast.Assign(value=value) | ast.Update(value=value) | ast.While(condition=value):
            parts: Iterable[ast.Node] = (value,)
        case ast.If(branches=branches):
            parts = (branch.condition for branch in branches)
        case ast.Print() | ast.Assert() | ast.CallStatement():
            parts = (statement,)
        case _:
            parts = ()
    return (node for node in ast.walk(*parts) if isinstance(node, ast.Name))


def _closure(start: int, steps: dict[int, int]) -> int:
    found = waiting = start
    while waiting:
        bit = waiting & -waiting
        new = steps.get(bit, 0) & ~found
        found, waiting = found | new, waiting & ~bit | new
    return found
