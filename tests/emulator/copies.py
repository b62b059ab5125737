"""Asynchronous copies: cp.async, and the bulk copies of TMA."""

import math
import struct
from functools import lru_cache

import ml_dtypes
import numpy as np

from tests.emulator.barriers import find_mbarrier
from tests.emulator.conversions import to_tf32
from tests.emulator.faults import Fault, require
from tests.emulator.memory import IN_FLIGHT, KNOWN, RANK_SHIFT, WINDOWS, new_clock, swizzled
from tests.emulator.numbers import LANES, PRED, S32, U16
from tests.emulator.operands import address_reader, decodes, elements, reader, uniform
from tests.emulator.parse import aligned, split_operands


class Queue:
    """A warp's copies of one kind. Each lane commits them in groups of its own."""

    def __init__(self, agent):
        self.agent = agent
        self.issued = 0
        self.committed = np.zeros(32, int)
        self.entries = []

    def add(self, lanes, finish):
        """`finish` takes a mask over `lanes`, and completes those lanes' copies."""
        self.entries.append((self.issued, lanes, self.committed[lanes], finish))

    def finish(self, is_due):
        for time, lanes, groups, finish in self.entries:
            if (due := is_due(time, lanes, groups) & (groups != IN_FLIGHT)).any():
                finish(due)
                groups[due] = IN_FLIGHT
        self.entries = [entry for entry in self.entries if entry[2].min() != IN_FLIGHT]

    def wait(self, w, newest_kept, finishing=True):
        limit = np.where(w.lanes, self.committed - newest_kept, 0)
        for time, lanes, groups, _ in self.entries:
            if (groups < limit[lanes]).any():
                w.clock[KNOWN, self.agent] = max(time, w.clock[KNOWN, self.agent])
        if finishing:
            self.finish(lambda time, lanes, groups: groups < limit[lanes])


@decodes("cp.async.ca cp.async.cg", "shared shared::cta global")
def copy(i):
    size = int(i.operands[2], 0)
    require(size in ((16,) if "cg" in i.words else (4, 8, 16)), f"a copy of {size} bytes")
    target, source = (address_reader(i, text) for text in i.operands[:2])
    is_ignored = reader(i, i.operands[3], PRED)

    def step(w):
        shared, memory, queue = w.cta.shared, w.launch.memory, w.copies
        rows, addresses = shared.rows(w.running(target(w)), size), w.running(source(w))
        values = np.zeros((len(rows), size), np.uint8)
        if (wanted := ~w.running(is_ignored(w))).any():
            values[wanted] = memory.load(addresses[wanted], size)
        queue.issued += 1
        shared.reserve(rows, size, w.clock, queue.agent, queue.issued)
        queue.add(w.running(LANES), lambda due: shared.poke(rows[due], values[due]))

    return step


@decodes("cp.async.mbarrier.arrive", "noinc shared shared::cta")
def arrive_after_copies(i):
    """The copies land, and the lanes arrive, only when some warp waits for the mbarrier."""
    require("noinc" in i.words, "only the .noinc form is emulated")
    address = address_reader(i, i.operands[0])

    def step(w):
        barrier, queue = find_mbarrier(w, uniform(w, address(w), "an mbarrier")), w.copies
        lanes, issued, clock = w.lanes.copy(), queue.issued, new_clock()
        w.release(clock)
        clock[KNOWN, queue.agent] = issued

        def land():
            queue.finish(lambda time, own, groups: lanes[own] & (time <= issued))
            np.maximum(barrier.gathering, clock, out=barrier.gathering)
            barrier.update(arrivals=int(lanes.sum()))

        barrier.copies.append(land)

    return step


def _queue(i, w):
    return w.bulk_stores if "bulk" in i.words else w.copies


@decodes("cp.async.commit_group cp.async.bulk.commit_group")
def commit(i):
    def step(w):
        _queue(i, w).committed += w.lanes

    return step


