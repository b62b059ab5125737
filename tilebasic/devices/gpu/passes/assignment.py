"""Gives every tile in registers a layout.

Preferences flow forward from multiplies and loads. Demands then flow backward from each use. What
is cheap is computed again in each layout that is wanted; the rest is converted, where it is made.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

from tilebasic.devices.cuda.rearranging import Rearrange
from tilebasic.devices.gpu import layouts
from tilebasic.devices.gpu.addressing import (
    atomic_lanes,
    contiguity,
    copy_layout,
    shape_of,
    unaligned_stencils,
)
from tilebasic.devices.gpu.layouts import VECTOR_BYTES, RegisterLayout
from tilebasic.devices.gpu.ops import Convert, LoadShared, Multiply, ToShared, Transfer, Window
from tilebasic.devices.gpu.passes.dependences import ELEMENTWISE, RENAMING, Read
from tilebasic.devices.gpu.patches import patch_layout, widest_vector
from tilebasic.devices.gpu.scheduled import RegisterTile, ScheduledKernel, shared_type
from tilebasic.ir import ops
from tilebasic.ir.builder import OpBuilder
from tilebasic.ir.core import Block, Op, Shape, Value
from tilebasic.ir.deadcode import needed_by
from tilebasic.ir.facts import Facts
from tilebasic.ir.rewrite import written_groups

_SECTOR_BYTES = 32
_LEAST_NETWORK = 6  # steps of a sort or an FFT, for which a layout of their own pays
_LEAST_PARTS = 4

AnyOp = TypeVar("AnyOp", bound=Op)


class _Preference(NamedTuple):
    layout: RegisterLayout
    is_firm: bool  # it comes from a multiply or a window, whose large tiles are dear to convert


def assign_layouts(kernel: ScheduledKernel) -> ScheduledKernel:
    bodies = []
    for role in kernel.roles:
        choices = _Choices(role, is_producer=role is not kernel)
        choices.prefer(role.body)
        choices.demand(role.body)
        bodies.append(_Applying(choices).block(role.body))
    producer = kernel.producer and replace(kernel.producer, body=bodies[-1])
    return replace(kernel, body=bodies[0], producer=producer)


class _Choices:
    def __init__(self, kernel: ScheduledKernel, is_producer: bool) -> None:
        self.warps, self.target = kernel.warps, kernel.target
        self.uniform = RegisterLayout.uniform(kernel.warps)
        self.facts, self.has_producer = Facts.of(kernel), bool(kernel.producer)
        # A copy's indices are loaded in each layout that wants them, so that no warp waits for
        # another. The producer loads nothing else.
        jobs = [op for op in kernel.walk() if isinstance(op, Transfer) and op.is_gather]
        indices = kernel.walk() if is_producer else needed_by(kernel, jobs) if jobs else ()
        written = written_groups(kernel)
        self.reloaded = {
            op for op in indices if isinstance(op, Read) and op.view.array.group not in written
        }
        self.preferred: dict[Value, _Preference] = {}
        self.cheap: set[Value] = set()
        self.wanted: dict[Value, list[RegisterLayout]] = defaultdict(list)
        self.homes: dict[Value, RegisterLayout] = {}  # for the values that are made only once
        # Accesses to tiles of one size use one vector length, so that their layouts agree.
        self.widest: dict[int, int] = defaultdict(lambda: 1)
        self.flips: dict[int, list[int]] = defaultdict(list)  # by size: what steps XOR indices with
        moves = [op for op in kernel.walk() if isinstance(op, Rearrange)]
        self.joins = Counter((op.shape, op.images) for op in moves)
        self.slices = Counter((op.source, op.images) for op in moves)
        for op in kernel.walk():
            if isinstance(op, Rearrange) and op.images == tuple(
                layouts.bits_of(op.source.size - 1)
            ):
                self.flips[op.source.size].append(op.offset)
            if isinstance(op, ops.Access) and not isinstance(op, Transfer):
                size = math.prod(shape_of(op))
                self.widest[size] = max(self.widest[size], op.view.array.dtype.size)
        # A stencil's shifted rows have no vectors, and to bring them to the others' would take
        # more shuffles than vectors save.
        self.widest.update(dict.fromkeys(unaligned_stencils(kernel, self.facts), VECTOR_BYTES))
        windows: dict[Shape, list[Window]] = defaultdict(list)
        for op in kernel.walk():
            if isinstance(op, Window):
                windows[op.shape].append(op)
        self.patches = {shape: self._patch(alike) for shape, alike in windows.items()}

    def _patch(self, windows: Sequence[Window]) -> RegisterLayout:
        most = VECTOR_BYTES // self.widest[math.prod(windows[0].shape)]
        vector = min(most, *(widest_vector(op, self.facts) for op in windows))
        return patch_layout(windows, vector, self.warps)

    # ------------------------------------------------------------ forward

    def prefer(self, block: Block) -> None:
        for op in block.ops:
            if isinstance(op, ops.For | ops.While):
                self._prefer_in_loop(op)
            elif isinstance(op, ops.If):
                self.prefer(op.then)
                self.prefer(op.otherwise)
                for result, *arms in zip(
                    op.results, op.then.yields, op.otherwise.yields, strict=True
                ):
                    self._set(result, self._best(arms))
            elif op.results and op.results[0].size > 1:
                is_light = isinstance(op, (ops.Iota, LoadShared, *ELEMENTWISE, *RENAMING))
                is_light |= op in self.reloaded
                if is_light and all(v.size == 1 or v in self.cheap for v in op.operands):
                    self.cheap.add(op.result)
                for result in op.results:
                    self._set(result, self._preference(op))

    def _prefer_in_loop(self, loop: ops.For | ops.While) -> None:
        carried = ops.carried_by(loop)
        for _ in range(3):  # a multiply's layout reaches the carried values in a round or two
            before = [self.preferred.get(arg) for _, arg, _, _ in carried]
            for init, arg, _, _ in carried:
                self._set(arg, self._best([arg, init]))
            self.prefer(loop.body)
            for _, arg, after, result in carried:
                self._set(arg, self._best([after, arg]))
                self._set(result, self._best([arg]))
            if before == [self.preferred.get(arg) for _, arg, _, _ in carried]:
                break

    def _set(self, value: Value, preference: _Preference | None) -> None:
        if preference:
            self.preferred[value] = preference

    def _best(self, values: Sequence[Value]) -> _Preference | None:
        known = [self.preferred[value] for value in values if value in self.preferred]
        return max(known, key=lambda preference: preference.is_firm, default=None)

    def _preference(self, op: Op) -> _Preference | None:
        match op:
            case Multiply():
                return _Preference(op.acc_layout, True)
            case LoadShared(buffer):
                shape, stored = op.result.shape, shared_type(buffer).layout
                axis = stored.inner_axis(shape)
                vector = VECTOR_BYTES // min(stored.element_bytes, 2)
                return _Preference(layouts.coalesced(shape, axis, vector, self.warps), False)
            case Window():
                return _Preference(self.patches[op.shape], True)
            case ops.Load() | ops.Gather():
                return _Preference(self._coalesced(op), False)
            case ops.Reduce(args):
                folded = layouts.shrinking(args[0].shape, op.results[0].shape)
                best = self._best(args)
                return _Preference(self._usual(args).mapped(folded), bool(best and best.is_firm))
            case ops.Permute(source, order) if best := self._best([source]):
                moved = best.layout.mapped(layouts.permuting(source.shape, order))
                return _Preference(moved, best.is_firm)
            case Rearrange():
                return self._rearranged(op)
            case ops.Scan(args):
                best = self._best(args)
                return _Preference(self._for_scan(op), bool(best and best.is_firm))
            case ops.Reshape():
                return self._best(op.operands)
        return self._best(op.operands) if isinstance(op, ELEMENTWISE) else None

    def _rearranged(self, op: Rearrange) -> _Preference | None:
        """A network keeps the bits that it flips most in registers. Other results stay in place."""
        size, best = op.source.size, self._best([op.source])
        if op.result.size == size and len(self.flips[size]) >= _LEAST_NETWORK:
            counts = Counter(bit for offset in self.flips[size] for bit in layouts.bits_of(offset))
            order = sorted(layouts.bits_of(size - 1), key=lambda bit: -counts[bit])
            held = max(len(order) - layouts.LANE_BITS - layouts.log2(self.warps), 0)
            return _Preference(layouts.spread(size, order[held:], order[held:], self.warps), True)
        if best and (joined := self._joined(op, best.layout)):
            return _Preference(joined, True)
        if best and self._is_split(op):
            dropped = size - 1 & ~layouts.union(op.images)
            if dropped & layouts.union(best.layout.threads):
                return _Preference(layouts.coalesced(op.shape, -1, 4, self.warps), False)
        if not (best and all(op.images)):
            return None
        return _Preference(best.layout.mapped(_undoing(op.images)), best.is_firm)

    def _joined(self, op: Rearrange, part: RegisterLayout) -> RegisterLayout | None:
        """The many parts of a CAT stay where they are, so that the whole is converted just once."""
        parts = op.result.size // op.source.size
        if part.copies or not _LEAST_PARTS <= parts <= self.joins[op.shape, op.images]:
            return None
        if layouts.union(op.images) != op.source.size - 1:
            return None
        placed = part.mapped(_undoing(op.images))
        return RegisterLayout.of(op.result.size, placed.threads)

    def _is_split(self, op: Rearrange) -> bool:
        """Whether it is one of the slices that share out a tile, each with work for every thread.

        Such a tile is converted once, so that each thread has its part of every slice.
        """
        parts, best = op.source.size // op.result.size, self._best([op.source])
        least = 2 if best and best.is_firm else _LEAST_PARTS
        is_whole = least <= parts == self.slices[op.source, op.images]
        return is_whole and all(op.images) and op.result.size >= 32 * self.warps

    def _for_scan(self, op: ops.Scan) -> RegisterLayout:
        """Down columns, a thread takes neighbouring rows, which costs loads and stores nothing."""
        layout, best = self._usual(op.args), self._best(op.args)
        mask = layouts.axis_mask(op.args[0].shape, op.axis)
        return (
            layout
            if mask & layout.lanes[0] or (best and best.is_firm)
            else layout.nearest_first(mask)
        )

    def _usual(self, values: Sequence[Value]) -> RegisterLayout:
        """The layout in which tiles of one shape are most easily had."""
        best = self._best(values)
        return best.layout if best else layouts.coalesced(values[0].shape, -1, 4, self.warps)

    def _coalesced(self, op: ops.Access) -> RegisterLayout:
        shape, run = shape_of(op), contiguity(op, self.facts)
        if not run:
            return layouts.coalesced(shape, -1, 1, self.warps)
        vector = min(run.vector, VECTOR_BYTES // self.widest[math.prod(shape)])
        if isinstance(op, ops.Atomic):
            vector = min(vector, atomic_lanes(op, self.target))
        return layouts.coalesced(shape, run.axis, vector, self.warps)

    def _suits(
        self, layout: RegisterLayout, op: ops.Access, least: int = _SECTOR_BYTES // 2
    ) -> bool:
        """Whether a warp's instruction would use `least` bytes of each sector that it touches."""
        shape, run = shape_of(op), contiguity(op, self.facts)
        if not run or (layout.copies and layout.registers.bit_count() <= 3):
            return True
        covered = min(run.vector, layout.run_in_registers(shape, run.axis))
        while (
            covered < shape[run.axis]
            and covered * layouts.axis_step(shape, run.axis) in layout.lanes
        ):
            covered *= 2
        return covered == shape[run.axis] or covered * op.view.array.dtype.size >= least

    # ------------------------------------------------------------ backward

    def demand(self, block: Block) -> None:
        for op in reversed(block.ops):
            if self.is_repeated(op):
                for layout in self.wanted[op.result]:
                    self._want(op.operands, self.operand_layout(op, layout))
            elif isinstance(op, ops.For | ops.While):
                for init, arg, after, result in ops.carried_by(op):
                    self.homes[arg] = self.homes[result] = home = self._settle(result, loose=False)
                    self._want([init, after], home)
                self.demand(op.body)
            elif isinstance(op, ops.If):
                for result, *arms in zip(
                    op.results, op.then.yields, op.otherwise.yields, strict=True
                ):
                    self.homes[result] = self._settle(result)
                    self._want(arms, self.homes[result])
                self.demand(op.then)
                self.demand(op.otherwise)
            else:
                self.homes.update(dict.fromkeys(op.results, self._home(op)))
                for value, layout in self.needs(op).items():
                    self._want([value], layout)
                for value, layout in _held_operands(op).values():
                    self._want([value], layout)

    def is_repeated(self, op: Op) -> bool:
        """Whether the op is copied for each layout that its result is wanted in."""
        if len(op.results) != 1 or op.result.size == 1:
            return False
        return isinstance(op, RENAMING) or op.result in self.cheap

    def _want(self, values: Sequence[Value], layout: RegisterLayout) -> None:
        for value in values:
            if value.size > 1 and layout not in self.wanted[value]:
                self.wanted[value].append(layout)

    def _settle(self, value: Value, loose: bool = True) -> RegisterLayout:
        """A loose choice follows the value's first user, unless its preference is firm."""
        best = self.preferred.get(value)
        if self.wanted[value] and not (best and (best.is_firm or not loose)):
            return self.wanted[value][0]
        return self._usual([value])

    def _home(self, op: Op) -> RegisterLayout:
        """The layout of an op's results."""
        if not op.results or op.results[0].size == 1:
            return self.uniform
        match op:
            case Multiply():
                return op.acc_layout
            case Window():
                return self.patches[op.shape]
            case ops.Reduce(args):
                return self._usual(args).mapped(
                    layouts.shrinking(args[0].shape, op.results[0].shape)
                )
            case ops.Scan():
                return self._for_scan(op)
            case ops.Atomic() if contiguity(op, self.facts):
                best = self._best([op.value])
                if best and best.is_firm and atomic_lanes(op, self.target) > 1:
                    return best.layout if self._suits(best.layout, op) else self._coalesced(op)
                return self._coalesced(op)
            case ops.Access():
                layout = self._settle(op.result)
                return layout if self._suits(layout, op) else self._coalesced(op)
        return self._settle(op.result)

    def _for_store(self, op: ops.Store | ops.Scatter, best: _Preference | None) -> RegisterLayout:
        """A product's lanes trade with each other for whole vectors, so that no warp waits."""
        if not best:
            return self._coalesced(op)
        run = contiguity(op, self.facts)
        if run and best.is_firm and not self._suits(best.layout, op, _SECTOR_BYTES):
            along = layouts.axis_bits(op.value.shape, run.axis)
            traded = best.layout.holding(along[: layouts.log2(run.vector)], along)
            if traded and self._suits(traded, op, _SECTOR_BYTES):
                return traded
            if self.has_producer and isinstance(op, ops.Scatter):  # the tensor cores idle meanwhile
                return self._coalesced(op)
        return best.layout if self._suits(best.layout, op) else self._coalesced(op)

    def _for_writing(self, op: ToShared) -> RegisterLayout:
        """A tile that is read along another axis is best read a few rows to a thread."""
        shape, size, best = op.source.shape, op.source.dtype.size, self._best([op.source])
        if not best or best.is_firm or not best.layout.lanes[0]:
            return self._usual([op.source])
        target = op.layout.inner_axis(shape)
        source = next(
            a for a in range(len(shape)) if best.layout.lanes[0] & layouts.axis_mask(shape, a)
        )
        if source == target or best.layout.run_in_registers(shape, target) > 1:
            return best.layout
        return layouts.crossed(shape, source, target, size, self.warps)

    def needs(self, op: Op) -> dict[Value, RegisterLayout]:
        """The layout of each tile that an op takes, once its results have theirs."""
        tiles = [value for value in op.operands if value.size > 1]
        if not tiles:
            return {}
        match op:
            case Multiply(acc=acc):
                return dict(_held_operands(op).values()) | {acc: op.acc_layout}
            case Window():
                patch = self.patches[op.shape]
                return {x: patch.mapped(layouts.shrinking(op.shape, x.shape)) for x in tiles}
            case Transfer():
                layout = copy_layout(op.read, self.facts, self.warps)
            case Rearrange(source, _, images) if self._is_split(op):
                layout = RegisterLayout.of(
                    source.size, self.homes[op.result].mapped(images).threads
                )
            case Rearrange(source, _, images):
                is_all_used = layouts.union(images) == source.size - 1
                layout = self.homes[op.result].mapped(images) if is_all_used else self._usual(tiles)
            case ops.Take(source, indices):
                return {source: self._usual([source])} | dict.fromkeys(
                    indices, self.homes[op.result]
                )
            case ops.Print():
                return {tile: self._usual([tile]) for tile in tiles}
            case ops.Store() | ops.Scatter():
                layout = self._for_store(op, self._best(tiles))
            case ToShared():
                layout = self._for_writing(op)
            case ops.Reduce() | ops.Check():
                layout = self._usual(tiles)
            case _:
                layout = self.homes[op.results[0]]
        return dict.fromkeys(tiles, layout)

    @staticmethod
    def operand_layout(op: Op, result: RegisterLayout) -> RegisterLayout:
        match op:
            case ops.Broadcast(source, shape):
                return result.mapped(layouts.shrinking(shape, source.shape))
            case ops.Permute(source, order):
                return result.mapped(layouts.unpermuting(source.shape, order))
        return result


