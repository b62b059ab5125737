"""Decides which tiles are kept in memory, and for how long.

Every other tile is computed a vector at a time, inside the loops of whatever uses it. That is what
fuses a chain of elementwise ops with its loads and its store. In

    e = EXP(x - m) : Y(BID) = e / SUM(e)

`x - m` is fused into the loop of `e`, and the division into that of the store. `e` is kept, since
two loops read it and it costs more to compute again than to load.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence

from tilebasic.devices.cpu.axes import lane_axis, only_adds_unit_axes
from tilebasic.devices.cpu.functions import cost_of
from tilebasic.devices.cpu.joining import Write, choose_joint_writes
from tilebasic.devices.cpu.ops import Interleave, RowGather, Shuffle
from tilebasic.devices.cpu.row_nests import RowNest, choose_row_nests
from tilebasic.devices.cpu.row_reads import choose_row_reads
from tilebasic.devices.cpu.windows import choose_windows
from tilebasic.ir import ops
from tilebasic.ir.axes import source_axes
from tilebasic.ir.contraction import fusable_products
from tilebasic.ir.core import Block, Effect, Kernel, Op, Value
from tilebasic.ir.facts import Facts
from tilebasic.ir.rewrite import users_of, written_groups
from tilebasic.semantics.dtypes import I64

ELEMENTWISE = (ops.Map, ops.Cast, ops.Bitcast)
_IN_STEP = (*ELEMENTWISE, Shuffle)  # these read their operands at the vector that they compute
_RECOMPUTED_COST = 2  # no more than it costs to store a vector and load it again
_CONVERSION_COST = 6
_MAX_DEPTH = 80  # of a fused expression, which is emitted by recursion


class FusionPlan:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel, self.facts = kernel, Facts.of(kernel)
        self.written = written_groups(kernel)
        self.users = users_of(kernel)
        self.fusable_products = fusable_products(kernel)
        self.fused: set[Value] = set()
        # Tiles that read memory across their lane axis, each with the axis that runs along it.
        self.crossed: dict[Value, int] = {}
        self._shuffled: set[Value] = set()  # fused tiles that can be read only in aligned groups
        self._costs: dict[Value, int] = {}
        self._sources: dict[Value, frozenset[Value]] = {}
        self._last_reads: dict[Block, dict[Value, int]] = {}
        blocks = kernel.body.all_blocks()
        self.blocks = {op: block for block in blocks for op in block.ops}
        self._yielded = {value for block in blocks for value in block.yields}
        order: list[Op] = []
        _add_inner_first(kernel.body, order)
        for op in order:
            self._consider(op)
        # The loops that keep their tiles in registers, and the tiles that no cost can unfuse.
        self.windows = dict(choose_windows(self, kernel.body))
        self._free = {tile for window in self.windows.values() for tile in window.tiles}
        self.fused |= self._free
        self._sources.clear()
        # Each store or fold of a stencil, with its nest. That runs in place of its last member.
        self.row_nests: dict[Op, RowNest] = {}
        for nest in (each for block in blocks for each in choose_row_nests(self, block)):
            self.row_nests.update(dict.fromkeys(nest.members, nest))
            self._free.update(_with_tiles_behind(value for value, _ in nest.walls))
        # The same for each other write that shares its nest.
        self.joint: dict[Op, list[Write]] = {}
        for writes in (each for block in blocks for each in choose_joint_writes(self, block)):
            self.joint.update(dict.fromkeys(writes, writes))
        self._sources.clear()
        self._keep_the_repeated(reversed(order))
        inside = {inner for loop in self.windows for inner in loop.body.all_blocks()}
        blocks = [block for block in blocks if block not in inside]
        # The nests that read loads a row at a time. Those loads are fused, and the others kept.
        self.row_reads = {
            nest: reads for block in blocks for nest, reads in choose_row_reads(self, block).items()
        }
        for op, reads in self.row_reads.items():
            self.fused.update(read.op.result for read in reads if read.op is not op)
        self._sources.clear()
        self._last_reads.clear()
        self.safe_takes = {op for op in order if isinstance(op, ops.Take) and self._is_safe(op)}
        self.factors = self.sources(
            v for op in order if isinstance(op, ops.Mma) for v in (op.a, op.b)
        )

    # ------------------------------------------------------------ what is fused

    def _can_fuse(self, op: Op) -> bool:
        if isinstance(op, ops.Gather):  # it may be put off only if nothing writes what it reads
            return op.view.array.group not in self.written
        return (
            isinstance(op, (*_IN_STEP, ops.Iota, ops.Take, Interleave))
            or source_axes(op) is not None
        )

    def _consider(self, op: Op) -> None:
        if not (self._can_fuse(op) and op.result.shape):
            return
        value = op.result
        grain = self._grain(op)
        if grain != lane_axis(value.shape):
            self.crossed[value] = grain
            if not all(_takes_crossed(user, value) for user in self.users[value]):
                return
        if isinstance(op, Shuffle) or not self._shuffled.isdisjoint(op.operands):
            if not all(isinstance(user, _IN_STEP) for user in self.users[value]):
                return
            self._shuffled.add(value)
        if value not in self._yielded:
            self.fused.add(value)
            below = sum(self._costs.get(operand, 0) for operand in op.operands)
            self._costs[value] = (
                0 if self._is_index(op) or isinstance(op, ops.Broadcast) else cost_of(op) + below
            )

    def _is_index(self, op: Op) -> bool:
        """Simple functions of positions stay fused, to be known as runs of addresses."""
        if not (isinstance(op, ops.Map) and op.args[-1].dtype is I64):
            return False
        is_simple = op.function in ("add", "sub", "mul", "neg", "xor") or _tests_a_bit(op)
        return is_simple and all(self._costs.get(arg) == 0 for arg in op.args)

    def _is_safe(self, op: ops.Take) -> bool:
        """Whether no index needs clamping. One from memory does: past an edge it is anything."""
        ranges = zip(map(self.facts.range, op.indices), op.source.shape, strict=True)
        return not self.sources(op.indices) and all(0 <= r.low <= r.high < n for r, n in ranges)

    def _grain(self, op: Op) -> int:
        """The result's axis along which its source is contiguous."""
        own = lane_axis(op.result.shape)
        if not isinstance(op, ops.Permute | ops.Reshape | ops.Cast) or op.result.size == 1:
            return own
        source = op.source
        grain = lane_axis(source.shape)
        if source in self.fused:
            grain = self.crossed.get(source, grain)
        axes = source_axes(op)
        mapped = grain if axes is None else axes[grain]
        return own if mapped is None else mapped

    def _keep_the_repeated(self, backwards: Iterable[Op]) -> None:
        """A tile is kept if it would be computed more than once, and that costs more."""
        # Each loop nest that computes a value, with the way that it comes to be indexed there.
        homes: dict[Value, set[Hashable]] = defaultdict(set)
        depths: dict[Value, int] = defaultdict(int)
        budgets: dict[Value, int] = {}
        for op in backwards:
            value = op.results[0] if op.results else None
            if value in self.fused and value not in self._free:
                budget = budgets.get(value, _RECOMPUTED_COST if len(homes[value]) > 1 else None)
                too_dear = budget is not None and self._costs[value] > budget
                if too_dear or depths[value] > _MAX_DEPTH:
                    self.fused.remove(value)
            own: set[Hashable] = homes[value] if value in self.fused else {op}
            for operand in op.operands:
                if operand not in self.fused or _is_seldom_read(op, operand):
                    continue
                if len(members := self.members(op)) > 1 and operand is op.operands[-1]:
                    homes[operand].add(members[-1])
                elif isinstance(op, _IN_STEP) or only_adds_unit_axes(op):
                    homes[operand] |= own
                else:
                    homes[operand] |= {(home, op) for home in own}
                if value in self.fused:
                    depths[operand] = max(depths[operand], depths[value] + 1)
                budget = self._budget(
                    op, operand, budgets.get(value) if value in self.fused else None
                )
                if budget is not None:
                    budgets[operand] = min(budget, budgets.get(operand, budget))

    def _budget(self, user: Op, operand: Value, inherited: int | None) -> int | None:
        """What an operand may cost, if this user computes it many times or in many copies."""
        assert operand.op
        match user:
            case ops.Broadcast() | ops.Take() if operand is user.source:
                return 0
            case ops.Mma(a) if operand is a:
                return 0
            case ops.Mma(_, b) if operand is b:  # it is read once, or once for two rows
                return _CONVERSION_COST
            case ops.Mma() | ops.Permute() if not only_adds_unit_axes(user):
                return _RECOMPUTED_COST
        return 0 if self.blocks[user] is not self.blocks[operand.op] else inherited

    # ------------------------------------------------------------ what is read

    def members(self, op: Op) -> Sequence[Op]:
        """All that are computed by the op's nest."""
        return self.row_nests[op].members if op in self.row_nests else self.joint.get(op, [op])

    def expression(self, value: Value) -> set[Op]:
        """The ops that are done for each vector of a value that is not yet in memory."""
        found: set[Op] = set()
        waiting = [value.op] if value.op and self._can_fuse(value.op) else []
        while waiting:
            op = waiting.pop()
            found.add(op)
            operands = () if isinstance(op, RowGather) else op.operands  # once for each row
            waiting += (v.op for v in operands if v in self.fused and v.op and v.op not in found)
        return found

    def sources(self, values: Iterable[Value]) -> frozenset[Value]:
        """The kept tiles that are read to give these values."""
        found: set[Value] = set()
        for value in values:
            if value in self.fused and value.op:
                if value not in self._sources:
                    self._sources[value] = self.sources(value.op.operands)
                found |= self._sources[value]
            elif value.shape:
                found.add(value)
        return frozenset(found)

    def busiest_loop(self, block: Block) -> Op | None:
        """The op of a block whose loop nest takes longest, products aside."""

        def work(op: Op) -> int:
            inside = {part for v in op.operands if v in self.fused for part in self.expression(v)}
            cost = 1 + cost_of(op) + sum(map(cost_of, inside))
            return cost * max(operand.size for operand in op.operands)

        kinds = (*ELEMENTWISE, ops.Store, ops.Reduce)
        loops = (
            op for op in block.ops if isinstance(op, kinds) and self.fused.isdisjoint(op.results)
        )
        return max(loops, key=work, default=None)

    def last_reads(self, block: Block) -> dict[Value, int]:
        """For each kept tile, the place of the block's last op to read it. Yields come after."""
        if block in self._last_reads:
            return self._last_reads[block]
        last = self._last_reads[block] = {}
        for place, op in enumerate(block.ops):
            if self.fused.isdisjoint(op.results):
                for member in self.members(op):
                    last.update(dict.fromkeys(self.sources(member.operands), place))
            for inner in op.blocks:
                last.update(
                    dict.fromkeys(self.last_reads(inner).keys() - inner.own_values(), place)
                )
        last.update(dict.fromkeys(self.sources(block.yields), len(block.ops)))
        return last

    def joint_reader(self, value: Value) -> list[Write] | None:
        """The writes of the joint nest that reads a tile, if nothing else does."""
        found, seen, waiting = set[Op](), {value}, [value]
        while waiting:
            tile = waiting.pop()
            for user in self.users[tile]:
                if not self.fused.isdisjoint(user.results):
                    waiting += set(user.results) - seen
                    seen.update(user.results)
                elif user in self.joint:
                    found.add(self.joint[user][0])
                else:
                    return None
        return self.joint[found.pop()] if len(found) == 1 else None

    def is_unchanged_while_read(self, load: ops.Load) -> bool:
        """Whether its memory still holds the tile at its last use. An atomic lets others write."""
        group, block = load.view.array.group, self.blocks[load]
        if group not in self.written:
            return True
        first = block.ops.index(load)
        during = block.ops[first : self.last_reads(block).get(load.result, first) + 1]
        return not any(
            isinstance(op, ops.Atomic)
            or (op.view.array.group == group and Effect.WRITE in op.effect)
            for outer in during
            for op in outer.walk()
            if isinstance(op, ops.Access)
        )

    def may_overwrite(self, op: Op, old: Value) -> bool:
        """Whether the op reads each element of `old` only to compute that element of its result."""
        if isinstance(op, ops.Mma):
            return old not in self.sources([op.a, op.b]) and self._reads_in_step([op.acc], old)
        return isinstance(op, ELEMENTWISE) and self._reads_in_step(op.operands, old)

    def _reads_in_step(self, operands: Iterable[Value], old: Value) -> bool:
        fused = (op for value in operands if value in self.fused for op in self.expression(value))
        return all(
            isinstance(op, ELEMENTWISE) or old not in self.sources(op.results) for op in fused
        )