@decodes("cp.async.wait_group cp.async.wait_all cp.async.bulk.wait_group", "read")
def wait(i):
    def step(w):
        queue = _queue(i, w)
        if not i.operands:
            queue.committed += w.lanes
        queue.wait(w, int(i.operands[0]) if i.operands else 0, finishing="read" not in i.words)

    return step


# ---------------------------------------------------------------- tensor maps

_MAP = struct.Struct("<4sQBBB8s5Q4Q5H5B")
_MAGIC = b"tmap"
_SUMMED = {"FLOAT32": np.float32, "FLOAT16": np.float16, "BFLOAT16": ml_dtypes.bfloat16}


def encode_tensor_map(pointer, layout, number_type="", steps=(1,) * 5):
    """Holds the layout to the rules of cuTensorMapEncodeTiled. The format is our own."""
    width, extents, strides, box, swizzle = layout
    rank, row = len(extents), box[0] * width
    for rule, message in (
        (1 <= rank <= 5 and len(box) == len(strides) + 1 == rank, "1 to 5 axes"),
        (pointer % 16 == 0, "an address that is a multiple of 16"),
        (all(0 < n <= 1 << 32 for n in extents), "extents from 1 to 2**32"),
        (all(0 <= n < 1 << 40 and n % 16 == 0 for n in strides), "strides in 16s, under 2**40"),
        (all(0 < n <= 256 for n in box), "box extents from 1 to 256"),
        (all(0 < n <= 8 for n in steps), "steps from 1 to 8"),
        (row % 16 == 0, "box rows of a multiple of 16 bytes"),
        (swizzle in (0, 32, 64, 128), "a swizzle of 0, 32, 64 or 128 bytes"),
        (swizzle in (0, row), "box rows as wide as the swizzle (narrower ones are not emulated)"),
    ):
        if not rule:
            raise Fault(f"a tensor map needs {message}: {layout}")
    padding = (0,) * (5 - rank)
    axes = (*extents, *padding, *strides, *padding, *box, *padding, *steps[:rank], *padding)
    return _MAP.pack(_MAGIC, pointer, width, rank, swizzle, number_type.encode(), *axes).ljust(
        128, b"\0"
    )


@lru_cache(64)
def _box_indices(box):
    """For each axis, the index of each element of a box, in the order of shared memory."""
    return np.indices(box[::-1]).reshape(len(box), -1)[::-1]


