"""Finds the variables that a loop updates from themselves, and gives their names a `Role`.

    FOR s = 0 TO last
      x = X(s) : x = x * 2           x is not one: each iteration starts it anew
      top = MAX(best, x)             this `best` is READ
      best = top                     this one is an UPDATE, since `top` came from `best`
      PRINT MIN(best)                and this one is WATCHED: it feeds no accumulator
    NEXT

`acc = acc * fade + x` is a RESCALE if the loop works `fade` out from data, as online softmax does.

One pass through the body notes, for each variable, the variables whose values at the start of the
iteration have gone into it. Sets of variables are integers, with a bit for each.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator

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
                if name.key in accumulators and name.role is not ast.Role.READ:
                    vars(name)["role"] = ast.Role.READ if feeds else ast.Role.WATCHED
        calling = (s for s in self.statements if _set_by(s) and _may_read_data(s))
        from_data = self._set(name for statement in calling for name in _set_by(statement))
        for statement in self.statements:
            for target in updates.intersection(_set_by(statement)):
                term = scaled_term(statement)
                factors = self._set(other_names(term, target)) if term else 0
                rescales = _closure(factors, inputs) & from_data & ~self.bits[target.key]
                if target.role is not ast.Role.RESCALE:
                    vars(target)["role"] = ast.Role.RESCALE if rescales else ast.Role.UPDATE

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


def scaled_term(statement: ast.Statement) -> ast.Expr | None:
    """In `acc = acc * fade + x`, the term that scales the variable."""
    match statement:
        case ast.Assign(
            _, (ast.Name(key=key),), ast.Chain(links=(ast.Link(op="+" | "-"), *_)) as total
        ):
            for term in _operands(total, "+"):
                is_product = isinstance(term, ast.Chain) and term.links[0].op in ("*", "/")
                factors = _operands(term, "*") if isinstance(term, ast.Chain) and is_product else ()
                if any(isinstance(factor, ast.Name) and factor.key == key for factor in factors):
                    return term
    return None


def other_names(term: ast.Expr, own: ast.Name) -> list[ast.Name]:
    return [node for node in ast.walk(term) if isinstance(node, ast.Name) and node.key != own.key]


def _operands(chain: ast.Chain, op: str) -> list[ast.Expr]:
    return [chain.first, *(link.operand for link in chain.links if link.op == op)]


def _may_read_data(statement: ast.Statement) -> bool:
    return any(isinstance(node, ast.Call | ast.Index) for node in ast.walk(statement))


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
