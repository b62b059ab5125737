"""Warp specialisation: splits off the producer, which runs ahead and loads the consumers' tiles.

The producer's body is a copy of the kernel's, cut down to its fetches and what they depend on. The
two meet in rings of buffers:

                         producer                            consumers
    %a = fetch A    ->   %slot, %base = nextslot ring0       %a = receive ring0
                         bulkload ... %slot
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from tilebasic.devices.gpu import tma
from tilebasic.devices.gpu.addressing import async_copy_bytes
from tilebasic.devices.gpu.layouts import axis_mask, bits_of
from tilebasic.devices.gpu.ops import (
    BulkLoad,
    Copy,
    Engine,
    Fetch,
    FillSlot,
    Multiply,
    NextSlot,
    Receive,
    TileAt,
    is_wgmma,
    pack,
)
from tilebasic.devices.gpu.passes.dependences import in_loops, producer_can_do, uses_within
from tilebasic.devices.gpu.passes.engines import sums_per_thread
from tilebasic.devices.gpu.scheduled import (
    SHARED_ALIGNMENT,
    Producer,
    Ring,
    ScheduledKernel,
    ScheduledRewriter,
    SharedTile,
    shared_type,
)
from tilebasic.devices.gpu.units import WARPGROUP
from tilebasic.ir import ops
from tilebasic.ir.builder import block_of
from tilebasic.ir.core import Block, Effect, Op, Type, Value, with_item
from tilebasic.ir.deadcode import axes_behind, keep_only, needed_by
from tilebasic.ir.facts import Facts
from tilebasic.ir.rewrite import written_groups
from tilebasic.semantics.dtypes import BOOL, I32, I64

_FEW_SUMS = 128  # for each consumer
_ONE_WARPS_COPIES = 128  # in all, for one iteration
_ONE_WARPGROUPS_COPIES = 512
_LONG_SLOT = 128 * 128 * 64 * 2  # terms times their bytes, which take 512 cycles on Hopper
_MOST_CHECKED = 256  # lanes of a check that one warp takes on


class _Feed(NamedTuple):
    """Where the producer puts a fetch."""

    ring: Ring
    offset: int  # in the slot
    box: tma.BoxShape | None  # if TMA does it
    is_multicast: bool
    is_last: bool  # of the slot's


def specialise_warps(kernel: ScheduledKernel) -> ScheduledKernel:
    groups = [group for block in kernel.body.all_blocks() for group in _groups(block)]
    if not groups:
        return kernel
    describer, feeds = tma.Describer(kernel, Facts.of(kernel)), {}
    for number, group in enumerate(groups):
        feeds.update(_feeds(describer, number, group))
    rings = list(dict.fromkeys(feed.ring for feed in feeds.values()))
    copied = [fetch for group in groups for fetch in group if fetch.engine is Engine.PRODUCER]
    copies = sum(
        f.layout.size // async_copy_bytes(f.read, describer.facts, f.layout) for f in copied
    )
    copying = _copying_warps(kernel, copies)

    # The producer has time to spare, so it takes the checks too. It takes all or none, so that the
    # first to fail is the one reported.
    checks = [op for op in kernel.walk() if isinstance(op, ops.Check)]
    written, has_tiles = written_groups(kernel), any(op.condition.size > 1 for op in checks)
    is_light = all(op.condition.size <= _MOST_CHECKED for op in checks)
    takes_checks = producer_can_do(kernel, checks, written, bool(copying) or is_light)
    issuing = copying or _issuing_warps(kernel, feeds, takes_checks and has_tiles)
    copying = issuing if copying or (takes_checks and has_tiles) else 0
    body = _Producing(describer, feeds).copy_block(kernel.body, None)
    jobs = (NextSlot, BulkLoad, Copy, FillSlot, *[ops.Check] * takes_checks)
    roots = [op for op in body.walk() if isinstance(op, jobs)]
    keep_only(body, needed_by(replace(kernel, body=body), roots))

    for block in kernel.body.all_blocks():
        kept = [op for op in block.ops if not (takes_checks and isinstance(op, ops.Check))]
        block.ops = [
            _receive(op, feeds[op]) if isinstance(op, Fetch) and op in feeds else op for op in kept
        ]
    drop_unused(kernel)

    registers = None if copying > WARPGROUP else _share_registers(kernel, copies or bool(copying))
    producer = Producer(
        body, copying, issuing, WARPGROUP if registers else issuing, registers, rings
    )
    axis = kernel.order.cluster_axis if any(ring.is_multicast for ring in rings) else None
    return replace(kernel, producer=producer, order=replace(kernel.order, cluster_axis=axis))


def _copying_warps(kernel: ScheduledKernel, copies: int) -> int:
    """A second warpgroup leaves each thread 128 registers, which is enough for a plain product."""
    if copies <= _ONE_WARPS_COPIES:
        return int(copies > 0)
    looped = (op for op, loops in in_loops(kernel.body) if loops and not is_wgmma(op))
    is_plain = not any(x.shape and x.dtype.is_float for op in looped for x in op.results)
    is_plain &= not any(op.a.shape for op in kernel.walk() if isinstance(op, Multiply))
    is_light = kernel.warps == 2 * WARPGROUP and sums_per_thread(kernel) <= _FEW_SUMS // 2
    is_doubled = is_plain and is_light and copies > _ONE_WARPGROUPS_COPIES
    return min(kernel.warps, WARPGROUP << is_doubled)


def _issuing_warps(kernel: ScheduledKernel, feeds: dict[Fetch, _Feed], has_more_work: bool) -> int:
    """One thread needs some 400 cycles to fill a slot, which is longer than small tiles last."""
    looped = [op for op, loops in in_loops(kernel.body) if loops]
    products = (op for op in looped if isinstance(op, Multiply))
    terms = sum(op.acc.size * op.depth * op.dtype.size for op in products)
    slots = len({feeds[op].ring for op in feeds if op in looped})
    if not slots or terms // slots >= _LONG_SLOT << has_more_work:
        return 1
    return WARPGROUP if kernel.warps > WARPGROUP else 2


def _share_registers(kernel: ScheduledKernel, copies: int) -> tuple[int, int] | None:
    """For each of the producer's threads, and each consumer. Together they are all of an SM's.

    Two warpgroups need more than an even share, which the producer can give up only if it is a
    whole warpgroup too. It needs few for TMA, and an address for each row that it copies itself.
    """
    if kernel.warps != 2 * WARPGROUP or not kernel.target.has_setmaxnreg:
        return None
    sums = sums_per_thread(kernel)
    if copies <= _ONE_WARPS_COPIES:
        return (24, 240) if sums > _FEW_SUMS and not copies else (56, 224)
    products = [op for op in kernel.walk() if isinstance(op, Multiply)]
    has_operands = any(op.a.shape for op in products)  # in registers
    if sums > _FEW_SUMS:
        return 56, 224
    return (88, 208) if has_operands else (120, 192)


def drop_unused(role: ScheduledKernel) -> None:
    """Removes a body's dead code. The setup stays whole, since the other role may need it."""
    effects = Effect.WRITE | Effect.REPORT
    keep_only(role.body, needed_by(role, (op for op in role.walk() if op.effect & effects)))


