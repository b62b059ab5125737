"""FOR and WHILE. A body is lowered again until the types of its variables settle.

    acc = 0
    FOR s = 0 TO n : acc = acc + X(s) : NEXT

The first pass carries `acc` as an integer scalar, and finds that the body leaves a tile in it. So
the body is lowered again with `acc` as a tile, which it stays. A FOR with an integer counter that
its body does not assign becomes a `For` op. Any other loop becomes a `While`.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from tilebasic.check import carried_marks, joins, names, tuples
from tilebasic.check.branches import Branches
from tilebasic.check.builder import KernelBuilder
from tilebasic.check.flow import AGAIN, FLAG, Flow, Variables
from tilebasic.check.joins import Conflict, Maybe, Slot
from tilebasic.errors import TileBasicError
from tilebasic.evaluator.statements import Evaluator
from tilebasic.ir import ops
from tilebasic.ir.core import Block, Type, Value
from tilebasic.operations import masks, operators
from tilebasic.operations.marks import KnownLanes
from tilebasic.operations.subscripts import broadcasts_to
from tilebasic.semantics.dtypes import I64, U64
from tilebasic.syntax import ast
from tilebasic.values.core import NUMERIC, Extent, Numeric, dtype_of, is_known, is_weak, shape_of

_T = TypeVar("_T")
_MOST_PASSES = 24  # over one loop, after which its variables' marks are carried whole
_FEW_PASSES = 3  # the same, for marks that take as many values either way


@dataclass
class LoopBody:
    """A loop's block, which takes and yields the values of `slots` and so far no others."""

    block: Block
    slots: list[tuple[str, Slot]]
    inits: tuple[Value, ...]
    stopped: Numeric  # whether an iteration has left the loop
    result: Numeric | None  # of the function that filled the block
    holds: bool = False  # some accumulator's lanes are masked to keep their values