def _undoing(images: layouts.Images) -> layouts.Images:
    return layouts.images_of((image, 1 << place) for place, image in enumerate(images) if image)


def _held_operands(op: Op) -> dict[str, tuple[Value, RegisterLayout]]:
    """A multiply's operands that are in registers. One tile may be both, and the accumulator."""
    if not isinstance(op, Multiply):
        return {}
    operands = {"a": (op.a, op.a_layout), "b": (op.b, op.b_layout)}
    return {
        name: (x, held) for name, (x, held) in operands.items() if isinstance(held, RegisterLayout)
    }


class _Applying:
    """Builds the body in which each value has one layout."""

    def __init__(self, choices: _Choices) -> None:
        self.choices, self.b = choices, OpBuilder()
        self.versions: dict[tuple[Value, RegisterLayout], Value] = {}

    def block(self, old: Block, results: Sequence[Value] = ()) -> Block:
        """The last values that it yields become `results`."""
        new = Block(tuple(Value(arg.type, name=arg.name) for arg in old.args))
        with self.b.inside(new):
            self._define(old.args, new.args)
            for op in old.ops:
                self.b.span = op.span
                self._apply(op)
        new.yields = self._flowing(old.yields, results)
        return new

    def _version(self, old: Value, layout: RegisterLayout | None) -> Value:
        if old.size == 1:
            return self.versions.get((old, self.choices.uniform), old)
        assert layout
        return self.versions[old, layout]

    def _flowing(self, values: Sequence[Value], results: Sequence[Value]) -> tuple[Value, ...]:
        homes = [None] * (len(values) - len(results)) + [self.choices.homes[r] for r in results]
        return tuple(map(self._version, values, homes))

    def _record(self, old: Value, layout: RegisterLayout, new: Value) -> None:
        self.versions[old, layout] = new
        if new.size > 1:
            new.type = RegisterTile(new.dtype, new.shape, layout=layout)
        new.name = old.name

    def _define(self, olds: Sequence[Value], news: Sequence[Value]) -> None:
        for old, new in zip(olds, news, strict=True):
            home = self.choices.homes[old] if old.size > 1 else self.choices.uniform
            self._record(old, home, new)
            for layout in self.choices.wanted[old]:
                if layout != home:
                    self._record(old, layout, self.b.value(Convert(new)))

    def _apply(self, op: Op) -> None:
        choices = self.choices
        if choices.is_repeated(op):
            for layout in choices.wanted[op.result]:
                needs = dict.fromkeys(op.operands, choices.operand_layout(op, layout))
                self._record(op.result, layout, self.b.value(self._on(op, needs)))
            return
        match op:
            case ops.For(_, _, inits, body) | ops.While(_, inits, body):
                homes = (choices.homes[result] for result in op.results)
                loop = self._on(op, dict(zip(inits, homes, strict=True)))
                loop.inits, loop.body = (
                    self._flowing(inits, op.results),
                    self.block(body, op.results),
                )
                new: Op = loop
            case ops.If(condition, then, otherwise):
                arms = (self.block(arm, op.results) for arm in (then, otherwise))
                new = ops.If(self._version(condition, None), *arms)
            case ops.Reduce(combine=Block() as combine) | ops.Scan(combine=Block() as combine):
                choices.demand(combine)
                new = replace(self._on(op, choices.needs(op)), combine=self.block(combine))
            case _:
                new = self._on(op, choices.needs(op))
                for name, (value, layout) in _held_operands(op).items():
                    setattr(new, name, self._version(value, layout))
        self._define(op.results, self.b.emit(new))

    def _on(self, op: AnyOp, needs: dict[Value, RegisterLayout]) -> AnyOp:
        return op.with_operands(lambda value: self._version(value, needs.get(value)))