def _receive(fetch: Fetch, feed: _Feed) -> Receive:
    kind = shared_type(fetch.result)
    receive = Receive(feed.ring, feed.offset, kind, results=fetch.results, span=fetch.span)
    receive.result.op = receive
    return receive


def _groups(block: Block) -> Iterator[list[Fetch]]:
    """The fetches that share a ring: those with one engine that are used over the same stretch.

    A small one joins the group that is used next, or else last, which saves a wait and a release.
    """
    fetches = [
        op for op in block.ops if isinstance(op, Fetch) and op.engine is not Engine.CONSUMERS
    ]
    uses = [set(uses_within(op)) for op in block.ops] if fetches else []
    keys = {}
    for fetch in fetches:
        users = [at for at, used in enumerate(uses) if fetch.result in used]
        keys[fetch] = users[0], users[-1], fetch.engine

    def is_straight(fetch: Fetch, host: Fetch) -> bool:
        """With a loop between them, the slot could be awaited before the producer can fill it."""
        places = [at for x in (fetch, host) for at in (block.ops.index(x), keys[x][0])]
        between = (op for outer in block.ops[min(places) : max(places)] for op in outer.walk())
        return not any(isinstance(op, Fetch) and op not in block.ops for op in between)

    large = [fetch for fetch in fetches if fetch.layout.size > SHARED_ALIGNMENT]
    groups: dict[tuple[int, int, Engine], list[Fetch]] = defaultdict(list)
    for fetch in fetches:
        others = () if fetch in large else large
        hosts = [keys[x] for x in others if x.engine is fetch.engine and is_straight(fetch, x)]
        later = [key for key in hosts if key[1] > keys[fetch][1]]
        key = min(later, key=lambda key: key[0]) if later else hosts[-1] if hosts else keys[fetch]
        groups[key].append(fetch)
    return iter(groups.values())