def _with_tiles_behind(values: Iterable[Value]) -> Iterator[Value]:
    for value in (value for value in values if value.shape and value.op):
        yield value
        yield from _with_tiles_behind(value.op.operands if value.op else ())


def _tests_a_bit(op: ops.Map) -> bool:
    """`x AND 8`, or its comparison with 0. On an aligned run, that is known without any work."""
    number, inner = ops.constant_of(op.args[-1]), op.args[0].op
    if op.function in ("eq", "ne"):
        return number == 0 and isinstance(inner, ops.Map) and inner.function == "and"
    return op.function == "and" and isinstance(number, int) and number.bit_count() == 1


def _is_seldom_read(user: Op, operand: Value) -> bool:
    """Only a failed check reads its message's values, and a gather's indices serve whole rows."""
    if isinstance(user, ops.Check):
        return operand is not user.condition and operand.dtype is I64
    return isinstance(user, RowGather)


def _takes_crossed(user: Op, value: Value) -> bool:
    if isinstance(user, ops.Mma):
        return value not in (user.a, user.acc)
    return isinstance(user, ops.Permute | ops.Reshape | ops.Cast | ops.Store)


def _add_inner_first(block: Block, order: list[Op]) -> None:
    for op in block.ops:
        for inner in op.blocks:
            _add_inner_first(inner, order)
        order.append(op)
