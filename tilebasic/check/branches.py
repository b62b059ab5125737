"""Blocks, IF and early exits.

Both sides of a run-time IF are lowered, each with its own copy of the variables. Those that differ
afterwards become the results of an `If` op: `IF c THEN x = 1.5 ELSE x = t` gives
`x = if c {yield broadcast(1.5)} else {yield t}`.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial, reduce
from typing import Any

from tilebasic.check import joins, names, tuples
from tilebasic.check.builder import KernelBuilder, NeedsSizes
from tilebasic.check.flow import AGAIN, FLAG, RESULT, RETURNED, Flow, Undecided, Variables
from tilebasic.check.joins import Carried, Conflict, Slot
from tilebasic.errors import DoesNotFit, TileBasicError
from tilebasic.evaluator.statements import Evaluator
from tilebasic.ir import ops
from tilebasic.ir.core import Block, Effect, Value
from tilebasic.operations import operators
from tilebasic.semantics.promotion import WrongType
from tilebasic.syntax import ast
from tilebasic.values.core import Array, Numeric, Term, shape_of


class Branches:
    def __init__(self, evaluator: Evaluator, builder: KernelBuilder, flow: Flow) -> None:
        self.evaluator, self.builder, self.flow = evaluator, builder, flow
        evaluator.statements |= {
            ast.If: lambda node: self._if(node, 0),
            ast.Exit: lambda node: self._exit(node.kind),
            ast.Continue: lambda node: self._exit(f"CONTINUE {node.kind}"),
            ast.Label: lambda node: None,
        }

    def run(self, block: Sequence[ast.Statement]) -> None:
        for at, statement in enumerate(block):
            if self.flags():
                self.unless_stopped(partial(self.run, block[at:]), block[at:])
                return
            self.step(statement)

    def run_iteration(self, loop: ast.For | ast.While) -> None:
        """CONTINUE leaves the body as EXIT leaves a loop, by a flag of its own."""
        loops = self.flow.calls[-1].loops
        flag = f"{FLAG}{len(loops)}"
        self.evaluator.frame.variables[flag] = False
        loops.append((f"CONTINUE {type(loop).__name__.upper()}", flag))
        try:
            self.run(loop.body)
        finally:
            loops.pop()
            del self.evaluator.frame.variables[flag]

    def step(self, statement: ast.Statement) -> None:
        if type(statement) not in self.evaluator.statements:
            raise not_in_kernel(statement)
        try:
            self.evaluator.execute(statement)
        except NeedsSizes:
            if not self.flow.is_trial:
                raise
            self._pass_over(statement, Undecided("this depends on a size", statement.span))
        except TileBasicError as error:
            self._pass_over(statement, error)

    def _pass_over(self, statement: ast.Statement, error: TileBasicError) -> None:
        if self.flow.errors is None:
            raise error
        self.flow.errors.append(error)
        variables = self.evaluator.frame.variables
        for key, wholly in names.assigned(statement).items():
            if wholly or not isinstance(variables.get(key), Array):
                variables[key] = Conflict(error)

    def flags(self) -> Variables:
        """Those that may be set."""
        keys = [RETURNED, *(key for _, key in self.flow.calls[-1].loops)]
        return {
            key: flag for key in keys if (flag := self.evaluator.frame.variables[key]) is not False
        }

    def either(self, flags: Variables) -> Numeric:
        if any(flag is True for flag in flags.values()):
            return True
        return (
            reduce(lambda x, y: self.builder.index("or", x, y), flags.values()) if flags else False
        )

    def unless_stopped(self, rest: Callable[[], None], nodes: Sequence[ast.Node]) -> None:
        flags = self.flags()
        stopped = self.either(flags)

        def go_on() -> None:
            variables = self.evaluator.frame.variables
            variables.update(dict.fromkeys(flags, False))
            for key in [key for key in variables if key[0] == RESULT]:
                del variables[key]  # they belong to the paths that have returned
            rest()

        def stay() -> None:
            if len(flags) == 1:
                self.evaluator.frame.variables.update(dict.fromkeys(flags, True))

        if stopped is False:
            rest()
        elif stopped is not True:
            self.branch(self.builder.value(self.builder.index("not", stopped)), go_on, stay, nodes)

    def is_wanted(self, key: str, nodes: Sequence[ast.Node]) -> bool:
        """Whether a variable that these statements make could be read after them."""
        if not key[0].isalpha():
            return True
        return names.mentions(self.flow.calls[-1].routine.node).is_outside(tuples.owner(key), nodes)

    # ------------------------------------------------------------ IF

    def _if(self, node: ast.If, first: int) -> None:
        for at in range(first, len(node.branches)):
            path = node.branches[at]
            condition = self.evaluator.condition(path.condition)
            if condition is True:
                self.run(path.body)
                return
            if condition is not False:
                self.builder.span = path.condition.span
                with self.flow.forked():
                    self.branch(
                        condition,
                        partial(self.run, path.body),
                        partial(self._if, node, at + 1),
                        (node,),
                    )
                return
        self.run(node.otherwise)

    @contextmanager
    def apart(self, block: Block, variables: Variables) -> Iterator[None]:
        """Emit into another block, with other variables."""
        frame, span = self.evaluator.frame, self.builder.span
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
        b, variables = self.builder, self.evaluator.frame.variables
        blocks, ends = (Block(), Block()), (dict(variables), dict(variables))
        for block, end, run in zip(blocks, ends, (then, otherwise), strict=True):
            with self.apart(block, end):
                run()
        changed = [key for end in ends for key, x in end.items() if x is not variables.get(key)]
        for scope in (variables, *ends):
            tuples.take_apart(scope, changed)
        crossing: list[tuple[str, Slot, list[Carried]]] = []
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
        tuples.put_together(variables)

    def _join(self, values: list[Any], before: object, condition: Value) -> object:
        """A variable's value after the IF, or the slot that it needs."""
        if all(x is None for x in values):
            return None
        first, last = values[0], values[-1]
        if joins.same(first, last) and (joins.is_static(first) or joins.same(first, before)):
            return first
        if type(first) is type(last) is bool:
            return condition if first else self.builder.index("not", condition)
        if all(x is None or joins.is_numeric(x) for x in values):
            return joins.with_marks(self.builder, joins.slot_for(values, self.flow.places), values)
        if len(values) == 1:
            return joins.join_static(first, before)
        joined = joins.join_static(first, last)
        pad = joined.pad if isinstance(joined, Array) else None
        if not joins.is_static(pad) and not joins.same(pad, getattr(before, "pad", None)):
            return joins.join_static(first, None)
        return joined

    def _is_passed_over(self, value: object) -> bool:
        """Its error stands unless a loop's next pass mends it, with the other path's shape."""
        if not isinstance(value, Conflict) or isinstance(value.error, WrongType | DoesNotFit):
            return False
        return value.error in (self.flow.errors or ())

    def receive(self, slots: Sequence[tuple[str, Slot]], values: Sequence[Value]) -> None:
        rest = list(values)
        for key, slot in slots:
            own, rest = rest[: len(slot.types)], rest[len(slot.types) :]
            self.evaluator.frame.variables[key] = slot.unpack(own, self.flow.spellings.get(key, ""))

    def short_circuit(self, left: Value, link: ast.Link) -> Term:
        b, computed, skipped = self.builder, Block(), Block()
        with b.ir.inside(computed), self.flow.forked():
            right = self.evaluator.evaluate(link.operand)
            result = self.evaluator.at(link, operators.binary, b, link.op, left, right)
        if not any(op.effect & (Effect.WRITE | Effect.REPORT) for op in computed.walk()):
            b.ir.block.ops += computed.ops
            return result
        computed.yields = (b.value(result),)
        with b.ir.inside(skipped):
            skipped.yields = (b.ir.broadcast(left, shape_of(result)),)
        blocks = (computed, skipped) if link.op == "AND" else (skipped, computed)
        return b.ir.value(ops.If(left, *blocks))

    def _exit(self, left: str) -> None:
        loops = [key for kind, key in self.flow.calls[-1].loops if kind == left]
        self.evaluator.frame.variables[loops[-1] if loops else RETURNED] = True


def _matters(key: str, variables: Variables) -> bool:
    return variables[RETURNED] is not True or key[0] in (FLAG, RESULT, AGAIN)


def not_in_kernel(statement: ast.Statement) -> TileBasicError:
    word = getattr(statement, "word", type(statement).__name__.upper())
    if isinstance(statement, ast.Grid | ast.Choose | ast.Hint):
        return TileBasicError(f"{word} must be in the KERNEL itself", statement.span)
    if isinstance(statement, ast.Threads | ast.Shared | ast.Sync):
        return TileBasicError(f"{word} belongs in a THREAD KERNEL", statement.span)
    hint = {"END": "EXIT KERNEL ends a block", "GOTO": "use IF, FOR, WHILE and EXIT"}.get(word, "")
    return TileBasicError(f"{word} works only on the host", statement.span, hint)