class Loops:
    def __init__(
        self, evaluator: Evaluator, builder: KernelBuilder, flow: Flow, branches: Branches
    ) -> None:
        self.evaluator, self.builder, self.flow, self.branches = evaluator, builder, flow, branches
        # Nested loops would take exponential time if each pass started from nothing.
        self._settled: dict[object, dict[str, Slot]] = {}
        self._passes: Counter[object] = Counter()
        self.evaluator.statements |= {ast.For: self._for, ast.While: self._while}

    def _while(self, node: ast.While) -> None:
        self._repeat(node, lambda: self.evaluator.condition(node.condition), lambda: None)

    def _repeat(
        self, node: ast.For | ast.While, test: Callable[[], Numeric], advance: Callable[[], None]
    ) -> None:
        b, key = self.builder, f"{AGAIN}{len(self.flow.calls[-1].loops)}"
        first = test()
        if first is False:
            return

        def prepare_next() -> None:
            advance()
            self.evaluator.frame.variables[key] = test()

        def iterate() -> Numeric:
            self.branches.run_iteration(node)
            self.evaluator.frame.variables[key] = False
            self.branches.unless_stopped(prepare_next, ())
            return cast(Numeric, self.evaluator.frame.variables.pop(key))

        body = self._body(node, iterate, runs=first is True)
        with b.ir.inside(body.block):
            body.block.yields = (b.value(cast(Numeric, body.result)), *body.block.yields)
        loop = ops.While(b.value(first), body.inits, body.block, is_from_for=type(node) is ast.For)
        self._leave(node, body, b.ir.emit(loop))

    def _for(self, node: ast.For) -> None:
        b = self.builder
        self.evaluator.check_assignable(node.counter)
        start, stop = (
            self.evaluator.scalar(node.start, "FOR's start"),
            self.evaluator.scalar(node.stop, "FOR's end"),
        )
        step = self.evaluator.scalar(node.step, "STEP") if node.step else 1
        moves = operators.binary(b, "<>", step, 0)
        self.evaluator.at(node.step or node, b.check, moves, ("STEP 0 would never end",))
        b.span = node.span
        if moves is False:
            step = 1
        is_integer = not (dtype_of(start).is_float or dtype_of(step).is_float)
        if is_integer and node.counter.key not in names.assigned(*node.body):
            start, step = b.extent(start, "FOR's start"), b.extent(step, "STEP")
            self._counted(node, start, self._last(start, stop, step), step)
            return

        def test() -> Numeric:
            counter = b.data(self.evaluator.evaluate(node.counter))
            up, down = (
                self.evaluator.at(node, operators.binary, b, op, counter, stop)
                for op in ("<=", ">=")
            )
            return b.all(moves, b.index("select", operators.binary(b, ">", step, 0), up, down))

        def advance() -> None:
            counter = b.data(self.evaluator.evaluate(node.counter))
            self.evaluator.bind(
                node.counter, self.evaluator.at(node, operators.binary, b, "+", counter, step)
            )
            if not is_integer and not names.has_another_end(node):
                self._check_progress(node, counter)

        self.evaluator.bind(node.counter, b.convert(start, I64) if is_integer else start)
        self._repeat(node, test, advance)

    def _check_progress(self, node: ast.For, before: Numeric) -> None:
        b, name = self.builder, node.counter.text
        has_moved = operators.binary(b, "<>", self.evaluator.evaluate(node.counter), before)
        message = (
            f"this FOR would never end: its step does not change {name} from ",
            b.value(before),
        )
        hint = f"use an integer counter, and compute {name} from it"
        self.evaluator.at(node.step or node.counter, b.check, has_moved, message, hint)

    def _last(self, start: Extent, stop: Numeric, step: Extent) -> Extent:
        """FOR's end as an I64. One that stands for "no end" must not make the count wrap."""
        b, dtype, most = self.builder, dtype_of(stop), I64.limits[1] - 1
        if dtype.is_float:
            stop, rises = b.typed(stop, dtype.widened), b.index("lt", 0, step)
            stop = b.map("select", rises, b.map("floor", stop), b.map("ceil", stop))
            behind = b.typed(b.weakened(b.map("select", rises, -math.inf, math.inf)), dtype.widened)
            stop = b.map("select", b.map("eq", stop, stop), stop, behind)  # NaN is never reached
            stop = b.map("min", b.map("max", stop, -(2.0**62)), 2.0**62)
        elif dtype is U64:
            stop = b.map("min", stop, most)
        last = b.extent(b.convert(stop, I64), "FOR's end")
        if is_known(last):
            is_modest = abs(last) <= 2**62
        else:
            sizes = b.ir.forms.sizes_in(b.ir.forms.of(last))
            is_modest = bool(sizes) or last in b.modest or isinstance(last.op, ops.Map | ops.Cast)
        if is_modest:
            return last
        if is_known(step) and step == 1:
            return b.index("min", last, most)
        last = b.index("min", last, b.index("add", b.index("min", start, 0), most))
        return b.index("max", last, b.index("sub", b.index("max", start, 0), most))

    def _counted(self, node: ast.For, start: Extent, stop: Extent, step: Extent) -> None:
        b, count = self.builder, Value(Type(I64))
        b.modest.add(count)
        b.ir.depths[count] = b.ir.nesting + 1
        base: Extent
        if is_known(step) and step == 1:
            low, high, base = start, b.index("add", stop, 1), 0
        else:
            distance = b.simplified(b.index("sub", stop, start))
            low, high, base = 0, b.index("add", b.index("floordiv", distance, step), 1), start

        def set_counter(at: Extent) -> None:
            self.evaluator.bind(
                node.counter, b.size(b.index("add", base, b.index("mul", at, step)))
            )

        def iterate() -> None:
            set_counter(count)
            self.branches.run_iteration(node)

        runs = b.index("lt", low, high)
        last = b.index("max", low, high)
        if runs is not False:
            self.evaluator.frame.variables.pop(node.counter.key, None)
            body = self._body(node, iterate, runs is True)
            block = body.block
            block.args = (count, *block.args)
            if body.stopped is False:
                results = b.ir.emit(ops.For(b.value(low), b.value(high), body.inits, block))
            else:
                with b.ir.inside(block):
                    following = b.index("add", count, 1)
                    again = b.all(b.index("not", body.stopped), b.index("lt", following, high))
                    following = b.index("select", cast(Extent, body.stopped), count, following)
                    block.yields = (*b.values([again, following]), *block.yields)
                last, *rest = b.ir.emit(
                    ops.While(b.value(runs), (b.value(low), *body.inits), block, is_from_for=True)
                )
                results = tuple(rest)
            self._leave(node, body, results)
        set_counter(last)

    # ------------------------------------------------------------ the body

    def _body(
        self, node: ast.For | ast.While, iterate: Callable[[], Numeric | None], runs: bool
    ) -> LoopBody:
        """`runs` promises at least one iteration. Tuples are apart from here until `_leave`."""
        variables = self.evaluator.frame.variables
        tuples.take_apart(variables, names.assigned(node))
        try:
            return self._settled_body(node, iterate, runs)
        except BaseException:
            tuples.put_together(variables)
            raise

    def _settled_body(
        self, node: ast.For | ast.While, iterate: Callable[[], Numeric | None], runs: bool
    ) -> LoopBody:
        b, before = self.builder, self.evaluator.frame.variables
        changing = (key for key in names.assigned(node) if key in before)
        entry: Variables = {key: self._first_guess(before[key]) for key in changing}
        # A tuple's items stay constants until the body is seen to change them.
        entry |= {key: x for key, x in before.items() if tuples.owner(key) != key}
        site = (node, *(call.site for call in self.flow.calls))
        for key, slot in self._settled.get(site, {}).items():
            marks, slot = slot.marks, slot._replace(marks=None)
            if key not in before:
                entry[key] = slot
            elif isinstance(entry.get(key), Slot) or joins.is_numeric(entry.get(key)):
                widened = joins.slot_for([before[key], _sample(slot)], self.flow.places)
                if isinstance(widened, Slot):
                    entry[key] = joins.with_marks(b, widened, [before[key]])
            if marks and self._passes[site] > (_FEW_PASSES if marks.is_large else _MOST_PASSES):
                entry[key] = self._general(entry.get(key))
        while True:
            holds = b.notes.holds
            self._passes[site] += 1
            errors: list[TileBasicError] = []
            body, start, end = self._pass(node, iterate, entry, errors)
            after = {
                key: self._next_entry(x, before.get(key), start[key], end.get(key), bool(errors))
                for key, x in entry.items()
            }
            changes = {key: x for key, x in after.items() if x is not entry[key]}
            if self._passes[site] > _MOST_PASSES:
                changes |= {k: self._general(x) for k, x in changes.items() if _has_marks(x)}
            changes |= self._left_for_later(node, start, end)
            if not changes:
                break
            # A conflict may be only a stage on the way, while other variables are still settling.
            entry |= {key: x for key, x in changes.items() if isinstance(x, Slot)} or changes
        self._settled[site] = dict(body.slots)
        if errors:
            raise errors[0]
        before.update({key: x for key, x in entry.items() if not isinstance(x, Slot)})
        inits = [value for key, slot in body.slots for value in slot.pack(b, before.get(key))]
        with b.ir.inside(body.block):
            body.block.yields = tuple(
                v for key, slot in body.slots for v in slot.pack(b, end.get(key))
            )
        body.inits, body.holds = tuple(inits), b.notes.holds > holds
        self._export(node, body, end, runs)
        return body

    def _general(self, slot: _T) -> _T | Slot:
        if not isinstance(slot, Slot):
            return slot
        return slot._replace(marks=carried_marks.general(self.builder, slot.shape))

    def _leave(self, node: ast.For | ast.While, body: LoopBody, results: Sequence[Value]) -> None:
        """Receive the results. An accumulator's lanes that were never filled are unchanged."""
        b, variables = self.builder, self.evaluator.frame.variables
        before = dict(variables)
        self.branches.receive(body.slots, results)
        updated = names.only_updated(node)
        for key in (key for key in before if tuples.owner(key) in updated):
            marks, first = b.marks_of(variables[key]), before[key]
            if not marks or not isinstance(first, NUMERIC) or b.present(first) is not True:
                continue
            value, filled = variables[key], marks.packed()[0]
            # Masking them once, here, lets the loop leave them unmasked.
            if body.holds and (edges := masks.bounding_edges(filled)):
                if not is_weak(first) and dtype_of(first) is not dtype_of(value):
                    first = b.convert(first, dtype_of(value))  # the loop has widened it
                value = b.kept(value, masks.both(*map(masks.of, edges)), first)
            number = b.constant_of(b.typed(first, dtype_of(value)))
            known = None if number is None else KnownLanes(number, masks.others(filled))
            variables[key] = b.marked(value, marks._replace(known=known), variables[key])
        tuples.put_together(variables)

    def _first_guess(self, value: object) -> object:
        if not joins.is_numeric(value):
            return value
        return joins.with_marks(self.builder, joins.slot_for([value], self.flow.places), [value])

    def _left_for_later(
        self, node: ast.For | ast.While, start: Variables, end: Variables
    ) -> dict[str, Slot]:
        """A slot for each variable that the loop makes, and that a later iteration may read."""
        found = {}
        for key, (forks, held) in self.flow.calls[-1].doubts.items():
            if key in start or key not in names.started(node):
                continue
            last = end.get(key) if joins.is_numeric(end.get(key)) else None
            slot = joins.slot_for([held or (0 if last is None else last), None], self.flow.places)
            if held:  # if the variable goes on to hold something else, it is not what was read
                is_read = (
                    joins.slot_for([held if last is None else last, None], self.flow.places) == slot
                )
            else:  # with no IF in the way, the first iteration would fail
                is_read = forks > self.flow.forks
            if is_read and isinstance(slot, Slot):
                found[key] = slot
        return found

    def _pass(
        self,
        node: ast.For | ast.While,
        iterate: Callable[[], Numeric | None],
        entry: Variables,
        errors: list[TileBasicError],
    ) -> tuple[LoopBody, Variables, Variables]:
        """Lower the body once. Also gives the variables at its start and at its end."""
        loops = self.flow.calls[-1].loops
        slots = [(key, slot) for key, slot in entry.items() if isinstance(slot, Slot)]
        block = Block(tuple(Value(kind) for _, slot in slots for kind in slot.types))
        flag = f"{FLAG}{len(loops)}"
        variables = {**self.evaluator.frame.variables, **entry, flag: False}
        loops.append((type(node).__name__.upper(), flag))
        try:
            with self.branches.apart(block, variables), self.flow.collecting(errors):
                self.branches.receive(slots, block.args)
                start = dict(variables)
                tuples.put_together(variables)
                result = iterate()
                stopped = self.branches.either(self.branches.flags())
        finally:
            loops.pop()
        del variables[flag]
        tuples.take_apart(variables, [*names.assigned(node), *variables.keys() - start.keys()])
        return LoopBody(block, slots, (), stopped, result), start, variables

    def _next_entry(self, entry: Any, before: Any, start: Any, end: Any, has_errors: bool) -> Any:
        """What a variable must be at the start of the body: `entry` itself, if that will do."""
        if isinstance(entry, Conflict) or (has_errors and isinstance(end, Conflict | None)):
            return entry
        if joins.is_numeric(entry) and joins.is_numeric(end) and not joins.same(start, end):
            slot = joins.slot_for([before, end], self.flow.places)
            return joins.with_marks(self.builder, slot, [before])
        if not (isinstance(entry, Slot) and joins.is_numeric(end)):
            return entry if joins.same(start, end) else joins.join_static(start, end)
        if isinstance(held := joins.held(before), Value) and held in self.flow.places:
            self.flow.places.setdefault(cast(Value, joins.held(start)), self.flow.places[held])
        entered = start
        if broadcasts_to(entry.shape, shape_of(joins.held(end))):
            start = _sample(
                entry._replace(shape=(), marks=None)
            )  # its shape was only an earlier pass's guess
        slot = joins.slot_for([before, start, end], self.flow.places)
        if isinstance(slot, Slot) and entry.marks and entry.marks.is_general:
            slot = self._general(slot)
        elif isinstance(slot, Slot):
            paths = [before, entered, end] if slot.shape == entry.shape else [before, end]
            slot = joins.with_marks(self.builder, slot, paths)
        return entry if slot == entry else slot

    def _export(
        self, node: ast.For | ast.While, body: LoopBody, end: Variables, runs: bool
    ) -> None:
        """Carry out what the body set but did not start with: flags, results and new variables."""
        b, before, block = self.builder, self.evaluator.frame.variables, body.block
        counter = node.counter.key if isinstance(node, ast.For) else None
        kept = dict(body.slots)
        for key, value in end.items():
            is_news = (
                value is not False if key[0] == FLAG else key not in before and key not in kept
            )
            if not is_news or key == counter or not self.branches.is_wanted(key, (node,)):
                continue
            is_certain = runs or not key[0].isalpha()
            if is_certain and key[0] != FLAG and joins.is_static(value):
                before[key] = value
                continue
            if not joins.is_numeric(value):
                before[key] = joins.join_static(value, None)
                continue
            slot = joins.slot_for([value] if is_certain else [value, None], self.flow.places)
            assert isinstance(slot, Slot)
            slot = joins.with_marks(b, slot, [value])
            args = [Value(kind) for kind in slot.types]
            with b.ir.inside(block):
                yields = slot.pack(b, value)
                if isinstance(value, Maybe):  # an iteration that does not set it keeps the last
                    is_set = yields[1]
                    yields = [
                        b.value(b.map("select", is_set, *pair))
                        for pair in zip(yields, args, strict=True)
                    ]
            body.slots.append((key, slot))
            body.inits += tuple(slot.pack(b, None))
            block.args += tuple(args)
            block.yields += tuple(yields)


def _sample(slot: Slot) -> Numeric | Maybe:
    return slot.unpack([Value(kind) for kind in slot.types], "")


def _has_marks(slot: object) -> bool:
    return isinstance(slot, Slot) and slot.marks is not None
