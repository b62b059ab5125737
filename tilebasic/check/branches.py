"""Blocks, IF and early exits.

The IR has no jumps, so EXIT and RETURN set a flag, and the rest of each block runs only if no flag
is set. Flags and results are variables too, under keys that no program can spell.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Any

from tilebasic.builtins.catalog import BUILTINS
from tilebasic.check import joins, names
from tilebasic.check.builder import KernelBuilder, NeedsSizes
from tilebasic.check.joins import Conflict, Maybe, Slot
from tilebasic.errors import DoesNotFit, Span, TileBasicError
from tilebasic.evaluator.builtin import Builtin
from tilebasic.evaluator.frame import Frame
from tilebasic.evaluator.statements import Evaluator
from tilebasic.ir import ops
from tilebasic.ir.core import Block, Effect, Value
from tilebasic.operations import operators
from tilebasic.semantics.promotion import WrongType
from tilebasic.syntax import ast
from tilebasic.values.core import Array, Routine, Weak, is_known

FLAG = "#"  # starts the key of a flag
RESULT = "="  # starts the key of a result; alone, it is the key of their count
AGAIN = "?"  # starts the key of a WHILE's next condition
RETURNED = FLAG

Variables = dict[str, Any]


class Undecided(WrongType):
    """Stands for an error where a kernel cannot be checked until its launch."""


@dataclass
class Activation:
    """One inlined call, or the kernel itself."""

    routine: Routine
    site: Span | None
    nesting: int  # of IR blocks, at its start
    loops: list[tuple[str, str]] = field(default_factory=list)  # FOR or WHILE, and its flag's key
    # The variables that were read where they may have had no value: in how many run-time IFs, at
    # the fewest, and what they held otherwise. An earlier iteration may have set them.
    doubts: dict[str, tuple[int, Maybe | None]] = field(default_factory=dict)


class Branches(Evaluator):
    builder: KernelBuilder

    def __init__(self, builder: KernelBuilder, routine: Routine) -> None:
        super().__init__(
            builder, Frame(self.resolver(routine), routine.name, {RETURNED: False}), BUILTINS
        )
        self.calls = [Activation(routine, None, 0)]
        self.forks = 0  # how many run-time IFs, ANDs and ORs are open
        self.errors: list[TileBasicError] | None = None  # if a list, they go there and are passed
        self.is_trial = False  # there is no launch, so sizes have no values
        self.places: dict[Value, Span] = {}
        self.spellings: dict[str, str] = {}
        self.statements |= {
            ast.If: lambda node: self._if(node, 0),
            ast.Exit: self._exit,
            ast.Label: lambda node: None,
        }

    def resolver(self, routine: Routine) -> Callable[[str], Any]:
        return routine.resolve

    def bind(self, name: ast.Name, value: Any) -> None:
        super().bind(name, value)
        value = self.frame.variables[name.key]
        value = value.value if isinstance(value, Weak) else value
        self.spellings[name.key] = name.text
        if isinstance(value, Value):
            value.name = value.name or name.text
            self.places[value] = name.span

    def declare(self, name: ast.Name, value: Any, borrowed: bool = False) -> None:
        super().declare(name, value, borrowed)
        if isinstance(value, Value):
            self.bind(name, value)

    def variable(self, name: ast.Name) -> Any:
        if isinstance(held := self.frame.variables.get(name.key), Maybe):
            self._doubt(name.key, held)
        return super().variable(name)

    def _name(self, name: ast.Name) -> Any:
        try:
            return super()._name(name)
        except TileBasicError:
            self._doubt(name.key, None)
            raise

    def argument(self, node: ast.Expr) -> Any:
        value = super().argument(node)
        if isinstance(node, ast.Name) and isinstance(value, Builtin):
            self._doubt(node.key, None)  # a variable that is called max, say
        return value

    def _doubt(self, key: str, held: Maybe | None) -> None:
        doubts = self.calls[-1].doubts
        forks, earlier = doubts.get(key, (self.forks, None))
        doubts[key] = (min(forks, self.forks), held or earlier)

    def _array(self, name: ast.Name, statement: str) -> Array:
        held = self.frame.variables.get(name.key)
        if isinstance(held, Conflict) and held.array:
            return held.array
        return super()._array(name, statement)

    # ------------------------------------------------------------ blocks

    def run(self, block: Sequence[ast.Statement]) -> None:
        for at, statement in enumerate(block):
            if self.flags():
                self.unless_stopped(partial(self.run, block[at:]), block[at:])
                return
            self.step(statement)

    def step(self, statement: ast.Statement) -> None:
        if type(statement) not in self.statements:
            raise not_in_kernel(statement)
        try:
            self.execute(statement)
        except NeedsSizes:
            if not self.is_trial:
                raise
            self._pass_over(statement, Undecided("this depends on a size", statement.span))
        except TileBasicError as error:
            self._pass_over(statement, error)

    def _pass_over(self, statement: ast.Statement, error: TileBasicError) -> None:
        if self.errors is None:
            raise error
        self.errors.append(error)
        variables = self.frame.variables
        for key, wholly in names.assigned(statement).items():
            if wholly or not isinstance(variables.get(key), Array):
                variables[key] = Conflict(error)

    @contextmanager
    def collecting(self, errors: list[TileBasicError] | None) -> Iterator[None]:
        outer, self.errors = self.errors, errors
        try:
            yield
        finally:
            self.errors = outer

    def flags(self) -> Variables:
        """Those that may be set."""
        keys = [RETURNED, *(key for _, key in self.calls[-1].loops)]
        return {key: flag for key in keys if (flag := self.frame.variables[key]) is not False}

    def either(self, flags: Variables) -> Any:
        if any(flag is True for flag in flags.values()):
            return True
        return (
            reduce(lambda x, y: self.builder.index("or", x, y), flags.values()) if flags else False
        )

    def unless_stopped(self, rest: Callable[[], None], nodes: Sequence[ast.Node]) -> None:
        flags = self.flags()
        stopped = self.either(flags)

        def go_on() -> None:
            variables = self.frame.variables
            variables.update(dict.fromkeys(flags, False))
            for key in [key for key in variables if key[0] == RESULT]:
                del variables[key]  # they belong to the paths that have returned
            rest()

        def stay() -> None:
            if len(flags) == 1:
                self.frame.variables.update(dict.fromkeys(flags, True))

        if stopped is False:
            rest()
        elif stopped is not True:
            self.branch(self.builder.index("not", stopped), go_on, stay, nodes)

    def is_wanted(self, key: str, nodes: Sequence[ast.Node]) -> bool:
        """Whether a variable that these statements make could be read after them."""
        if not key[0].isalpha():
            return True
        return names.mentions(self.calls[-1].routine.node).is_outside(key, nodes)

    # ------------------------------------------------------------ IF

    def _if(self, node: ast.If, first: int) -> None:
        for at in range(first, len(node.branches)):
            path = node.branches[at]
            condition = self.condition(path.condition)
            if condition is True:
                self.run(path.body)
                return
            if condition is not False:
                self.builder.span = path.condition.span
                with self._forked():
                    self.branch(
                        condition,
                        partial(self.run, path.body),
                        partial(self._if, node, at + 1),
                        (node,),
                    )
                return
        self.run(node.otherwise)

    @property
    def is_conditional(self) -> bool:
        """Whether a run-time IF, or a loop of the current definition, is open."""
        return bool(self.forks or self.calls[-1].loops)

    @contextmanager
    def _forked(self) -> Iterator[None]:
        self.forks += 1
        try:
            yield
        finally:
            self.forks -= 1

    @contextmanager
    def apart(self, block: Block, variables: Variables) -> Iterator[None]:
        """Emit into another block, with other variables."""
        frame, span = self.frame, self.builder.span
        outer, frame.variables = frame.variables, variables
        try:
            with self.builder.ir.inside(block):
                yield
        finally:
            frame.variables, self.builder.span = outer, span

    def branch(
        self,
        condition: Value,
        then: Callable[[], None],
        otherwise: Callable[[], None],
        nodes: Sequence[ast.Node],
    ) -> None:
        b, variables = self.builder, self.frame.variables
        blocks, ends = (Block(), Block()), (dict(variables), dict(variables))
        for block, end, run in zip(blocks, ends, (then, otherwise), strict=True):
            with self.apart(block, end):
                run()
        crossing: list[tuple[str, Slot, list[Any]]] = []
        for key in ends[0] | ends[1]:
            if key in variables and ends[0].get(key) is variables[key] is ends[1].get(key):
                continue
            if key not in variables and not self.is_wanted(key, nodes):
                continue
            values = [end[key] if key in end and _matters(key, end) else None for end in ends]
            # No path reads a result that it has not set, or a variable once it has returned.
            is_free = [key[0] == RESULT or not _matters(key, end) for end in ends]
            for side in (0, 1):
                if self._is_passed_over(values[side]) and joins.is_numeric(values[1 - side]):
                    values[side], is_free[side] = None, True
            live = [x for x, free in zip(values, is_free, strict=True) if x is not None or not free]
            joined = self._join(live, variables.get(key), condition)
            if isinstance(joined, Slot):
                crossing.append((key, joined, values))
            elif joined is not None:
                variables[key] = joined
        for side, block in enumerate(blocks):
            with b.ir.inside(block):
                block.yields = tuple(
                    value for _, slot, values in crossing for value in slot.pack(b, values[side])
                )
        if crossing or blocks[0].ops or blocks[1].ops:
            self.receive([entry[:2] for entry in crossing], b.ir.emit(ops.If(condition, *blocks)))

    def _join(self, values: list[Any], before: Any, condition: Value) -> Any:
        """A variable's value after the IF, or the slot that it needs."""
        if all(x is None for x in values):
            return None
        first, last = values[0], values[-1]
        if joins.same(first, last) and (joins.is_static(first) or joins.same(first, before)):
            return first
        if type(first) is type(last) is bool:
            return condition if first else self.builder.index("not", condition)
        if all(x is None or joins.is_numeric(x) for x in values):
            return joins.slot_for(values, self.places)
        if len(values) == 1:
            return joins.join_static(first, before)
        joined = joins.join_static(first, last)
        is_local_pad = isinstance(joined, Array) and not joins.is_static(joined.pad)
        if is_local_pad and not joins.same(joined.pad, getattr(before, "pad", None)):
            return joins.join_static(first, None)
        return joined

    def _is_passed_over(self, value: Any) -> bool:
        """Its error stands unless a loop's next pass mends it, with the other path's shape."""
        if not isinstance(value, Conflict) or isinstance(value.error, WrongType | DoesNotFit):
            return False
        return value.error in (self.errors or ())

    def receive(self, slots: Sequence[tuple[str, Slot]], values: Sequence[Value]) -> None:
        rest = list(values)
        for key, slot in slots:
            own, rest = rest[: len(slot.types)], rest[len(slot.types) :]
            self.frame.variables[key] = slot.unpack(own, self.spellings.get(key, ""))

    def short_circuit(self, left: Any, link: ast.Link) -> Any:
        if is_known(left):
            return super().short_circuit(left, link)
        b, computed, skipped = self.builder, Block(), Block()
        with b.ir.inside(computed), self._forked():
            right = self.evaluate(link.operand)
            result = self.at(link, operators.binary, b, link.op, left, right)
        if not any(op.effect & (Effect.WRITE | Effect.REPORT) for op in computed.walk()):
            b.ir.block.ops += computed.ops
            return result
        computed.yields = (result,)
        with b.ir.inside(skipped):
            skipped.yields = (b.broadcast(left, result.shape),)
        blocks = (computed, skipped) if link.op == "AND" else (skipped, computed)
        return b.ir.value(ops.If(left, *blocks))

    def _exit(self, node: ast.Exit) -> None:
        loops = [key for kind, key in self.calls[-1].loops if kind == node.kind]
        self.frame.variables[loops[-1] if loops else RETURNED] = True


def _matters(key: str, variables: Variables) -> bool:
    return variables[RETURNED] is not True or key[0] in (FLAG, RESULT, AGAIN)


def not_in_kernel(statement: ast.Statement) -> TileBasicError:
    word = getattr(statement, "word", type(statement).__name__.upper())
    if isinstance(statement, ast.Grid | ast.Choose | ast.Hint):
        return TileBasicError(f"{word} must stand in the KERNEL itself", statement.span)
    if isinstance(statement, ast.Threads | ast.Shared | ast.Sync):
        return TileBasicError(f"{word} belongs in a THREAD KERNEL", statement.span)
    hint = {"END": "EXIT KERNEL ends a block", "GOTO": "use IF, FOR, WHILE and EXIT"}.get(word, "")
    return TileBasicError(f"{word} works only on the host", statement.span, hint)
