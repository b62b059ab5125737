"""Rings of shared memory with their mbarriers, and the copies that TMA does."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import product

from tilebasic.devices.gpu import layouts
from tilebasic.devices.gpu.emit import ptx, shared
from tilebasic.devices.gpu.emit.code import B16, B32, B64, Register
from tilebasic.devices.gpu.emit.state import HeldTile, State
from tilebasic.devices.gpu.layouts import coordinate, subsets
from tilebasic.devices.gpu.ops import Boxes, BulkLoad, BulkStore, FillSlot, NextSlot, Release
from tilebasic.devices.gpu.scheduled import MBARRIER_BYTES, Ring, Signal, shared_type
from tilebasic.devices.gpu.tma import STORE_BOX_BYTES, STORE_BYTES_PER_WARP
from tilebasic.ir.core import Value

_HAS_LAPPED = 2  # a bit beside a producer's parity; before it is set, no slot has been used


class Pipeline:
    def __init__(self, s: State) -> None:
        self.s, code, rings = s, s.code, s.kernel.rings
        self.parities: dict[Ring, Register] = {}  # that the next `FillSlot` waits for
        self.copiers = 32 * s.kernel.producer.copying_warps if s.kernel.producer else 0
        # Each role's next slot in each ring, and the parity of its lap.
        self.cursors = {ring: (code.alloca(B32), code.alloca(B32)) for ring in rings}
        for cell in (cell for cursor in self.cursors.values() for cell in cursor):
            code.store(B32(0), cell)
        self.may_cluster = s.kernel.order.cluster_axis is not None
        self.cluster_size = ptx.special(code, "cluster.nctarank") if self.may_cluster else B32(1)

    def _mbarrier(self, ring: Ring, slot: Register, signal: Signal) -> Register:
        first = self.s.address(ring.mbarriers + signal * ring.stages * MBARRIER_BYTES)
        return self.s.code.add(first, self.s.code.times(slot, MBARRIER_BYTES))

    def start(self, threads: int) -> None:
        s, code = self.s, self.s.code
        with code.if_then(code.compare(s.thread, "==", 0)):
            for tensor_map in s.parameters.tensor_maps:
                ptx.prefetch_tensor_map(code, tensor_map)
            for ring in s.kernel.rings:
                for slot, signal in product(map(B32, range(ring.stages)), Signal):
                    fillers = 1 if ring.tma_bytes else self.copiers
                    arrivals = {Signal.FULL: fillers, Signal.EMPTY: s.warps}.get(signal, 1)
                    ptx.init_mbarrier(code, self._mbarrier(ring, slot, signal), B32(arrivals))
            ptx.publish_mbarriers(code)
        ptx.barrier(code, 0, threads)
        if self.may_cluster:
            with code.if_then(code.compare(self.cluster_size, ">", 1)):
                ptx.cluster_barrier(code)  # no block may signal one that has not started
        ptx.follow_earlier_kernels(code)

    def finish_loads(self) -> None:
        """The producer keeps its block alive until the other has all that this one loaded."""
        for ring in self.s.kernel.rings:
            for _ in range(ring.stages if ring.is_multicast else 0):
                self._await_slot(ring)
        if self.copiers:
            ptx.commit_copies(self.s.code)
            ptx.await_copies(self.s.code, 0)

    @contextmanager
    def _filling(self, ring: Ring, slot: Register) -> Iterator[None]:
        """Around what is done by those of the producer's threads that fill a slot.

        Its warps start TMA in rotation, since one that did it all could fall behind.
        """
        code, producer = self.s.code, self.s.kernel.producer
        assert producer
        with ExitStack() as tests:
            if ring.tma_bytes and producer.issuing_warps > 1:
                is_due = code.masked_is(code.xor(self.s.warp, slot), producer.issuing_warps - 1, 0)
                tests.enter_context(code.if_then(is_due))
            if ring.tma_bytes and self.copiers:
                tests.enter_context(code.if_then(ptx.elect(code)))
            yield

    def finish_stores(self) -> None:
        if any(isinstance(op, BulkStore) for op in self.s.kernel.walk()):
            ptx.await_bulk_reads(self.s.code, 0)

    def _await_slot(self, ring: Ring) -> Register:
        code, (slot_cell, lap_cell) = self.s.code, self.cursors[ring]
        slot, lap = code.load(slot_cell, typ=B32), code.load(lap_cell, typ=B32)
        is_last = code.compare(slot, "==", ring.stages - 1)
        following = code.xor(lap, code.zext(is_last, B32))
        if self.s.is_producer:
            # Its first lap waits for the phase before the first, which has always passed.
            parity = self.parities[ring] = code.and_(code.not_(lap), B32(1))
            with self._filling(ring, slot):
                if ring.tma_bytes:
                    ptx.await_phase(code, self._mbarrier(ring, slot, Signal.EMPTY), parity, False)
                if ring.is_multicast:
                    with code.if_then(code.masked_is(lap, _HAS_LAPPED, _HAS_LAPPED)):
                        self._meet_other(self._mbarrier(ring, slot, Signal.OTHER_EMPTY), parity)
            if ring.is_multicast:
                following = code.or_(following, code.select(is_last, B32(_HAS_LAPPED), B32(0)))
        else:
            ptx.await_phase(code, self._mbarrier(ring, slot, Signal.FULL), lap, ring.is_multicast)
        code.store(code.select(is_last, B32(0), code.plus(slot, 1)), slot_cell)
        code.store(following, lap_cell)
        return slot

    def _meet_other(self, mbarrier: Register, parity: Register) -> None:
        """Crossing blocks takes a fence, for which the warps that multiply have no time."""
        code = self.s.code
        with code.if_then(code.compare(self.cluster_size, ">", 1)):
            other = code.xor(ptx.special(code, "cluster.ctarank"), B32(1))
            ptx.arrive_in_cluster(code, mbarrier, other)
            ptx.await_phase(code, mbarrier, parity, in_cluster=True)

    def emit_next_slot(self, op: NextSlot) -> None:
        code, ring, slot = self.s.code, op.ring, self._await_slot(op.ring)
        if self.s.is_producer and ring.tma_bytes:
            with self._filling(ring, slot):
                full = self._mbarrier(ring, slot, Signal.FULL)
                ptx.expect_bytes(code, full, ring.tma_bytes, ring.is_multicast)
        if op.fences:
            ptx.publish_to_async_proxy(code)
        address = code.add(self.s.address(ring.offset), code.times(slot, ring.slot_bytes))
        self.s.unflatten(op.results, [slot, address])

    def emit_fill(self, op: FillSlot) -> None:
        s, ring, slot = self.s, op.ring, self.s.scalar(op.slot)
        ptx.await_phase(
            s.code, self._mbarrier(ring, slot, Signal.EMPTY), self.parities[ring], False
        )
        while s.deferred:
            s.deferred.pop(0)()
        ptx.arrive_after_copies(s.code, self._mbarrier(ring, slot, Signal.FULL))

    def emit_release(self, op: Release) -> None:
        s, code, slot = self.s, self.s.code, self.s.scalar(op.slot)
        if op.by_lanes:
            if op.ring.tma_bytes:  # their reads must end before TMA writes the slot
                ptx.publish_to_async_proxy(code)
            ptx.warp_barrier(code)
        when = code.and_(code.compare(slot, ">=", 0), code.masked_is(s.thread, 31, 0))
        ptx.arrive(code, self._mbarrier(op.ring, slot, Signal.EMPTY), when)

    def _corner(self, origin: Sequence[Value]) -> list[Register]:
        """TMA's coordinates have 32 bits. Any that needs more is outside, and must stay so."""
        s, corner = self.s, []
        for value in origin:
            start, known = s.scalar(value), s.facts.range(value)
            if known.low < -(1 << 30) or known.high > 1 << 31:
                start = s.code.intrinsic("smax", start, B64(-(1 << 30)))
                start = s.code.intrinsic("smin", start, B64(1 << 31))
            corner.append(s.code.trunc(start, B32))
        return corner

    def emit_bulk_load(self, op: BulkLoad) -> None:
        s, code, layout = self.s, self.s.code, shared_type(op.buffer).layout
        corner = self._corner(op.corner)
        full = self._mbarrier(op.ring, s.scalar(op.slot), Signal.FULL)
        tensor_map = s.parameters.tensor_maps[op.boxes.tensor_map]
        box_bits = _bits_outside(op.boxes)
        space = "cluster" if s.target.has_clusters or s.target.ptx_version < 86 else "cta"

        def load(
            bits: int, extra: Register, extra_bit: int, receivers: Register | None
        ) -> list[Register]:
            """The boxes over `bits`, each moved by `extra_bit` if `extra` is 1."""
            for index in subsets(bits):
                at = map(code.plus, corner, _steps(op.boxes, index))
                moves = (code.times(extra, step) for step in _steps(op.boxes, extra_bit))
                target = code.plus(s.scalar(op.buffer), layout.offset(index))
                target = code.add(target, code.times(extra, layout.offset(extra_bit)))
                moved = list(map(code.add, at, moves))
                ptx.bulk_load(code, target, full, tensor_map, moved, space, receivers)
            return []

        with self._filling(op.ring, s.scalar(op.slot)):
            if not op.is_multicast:
                load(box_bits, B32(0), 0, None)
                return
            half = layouts.bits_of(box_bits)[-1]
            code.branches(
                code.compare(self.cluster_size, ">", 1),
                lambda: load(box_bits & ~half, ptx.special(code, "cluster.ctarank"), half, B16(3)),
                lambda: load(box_bits, B32(0), 0, None),
            )

    def emit_bulk_store(self, op: BulkStore) -> None:
        s, code, tile = self.s, self.s.code, self.s.tiles[op.value]
        box_bits = _bits_outside(op.boxes)
        part = tile.layout.without(box_bits)
        own = code.add(s.address(s.kernel.store_buffers), code.times(s.warp, STORE_BYTES_PER_WARP))
        by_warp = [_steps(op.boxes, bit) for bit in tile.layout.warps]
        corner = [
            code.add(start, code.linear(s.warp, [steps[axis] for steps in by_warp]))
            for axis, start in enumerate(self._corner(op.corner))
        ]
        extents = [code.trunc(s.scalar(extent), B32) for extent in op.extents]
        extents = [code.intrinsic("smax", extent, B32(0)) for extent in extents]
        is_first_lane = code.masked_is(s.thread, 31, 0)
        tensor_map = s.parameters.tensor_maps[op.boxes.tensor_map]
        for number, first in enumerate(subsets(tile.layout.registers & box_bits)):
            if number != 1:  # the wait before the first box freed both buffers
                ptx.await_bulk_reads(code, min(number, 1))
                ptx.warp_barrier(code)
            buffer = code.plus(own, number % 2 * STORE_BOX_BYTES)
            registers = [tile.registers[first | index] for index in subsets(part.registers)]
            shared.write(s, HeldTile.of(part, tile.dtype, registers), op.layout, buffer)
            ptx.publish_to_async_proxy(code)
            ptx.warp_barrier(code)
            at = list(map(code.plus, corner, _steps(op.boxes, first)))
            inside = [code.icmp_unsigned("<", x, end) for x, end in zip(at, extents, strict=True)]
            when = code.all_of(is_first_lane, *inside)
            ptx.bulk_store(code, buffer, tensor_map, at, when, op.adds)


def _steps(boxes: Boxes, index: int) -> list[int]:
    """An element's coordinates in the tensor map, from the corner. A view may add two more."""
    return [
        *(coordinate(boxes.shape, axis, index) * boxes.steps[axis] for axis in boxes.axes),
        0,
        0,
    ]


def _bits_outside(boxes: Boxes) -> int:
    """The bits of the index that tell boxes apart."""
    return layouts.union(
        bit
        for axis, extent in enumerate(boxes.box)
        for bit in layouts.axis_bits(boxes.shape, axis)[layouts.log2(extent) :]
    )
