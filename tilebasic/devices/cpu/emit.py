"""A kernel as LLVM text: its entry points, its control flow, and the order of its ops.

Ops are emitted in order, and fused ones are skipped, since their users compute them. A kept tile
holds scratch from its op to its last reader. A tile that a loop carries has one slot, and its next
value is computed straight into it where that is safe, so `acc = acc + x` copies nothing.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from tilebasic.devices.cpu import boxes, folds, product, row_writes, rows, writes
from tilebasic.devices.cpu.atomics import Atomics
from tilebasic.devices.cpu.code import CpuCode
from tilebasic.devices.cpu.demand import edge_ops, find_edges
from tilebasic.devices.cpu.factors import needed_inside
from tilebasic.devices.cpu.functions import cost_of, elementwise
from tilebasic.devices.cpu.fusion import FusionPlan
from tilebasic.devices.cpu.memory import MemRef, Pointer, ScratchAllocator, Struct
from tilebasic.devices.cpu.merging import checked_limit
from tilebasic.devices.cpu.ops import (
    SHORT_LOOP,
    Extreme,
    InBoundsScatter,
    InteriorFor,
    Merged,
    MergedCount,
)
from tilebasic.devices.cpu.passes import prepare
from tilebasic.devices.cpu.prefetch import Stream
from tilebasic.devices.cpu.protocol import MAX_BLOCKS, Member, Team
from tilebasic.devices.cpu.reporting import Reporter
from tilebasic.devices.cpu.row_nests import RowNest
from tilebasic.devices.cpu.row_pointers import Region
from tilebasic.devices.cpu.target import CpuTarget
from tilebasic.devices.cpu.tiles import Tiles
from tilebasic.devices.cpu.window_loops import WindowLoop
from tilebasic.devices.llvm.casts import cast
from tilebasic.devices.llvm.vectors import Variable, Vector
from tilebasic.devices.numbering import NumberedCheck, NumberedPrint
from tilebasic.ir import ops
from tilebasic.ir.axes import source_axes
from tilebasic.ir.core import Block, Kernel, Op, Value
from tilebasic.semantics.dtypes import F64, I64

_PEELED = 12  # iterations of a short loop, which then need no counter
_LIGHT_BODY = 72
_ROWS_BETWEEN_POLLS = 64

# The slots that a block's yielded tiles go to, each with the block's argument that is there before.
Homes = dict[Value, list[tuple[MemRef, Value | None]]]


class KernelModule(NamedTuple):
    text: str
    scratch_bytes: int


def emit_kernel(simplified: Kernel, target: CpuTarget) -> KernelModule:
    return emit_plan(prepare(simplified), target)


def loops_to_vectorise(kernel: Kernel) -> list[InteriorFor]:
    """In the module, each is labelled with its place in this list."""
    return [op for op in kernel.walk() if isinstance(op, InteriorFor) and not op.is_short]


def emit_plan(plan: FusionPlan, target: CpuTarget) -> KernelModule:
    code, kernel = CpuCode(target), plan.kernel
    _emit_count(code, kernel)
    with code.function("run", 4) as (member, arguments, first, stop):
        emitter = _CpuEmitter(code, plan, Struct(Member, member))
        emitter.run(arguments, first, stop)
    return KernelModule(str(code), emitter.tiles.scratch.size)


def _launch_scalars(code: CpuCode, kernel: Kernel, arguments: Vector) -> dict[Value, Vector]:
    known = {}
    for place, scalar in enumerate(kernel.scalars, len(kernel.arrays)):
        dtype = scalar.value.dtype
        word = (Pointer.at(arguments, F64 if dtype.is_float else I64) + place).load()
        if (
            scalar.low == 0 and dtype is I64
        ):  # with its sign known, a test of bounds is one comparison
            word = word.at_least(0)
        known[scalar.value] = cast(word, dtype)
    for op in kernel.setup.ops:
        operands = [known[operand] for operand in op.operands]
        known[op.result] = elementwise(code, op, operands, of_tiles=False)
    return known


def _emit_count(code: CpuCode, kernel: Kernel) -> None:
    with code.function("count", 1) as (arguments,):
        known = _launch_scalars(code, kernel, arguments)
        blocks, roughly = code.constant(1), code.constant(1, F64)
        for extent in kernel.grid:
            blocks, roughly = blocks * known[extent], roughly * cast(known[extent], F64)
        code.give((roughly > MAX_BLOCKS).choose(MAX_BLOCKS, blocks))


def _work(block: Block) -> int:
    """Rough cycles for one pass. The loops inside count their own."""
    cycles = 8
    for op in block.ops:
        size = max((value.size for value in (*op.results, *op.operands)), default=1)
        match op:
            case ops.Mma(a, b):
                cycles += a.size * b.shape[-1] // 16 + b.size // 4
            case ops.Atomic():
                cycles += 20 * size
            case ops.If(_, then, otherwise):
                cycles += max(_work(then), _work(otherwise))
            case ops.Load() | ops.Store() | ops.Scatter() | ops.Reduce() | ops.Scan():
                cycles += math.ceil(size / 4)
            case _:
                cycles += math.ceil(size / 8) * cost_of(op)
    return cycles


class _CpuEmitter:
    def __init__(self, code: CpuCode, plan: FusionPlan, member: Struct) -> None:
        kernel = plan.kernel
        self.code, self.plan, self.kernel, self.member = code, plan, kernel, member
        scratch = ScratchAllocator(Pointer.at(member.scratch.load()))
        edges = find_edges(kernel, plan.facts)
        self.tiles = Tiles(code, self.plan, edges, scratch)
        self.atomics = Atomics(self.tiles, member)
        self.fuel = Variable(member.fuel.load())
        self.early = edge_ops(kernel, edges)
        self.steps = next((op.steps for op in kernel.body.ops if isinstance(op, Merged)), ())
        counts = (op for op in kernel.body.ops if isinstance(op, MergedCount))
        self.loops_over_blocks = any(op.is_over_blocks for op in counts)
        self.labelled: dict[Op, int] = {x: at for at, x in enumerate(loops_to_vectorise(kernel))}

    def run(self, arguments: Vector, first: Vector, stop: Vector) -> None:
        code, kernel, tiles = self.code, self.kernel, self.tiles
        for place, array in enumerate(kernel.arrays):
            tiles.arrays[array] = Pointer.at((Pointer.at(arguments) + place).load(), array.dtype)
        tiles.scalars.update(_launch_scalars(code, kernel, arguments))
        self.atomics.begin_range(first, stop)
        limit = Struct(Team, self.member.team.load()).limit
        for block, count, coordinates in self._blocks(first, stop):
            with code.when(block >= limit.observe(), rarely=True):
                code.give(0)
            self.reporter = Reporter(tiles, self.member, block)
            tiles.scalars.update(zip(kernel.body.args, coordinates, strict=True))
            following = self._coordinates(block + 1)
            tiles.next = dict(zip(kernel.body.args, following, strict=True))
            self._spend(kernel.body, trips=count, share=math.prod(x.most for x in self.steps))
            for op in self.early:
                self._op(op)
            self._block(kernel.body, skipped=self.early)
        self.member.fuel.store(self.fuel.value)

    def _blocks(
        self, first: Vector, stop: Vector
    ) -> Iterator[tuple[Vector, Vector | int, list[Vector]]]:
        """A block's number, how many from it on run as one, and its coordinates."""
        code, tiles = self.code, self.tiles
        if not self.steps:
            yield from ((block, 1, self._coordinates(block)) for block in code.count(first, stop))
            return
        following = Variable(first)
        with code.repeat() as done:
            block = following.value
            code.jump_if(block >= stop, done)
            coordinates, count, is_whole = self._coordinates(block), code.constant(1), None
            kernel, ends = self.kernel, [tiles.scalars[extent] for extent in self.kernel.grid]
            for coordinate, limit in filter(
                None, (checked_limit(kernel, x) for x in kernel.body.ops)
            ):
                axis = kernel.body.args.index(coordinate)
                ends[axis] = ends[axis].at_most(
                    tiles.scalars[limit].at_least(coordinates[axis] + 1)
                )
            grid = zip(kernel.grid[::-1], ends[::-1], coordinates[::-1], self.steps, strict=False)
            tiles.merged = []
            for extent, end, at, step in grid:
                left = (end - at).at_most((stop - block) / count)
                along = left.at_most(step.most)
                along = is_whole.choose(along, 1) if is_whole else along
                tiles.merged.append(along)
                count, is_whole = count * along, along.equals(tiles.scalars[extent])
            following.value = block + count
            yield block, count, coordinates

    def _coordinates(self, block: Vector) -> list[Vector]:
        rest, coordinates = block.bits, []
        for extent in self.kernel.grid[:0:-1]:
            size = self.tiles.scalars[extent].bits
            coordinates.append((rest % size).view(I64))
            rest /= size
        return [rest.view(I64), *reversed(coordinates)]

    def _spend(
        self, block: Block, in_while: bool = False, trips: Vector | int = 1, share: int = 1
    ) -> None:
        """Now and then, let the pool share out work, see Ctrl-C, and stop this block."""
        code, member = self.code, self.member
        self.fuel.value -= code.index(trips) * -(-_work(block) // share)
        with code.when(self.fuel.value < 0, rarely=True):
            poll = member.poll.load()
            self.fuel.value = code.invoke(poll, member.address, self.reporter.block, int(in_while))
            with code.when(self.fuel.value < 0):
                code.give(0)

    # ------------------------------------------------------------ blocks

    def _block(
        self, block: Block, slots: Sequence[Variable | MemRef] = (), skipped: Iterable[Op] = ()
    ) -> None:
        """Emit a block's ops, and leave what it yields in the slots."""
        tiles, last_reads, skipped = self.tiles, self.plan.last_reads(block), set(skipped)
        releases: dict[int, list[Value]] = defaultdict(list)  # after the op at each place
        busiest = self.plan.busiest_loop(block)
        homes = self._homes(block, slots)
        for place, op in enumerate(block.ops):
            if op in skipped or self.plan.fused.intersection(op.results):
                continue
            self._aim_at_slots(op, place, homes, last_reads)
            if busiest in self.plan.members(op):
                tiles.streams = self._streams_for(block, place)
            self._op(op)
            tiles.streams = []
            for result in op.results:
                if result.shape:
                    releases[last_reads.get(result, place)].append(result)
            for value in releases.pop(place, ()):
                tiles.release(value)
        for value in block.own_values():
            tiles.successors.pop(value, None)
        self._assign(slots, block.yields)
        for value in releases[len(block.ops)]:
            tiles.release(value)

    def _streams_for(self, block: Block, place: int) -> list[Stream]:
        """Products fetch their own factors, and the hardware prefetches a single row."""
        done = (op for op in block.ops[:place] if self.plan.fused.isdisjoint(op.results))
        read = self.plan.sources(operand for op in done for operand in op.operands)
        return [
            stream
            for load, stream in self.tiles.successors.items()
            if load.op and self.plan.blocks[load.op] is block and load not in self.plan.factors
            if load in read or stream.rows > 1
        ]

    def _homes(self, block: Block, slots: Sequence[Variable | MemRef]) -> Homes:
        args = {id(self.tiles.kept[arg]): arg for arg in block.args if arg.shape}
        homes: Homes = defaultdict(list)
        for slot, value in zip(slots, block.yields, strict=True):
            if isinstance(slot, MemRef):
                homes[value].append((slot, args.get(id(slot))))
        return homes

    def _aim_at_slots(self, op: Op, place: int, homes: Homes, last_reads: dict[Value, int]) -> None:
        """A yielded tile is computed straight into its slot, if what is there is done with."""
        for value in op.results:
            for slot, old in homes.get(value, ()):
                last = last_reads.get(old, -1) if old else -1
                if last < place or (old and last == place and self.plan.may_overwrite(op, old)):
                    self.tiles.homes.setdefault(value, slot)

    def _assign(self, slots: Sequence[Variable | MemRef], values: Sequence[Value]) -> None:
        """All at once: a value may be in one of the other slots."""
        tiles = self.tiles
        moves = [
            pair
            for pair in zip(slots, values, strict=True)
            if pair[0] is not tiles.kept.get(pair[1])
        ]
        changed = {id(slot) for slot, _ in moves}
        originals = {v: tiles.kept[v] for _, v in moves if id(tiles.kept.get(v)) in changed}
        for value in originals:
            copy = tiles.allocate((value, "copy"), value.type)
            tiles.fill(copy, value)
            tiles.kept[value] = copy
        for slot, value in moves:
            if isinstance(slot, MemRef):
                tiles.fill(slot, value)
            else:
                slot.value = tiles.scalars[value]
        for value, original in originals.items():
            tiles.scratch.free((value, "copy"))
            tiles.kept[value] = original

    def _slots_for(self, values: Sequence[Value]) -> list[Variable | MemRef]:
        code = self.code
        return [
            self.tiles.room_for(value) if value.shape else Variable(code.constant(0, value.dtype))
            for value in values
        ]

    def _bind(self, values: Sequence[Value], slots: Sequence[Variable | MemRef]) -> None:
        for value, slot in zip(values, slots, strict=True):
            if isinstance(slot, MemRef):
                self.tiles.kept[value] = slot
            else:
                self.tiles.scalars[value] = slot.value

    def _control(self, op: ops.For | ops.While | ops.If) -> None:
        code, scalars = self.code, self.tiles.scalars
        slots = self._slots_for(op.results)
        match op:
            case ops.If(condition, then, otherwise):
                is_split = any(isinstance(x, InteriorFor) and x.span is op.span for x in then.ops)
                for is_false in code.branches(~scalars[condition], rarely=is_split):
                    self._block(otherwise if is_false else then, slots)
            case ops.For(_, _, inits, body):
                self._assign(slots, inits)
                for counter in self._counts(op):
                    scalars[body.args[0]] = counter
                    self._bind(body.args[1:], slots)
                    outer, block = self.tiles.next, self.reporter.block
                    if self.loops_over_blocks:
                        self.reporter.block += counter - scalars[self.kernel.body.args[-1]]
                    self.tiles.next = self._next_iteration(op)
                    self._block(body, slots)
                    self.tiles.next, self.reporter.block = outer, block
            case ops.While(condition, inits, body):
                self._assign(slots, inits)
                goes_on = Variable(scalars[condition])
                with code.repeat() as done:
                    code.jump_if(~goes_on.value, done)
                    self._spend(body, in_while=True)
                    self._bind(body.args, slots)
                    self._block(body, [goes_on, *slots])
        self._bind(op.results, slots)

    def _counts(self, loop: ops.For, share: int = 0) -> Iterator[Vector]:
        """A loop over a window is run `share` times, each for a part of its tiles."""
        code, start, stop = self.code, self.tiles.scalars[loop.start], self.tiles.scalars[loop.stop]
        is_innermost = share and not any(isinstance(op, ops.For) for op in loop.body.walk())
        if self._is_over_short_loops(loop):
            for first in code.count(start, stop, _ROWS_BETWEEN_POLLS):
                end = (first + _ROWS_BETWEEN_POLLS).at_most(stop)
                self._spend(loop.body, trips=end - first)
                yield from code.count(first, end)
            return
        if not (is_innermost or isinstance(loop, InteriorFor)):
            for counter in code.count(start, stop):
                self._spend(loop.body, share=share or 1)
                yield counter
            return
        if isinstance(loop, InteriorFor) and loop.is_short:  # what encloses it looks at the fuel
            peeled, after = _PEELED if _work(loop.body) <= _LIGHT_BODY else 0, code.label()
            for done in range(peeled):
                code.jump_if((stop - start).equals(done), after, odds=peeled)
                yield start + done
            self.fuel.value -= (stop - start) * _work(loop.body)
            yield from code.count(start + peeled, stop)
            code.go_on_at(after)
            return
        for first in code.count(start, stop, SHORT_LOOP):
            end = (first + SHORT_LOOP).at_most(stop)
            self._spend(loop.body, trips=end - first, share=share or 1)
            yield from code.count(first, end, label=self.labelled.get(loop))

    def _is_over_short_loops(self, loop: ops.For) -> bool:
        """As one over a sparse matrix's rows is. A poll for each would be much of its work."""
        inner = [op for op in loop.body.walk() if isinstance(op, InteriorFor)]
        is_light = 0 < sum(_work(op.body) for op in inner) <= 128 and _work(loop.body) <= 128
        is_near = self.plan.facts.range(loop.stop).high < 1 << 62
        return is_light and is_near and all(op.is_short for op in inner)

    def _next_iteration(self, loop: ops.For) -> dict[Value, Vector]:
        """After a loop's last iteration comes its first, in the enclosing loop's next."""
        tiles, counter = self.tiles, loop.body.args[0]
        following = tiles.scalars[counter] + 1
        is_last = following >= tiles.scalars[loop.stop]
        outer = {v: is_last.choose(later, tiles.scalars[v]) for v, later in tiles.next.items()}
        return outer | {counter: is_last.choose(tiles.scalars[loop.start], following)}

    def _run_on_scalars(self, block: Block, arguments: Sequence[Vector]) -> list[Vector]:
        self.tiles.scalars.update(zip(block.args, arguments, strict=True))
        slots = [Variable(self.code.constant(0, value.dtype)) for value in block.yields]
        self._block(block, slots)
        return [slot.value for slot in slots]

    # ------------------------------------------------------------ ops

    def _op(self, op: Op) -> None:
        tiles = self.tiles
        match op:
            case ops.For() if window := self.plan.windows.get(op):
                self._bind(op.results, WindowLoop(tiles, op, window, self._op, self._counts).emit())
            case ops.For() | ops.While() | ops.If():
                self._control(op)
            case ops.Load():
                needed = writes.needed_by_joint_nest(tiles, op) or needed_inside(tiles, op)
                tiles.kept[op.result] = boxes.load(tiles, op, needed)
            case _ if joint := self.plan.joint.get(op):
                if op is joint[-1]:
                    writes.write_jointly(tiles, joint)
            case _ if nest := self.plan.row_nests.get(op):
                if op is nest.members[-1]:
                    row_writes.emit(tiles, nest, self.plan.row_reads.get(op, ()))
            case ops.Store() if reads := self.plan.row_reads.get(op):
                row_writes.emit(tiles, RowNest([op], op, {}, {}), reads)
            case ops.Store():
                boxes.store(tiles, op)
            case InBoundsScatter(view, indices, value):
                *places, element = tiles.all_at([*indices, value], ())
                tiles.unaliased(view).write(tuple(places), element)
            case ops.Scatter():
                writes.scatter(tiles, op)
            case ops.Atomic():
                self.atomics.update(op)
            case ops.Reduce():
                self._bind(op.results, folds.reduce(tiles, op, self._run_on_scalars))
            case ops.Scan():
                self._bind(op.results, folds.scan(tiles, op, self._run_on_scalars))
            case ops.Mma():
                tiles.kept[op.result] = product.multiply(tiles, op)
            case MergedCount():
                tiles.scalars[op.result] = tiles.merged[0]
            case Extreme(function, (x, y)):
                tiles.scalars[op.result] = tiles.scalars[x].intrinsic(
                    f"{function}imum", tiles.scalars[y]
                )
            case NumberedCheck():
                self.reporter.check(op)
            case NumberedPrint():
                self.reporter.print(op)
            case _ if not op.result.shape:
                tiles.scalars[op.result] = tiles.compute(op, (), {})
            case _:
                self._keep(op)

    def _keep(self, op: Op) -> None:
        tiles = self.tiles
        room = tiles.room_for(op.result)
        if reads := self.plan.row_reads.get(op):
            stops = list(map(self.code.index, tiles.wanted(op.result)))
            starts, is_new = [self.code.zero] * len(stops), op.result not in tiles.homes
            region = Region(op.result.shape, starts, stops)
            rows.fill(tiles, region, reads, [rows.Output(op.result, room, may_repeat=is_new)])
        elif isinstance(op, ops.Reshape) and source_axes(op) is None:
            tiles.fill(MemRef.packed(room.start, op.source.shape), op.source)
        else:
            tiles.fill(room, op.result)
        tiles.kept[op.result] = room
