"""Rings of shared memory with their mbarriers, and the copies that TMA does."""

from collections.abc import Sequence
from enum import IntEnum
from itertools import product

from tilebasic.devices.gpu import layouts
from tilebasic.devices.gpu.emit import ptx, shared
from tilebasic.devices.gpu.emit.code import B16, B32, B64, Register
from tilebasic.devices.gpu.emit.state import State, Tile
from tilebasic.devices.gpu.layouts import coordinate, subsets
from tilebasic.devices.gpu.ops import BulkLoad, BulkStore, NextSlot, Release, Ring
from tilebasic.devices.gpu.passes.tma import STORE_BOX_BYTES
from tilebasic.devices.gpu.units import Unit
from tilebasic.ir.core import Shape, Value

_MBARRIER_BYTES = 8
_HAS_LAPPED = 2  # a bit beside a producer's parity; before it is set, no slot has been used


class _Signal(IntEnum):
    FULL = 0  # waits for TMA
    EMPTY = 1  # waits for each warp that reads
    OTHER_EMPTY = 2  # waits for the cluster's other producer, which has seen its own EMPTY


class Pipeline:
    """Each slot has an mbarrier of each `_Signal`."""

    def __init__(self, s: State) -> None:
        self.s, code, rings = s, s.code, s.plan.rings
        self.is_producer = False
        self.slots = {ring: s.allocate(ring.stages * ring.slot_bytes) for ring in rings}
        self.has_stores = any(isinstance(op, BulkStore) for op in s.kernel.walk())
        self.staging = s.allocate(s.warps * 2 * STORE_BOX_BYTES) if self.has_stores else 0
        per_stage = len(_Signal) * _MBARRIER_BYTES
        self.mbarriers = {ring: s.allocate(ring.stages * per_stage) for ring in rings}
        # Each role's next slot in each ring, and the parity of its lap.
        self.cursors = {ring: (code.alloca(B32), code.alloca(B32)) for ring in rings}
        for cell in (cell for cursor in self.cursors.values() for cell in cursor):
            code.store(B32(0), cell)
        self.may_cluster = s.plan.order.cluster_axis is not None
        self.cluster_size = ptx.special(code, "cluster.nctarank") if self.may_cluster else B32(1)

    def _mbarrier(self, ring: Ring, slot: Register, signal: _Signal) -> Register:
        first = self.s.address(self.mbarriers[ring] + signal * ring.stages * _MBARRIER_BYTES)
        return self.s.code.add(first, self.s.code.times(slot, _MBARRIER_BYTES))

    def start(self, threads: int) -> None:
        s, code = self.s, self.s.code
        with code.if_then(code.compare(s.thread, "==", 0)):
            for tensor_map in s.parameters.tensor_maps:
                ptx.prefetch_tensor_map(code, tensor_map)
            for ring in s.plan.rings:
                for slot, signal in product(map(B32, range(ring.stages)), _Signal):
                    arrivals = s.warps if signal is _Signal.EMPTY else 1
                    ptx.init_mbarrier(code, self._mbarrier(ring, slot, signal), B32(arrivals))
            ptx.publish_mbarriers(code)
        ptx.barrier(code, 0, threads)
        if self.may_cluster:
            with code.if_then(code.compare(self.cluster_size, ">", 1)):
                ptx.cluster_barrier(code)  # no block may signal one that has not started
        ptx.follow_earlier_kernels(code)

    def finish_loads(self) -> None:
        """The producer keeps its block alive until the other has all that this one loaded."""
        for ring in self.s.plan.rings:
            for _ in range(ring.stages if ring.is_multicast else 0):
                self._await_slot(ring)

    def finish_stores(self) -> None:
        if self.has_stores:
            ptx.await_bulk_reads(self.s.code, 0)

    def _await_slot(self, ring: Ring) -> Register:
        code, (slot_cell, lap_cell) = self.s.code, self.cursors[ring]
        slot, lap = code.load(slot_cell, typ=B32), code.load(lap_cell, typ=B32)
        is_last = code.compare(slot, "==", ring.stages - 1)
        following = code.xor(lap, code.zext(is_last, B32))
        if self.is_producer:
            # Its first lap waits for the phase before the first, which has always passed.
            parity = code.and_(code.not_(lap), B32(1))
            ptx.await_phase(code, self._mbarrier(ring, slot, _Signal.EMPTY), parity, False)
            if ring.is_multicast:
                with code.if_then(code.masked_is(lap, _HAS_LAPPED, _HAS_LAPPED)):
                    self._meet_other(self._mbarrier(ring, slot, _Signal.OTHER_EMPTY), parity)
                following = code.or_(following, code.select(is_last, B32(_HAS_LAPPED), B32(0)))
        else:
            ptx.await_phase(code, self._mbarrier(ring, slot, _Signal.FULL), lap, ring.is_multicast)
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
        if self.is_producer:
            full = self._mbarrier(ring, slot, _Signal.FULL)
            ptx.expect_bytes(code, full, ring.filled_bytes, ring.is_multicast)
        address = code.add(self.s.address(self.slots[ring]), code.times(slot, ring.slot_bytes))
        self.s.unflatten(op.results, [slot, address])

    def emit_release(self, op: Release) -> None:
        s, code, slot = self.s, self.s.code, self.s.scalar(op.slot)
        if s.units != {Unit.WGMMA}:  # then each lane reads on its own
            ptx.publish_to_async_proxy(code)  # those reads must end before TMA writes the slot
            ptx.warp_barrier(code)
        when = code.and_(code.compare(slot, ">=", 0), code.masked_is(s.thread, 31, 0))
        ptx.arrive(code, self._mbarrier(op.ring, slot, _Signal.EMPTY), when)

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
        s, code, axes = self.s, self.s.code, op.boxes.axes
        corner = self._corner(op.origin)
        full = self._mbarrier(op.ring, s.scalar(op.slot), _Signal.FULL)
        tensor_map = s.parameters.tensor_maps[op.boxes.tensor_map]
        box_bits = _bits_outside(op.shape, op.boxes.box)

        def load(
            bits: int, extra: Register, extra_bit: int, receivers: Register | None
        ) -> list[Register]:
            """The boxes over `bits`, each moved by `extra_bit` if `extra` is 1."""
            for index in subsets(bits):
                at = [code.plus(corner[axis], coordinate(op.shape, axis, index)) for axis in axes]
                moves = [code.times(extra, coordinate(op.shape, axis, extra_bit)) for axis in axes]
                target = code.plus(s.scalar(op.address), op.layout.offset(index))
                target = code.add(target, code.times(extra, op.layout.offset(extra_bit)))
                ptx.bulk_load(
                    code, target, full, tensor_map, list(map(code.add, at, moves)), receivers
                )
            return []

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
        shape, box, axes = op.value.shape, op.boxes.box, op.boxes.axes
        outer = next(axis for axis in axes[1:] if box[axis] > 1)
        staged = layouts.swizzled(box, axes[0], outer, tile.dtype.size)
        staged = staged.through(layouts.shrinking(shape, box))
        box_bits = _bits_outside(shape, box)
        part = tile.layout.without(box_bits)
        own = code.add(s.address(self.staging), code.times(s.warp, 2 * STORE_BOX_BYTES))
        corner = [
            code.add(
                start,
                code.linear(s.warp, [coordinate(shape, axis, bit) for bit in tile.layout.warps]),
            )
            for axis, start in enumerate(self._corner(op.origin))
        ]
        extents = [code.trunc(s.scalar(extent), B32) for extent in op.view.extents]
        extents = [code.intrinsic("smax", extent, B32(0)) for extent in extents]
        is_first_lane = code.masked_is(s.thread, 31, 0)
        tensor_map = s.parameters.tensor_maps[op.boxes.tensor_map]
        for number, first in enumerate(subsets(tile.layout.registers & box_bits)):
            if number != 1:  # the wait before the first box freed both buffers
                ptx.await_bulk_reads(code, min(number, 1))
                ptx.warp_barrier(code)
            buffer = code.plus(own, number % 2 * STORE_BOX_BYTES)
            registers = [tile.registers[first | index] for index in subsets(part.registers)]
            shared.write(s, Tile.of(part, tile.dtype, registers), staged, buffer)
            ptx.publish_to_async_proxy(code)
            ptx.warp_barrier(code)
            at = [code.plus(corner[axis], coordinate(shape, axis, first)) for axis in axes]
            inside = [
                code.icmp_unsigned("<", x, extents[axis]) for x, axis in zip(at, axes, strict=True)
            ]
            ptx.bulk_store(code, buffer, tensor_map, at, code.all_of(is_first_lane, *inside))


def _bits_outside(shape: Shape, box: Shape) -> int:
    """The bits of the index that tell boxes apart."""
    return layouts.union(
        bit
        for axis, extent in enumerate(box)
        for bit in layouts.axis_bits(shape, axis)[layouts.log2(extent) :]
    )