def _feeds(describer: tma.Describer, number: int, group: list[Fetch]) -> dict[Fetch, _Feed]:
    kernel, by_tma = describer.kernel, group[0].engine is Engine.TMA
    offsets, slot_bytes = pack([fetch.result for fetch in group])
    ring = Ring(number, slot_bytes, by_tma * sum(fetch.layout.size for fetch in group))
    axis = kernel.order.cluster_axis if kernel.target.can_multicast else None
    feeds: dict[Fetch, _Feed] = {}
    for fetch, offset in zip(group, offsets, strict=True):
        box = halves = None
        if by_tma and isinstance(read := fetch.read, ops.Load):
            box = describer.load_box(read, fetch.layout)
            if axis is not None and axis not in axes_behind(kernel, [fetch], []):
                halves = tma.in_halves(box, fetch.shape)
        feeds[fetch] = _Feed(ring, offset, halves or box, bool(halves), fetch is group[-1])
        ring.is_multicast |= bool(halves)
    return feeds


class _Producing(ScheduledRewriter):
    def __init__(self, describer: tma.Describer, feeds: dict[Fetch, _Feed]) -> None:
        super().__init__(describer.kernel)
        self.describer, self.feeds = describer, feeds
        self.slots: dict[Ring, tuple[Value, ...]] = {}

    def rewrite(self, op: Op) -> Sequence[Value]:
        if not isinstance(op, Fetch) or op not in self.feeds:
            return self.copy(op)
        b, feed, fetch = self.b, self.feeds[op], op.with_operands(self.new)
        if feed.box and isinstance(read := fetch.read, ops.Load):
            self._bulk_load(self.describer.as_mapped(b, read)[0], feed.box, self._buffer(op), op)
        elif feed.is_last:  # a slot's copies go together
            for old in (old for old, other in self.feeds.items() if other.ring is feed.ring):
                new, always = old.with_operands(self.new), b.constant(True, BOOL)
                buffer = self._buffer(old)
                b.emit(
                    Copy(new.view, new.at, new.shape, new.pad, buffer, always, True, span=old.span)
                )
            b.emit(FillSlot(feed.ring, self.slots[feed.ring][0]))
        return self.copy(op)  # for the consumers' ops, which are dropped with it

    def _buffer(self, fetch: Fetch) -> Value:
        ring, offset, *_ = self.feeds[fetch]
        if ring not in self.slots:
            self.slots[ring] = self.b.emit(NextSlot(ring))
        return self.b.value(TileAt(self.slots[ring][1], offset, shared_type(fetch.result)))

    def _bulk_load(self, load: ops.Load, box: tma.BoxShape, buffer: Value, fetch: Fetch) -> None:
        b, feed, axis = self.b, self.feeds[fetch], box.by_rows
        slot, base = self.slots[feed.ring]
        if axis is None:
            boxes, corner, _ = self.describer.describe(b, load, box, "TFLOAT32" * fetch.rounds)
            b.emit(BulkLoad(boxes, corner, buffer, feed.ring, slot, feed.is_multicast))
            return
        box = box._replace(by_rows=None)
        with b.inside(Block()) as whole:
            self._bulk_load(load, box, buffer, fetch)
        with b.inside(block_of(Type(I64))) as one_row:
            (row,), shape = one_row.args, with_item(load.shape, axis, 1)
            origin = with_item(load.origin, axis, b.map("add", load.origin[axis], row))
            bits = bits_of(math.prod(load.shape) - 1 & ~axis_mask(load.shape, axis))
            kind = SharedTile.of(Type(load.pad.dtype, shape), fetch.layout.through(tuple(bits)))
            start = b.map("add", base, b.map("mul", b.cast(row, I32), box.swizzle))
            box = box._replace(extents=with_item(box.extents, axis, 1))
            part = b.value(TileAt(start, feed.offset, kind))
            self._bulk_load(
                replace(load, origin=origin, shape=shape, stepped=None), box, part, fetch
            )
        with b.inside(Block()) as by_rows:
            b.emit(ops.For(b.constant(0), b.constant(load.shape[axis]), (), one_row))
        b.emit(ops.If(b.map("le", 0, load.origin[axis]), whole, by_rows))