class _Box:
    """The elements that one bulk tensor copy moves."""

    def __init__(self, w, map_address, corner, stores=False):
        require(map_address % 64 == 0, "a tensor map must be aligned to 64 bytes")
        offset = map_address - WINDOWS["param"]
        raw = (
            w.launch.parameters[offset:] if offset >= 0 else w.launch.memory.span(map_address, 128)
        )
        require(raw[:4].tobytes() == _MAGIC, "the operand is not a tensor map's generic address")
        _, pointer, self.width, rank, self.swizzle, kind, *axes = _MAP.unpack_from(raw)
        self.number_type = kind.rstrip(b"\0").decode()
        require(rank == len(corner), f"a tensor map of {rank} axes gets {len(corner)} coordinates")
        require(
            corner[0] * self.width % 16 == 0, "the box does not start at a multiple of 16 bytes"
        )
        extents, strides = np.array(axes[:rank]), np.array([self.width, *axes[5 : 4 + rank]])
        if stores:  # the hardware clips a row only to a multiple of 16 bytes
            extents[0] = aligned(extents[0], 16 // self.width)
        steps = np.array(axes[14 : 14 + rank])
        box = tuple((-(-np.array(axes[9 : 9 + rank]) // steps)).tolist())
        indices = _box_indices(box) * steps[:, None] + np.array(corner)[:, None]
        self.inside = ((indices >= 0) & (indices < extents[:, None])).all(0)
        self.addresses = pointer + (strides @ indices)[self.inside]
        self.size = math.prod(box) * self.width
        if not (stores or len(self.addresses)):
            w.launch.memory.span(pointer, 0)  # the hardware goes there for a box wholly outside

    def rows(self, shared, start):
        require(start % 128 == 0, "a box in shared memory must be aligned to 128 bytes")
        return shared.rows(swizzled(start + np.arange(0, self.size, 16), self.swizzle), 16)

    def load(self, memory):
        values = np.zeros((len(self.inside), self.width), np.uint8)
        if len(self.addresses):
            values[self.inside] = memory.load(self.addresses, self.width)
        if self.number_type == "TFLOAT32":
            values = to_tf32(values.view(np.float32), "rn").view(np.uint8)
        return values.reshape(-1, 16)

    def store(self, memory, values, adds):
        values = values.reshape(-1, self.width)[self.inside]
        if adds:
            require(self.number_type in _SUMMED, "a sum needs a tensor map of floats")
        if adds and len(values):
            kind, old = _SUMMED[self.number_type], memory.load(self.addresses, self.width)
            values = (old.view(kind) + values.view(kind)).view(np.uint8)
        if len(values):
            memory.store(self.addresses, values)


def _corner_reader(i, operand):
    """A function from a warp and a lane to a tensor map's address and the coordinates."""
    tensor_map, corner = split_operands(operand[1:-1])
    address = address_reader(i, tensor_map)
    reads = [reader(i, text, S32) for text in elements(corner)]
    require(f"{len(reads)}d" in i.words, f"{len(reads)} coordinates")
    return lambda w, lane: (int(address(w)[lane]), [int(read(w)[lane]) for read in reads])


def _start_load(w, box, start, barrier_address):
    shared, barrier = w.cta.owner_of(start).shared, find_mbarrier(w, barrier_address)
    require(w.cta.owner_of(barrier_address).shared is shared, "the mbarrier is in another block")
    rows = box.rows(shared, start)
    shared.reserve(rows, 16, w.clock, barrier.agent, IN_FLIGHT)

    def land():
        shared.land(rows, box.load(w.launch.memory), barrier.agent, barrier.phase + 1)
        barrier.gathering[:, barrier.agent] = barrier.phase + 1
        barrier.update(bytes_due=-box.size)

    barrier.copies.append(land)


def _tensor_load(i):
    target, barrier = address_reader(i, i.operands[0]), address_reader(i, i.operands[2])
    corner = _corner_reader(i, i.operands[1])
    ranks = reader(i, i.operands[3], U16) if "multicast::cluster" in i.words else None

    def step(w):
        for lane in np.flatnonzero(w.lanes):
            box, addresses = _Box(w, *corner(w, lane)), (target(w)[lane], barrier(w)[lane])
            if not ranks:
                _start_load(w, box, *addresses)
                continue
            for rank in np.flatnonzero(int(ranks(w)[lane]) >> LANES & 1):
                _start_load(
                    w, box, *(a % (1 << RANK_SHIFT) | rank << RANK_SHIFT for a in addresses)
                )

    return step


def _tensor_store(i):
    corner, source = _corner_reader(i, i.operands[0]), address_reader(i, i.operands[1])

    def start(w, lane):
        tensor_map, coordinates = corner(w, lane)
        require(min(coordinates) >= 0, "a bulk store cannot start at a negative coordinate")
        box = _Box(w, tensor_map, coordinates, stores=True)
        shared, queue = w.cta.shared, w.bulk_stores
        queue.issued += 1
        rows = box.rows(shared, source(w)[lane])
        values = shared.read(rows, 16, w.clock, queue.agent, queue.issued, by_proxy=True)
        queue.add(
            np.array([lane]), lambda due: box.store(w.launch.memory, values, "add" in i.words)
        )

    return lambda w: [start(w, lane) for lane in np.flatnonzero(w.lanes)]


@decodes(
    "cp.async.bulk.tensor cp.reduce.async.bulk.tensor",
    "add 1d 2d 3d 4d 5d tile global shared::cta shared::cluster bulk_group multicast::cluster"
    " mbarrier::complete_tx::bytes",
)
def tensor_copy(i):
    return _tensor_store(i) if "bulk_group" in i.words else _tensor_load(i)
