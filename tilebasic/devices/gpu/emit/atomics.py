"""Atomics: one instruction where there is one, and otherwise a loop on compare-and-swap.

Sums of floats go up to 16 bytes at a time, where a thread holds neighbours: a row of 8 BF16 is one
`red.add.noftz.v4.bf16x2` on Hopper, and four loops on pairs before it.
"""

from collections.abc import Callable, Sequence
from functools import partial

from llvmlite import ir

from tilebasic.devices.cuda.target import Target
from tilebasic.devices.gpu import scratch
from tilebasic.devices.gpu.addressing import atomic_lanes
from tilebasic.devices.gpu.emit import casts, elements, exchange, functions, packed, ptx
from tilebasic.devices.gpu.emit.code import B16, B32, B64, Code, Register
from tilebasic.devices.gpu.emit.memory import IndexedAddresses
from tilebasic.devices.gpu.emit.state import HeldTile, State
from tilebasic.ir import ops
from tilebasic.semantics.dtypes import BF16, F16, F32, F64, DType


def instruction_for(kind: str, dtype: DType, target: Target) -> str | None:
    if kind == "cas" and dtype.bits >= 16:
        return f"cas.b{dtype.bits}"
    if kind == "add" and (dtype in (F16, F32, F64) or (dtype is BF16 and target.has_bf16_atomics)):
        return f"add{'.noftz' * dtype.is_narrow}.{dtype.name.lower()}"
    if dtype.is_narrow:
        return None
    if kind in ("swap", "and", "or", "xor"):
        return f"{'exch' if kind == 'swap' else kind}.b{dtype.bits}"
    if dtype.is_float:
        return None
    return f"{kind}.{'s' if dtype.is_signed and kind != 'add' else 'u'}{dtype.bits}"


def emit_atomic(s: State, op: ops.Atomic) -> None:
    lanes = IndexedAddresses(s, op, s.tiles[op.value].layout)
    if not (cells := scratch.counters(op, s.kernel)):
        _in_global_memory(s, op, lanes)
        return
    most = min(cells, s.scratch_bytes // 4)
    with s.scratch(4 * most) as counters:
        is_small = s.code.compare(s.index(op.view.extents[0]), "<=", most)
        with s.code.if_else(is_small) as (small, large):
            with small:
                _count_in_shared_memory(s, op, lanes, counters)
            with large:
                _in_global_memory(s, op, lanes)


def _count_in_shared_memory(
    s: State, op: ops.Atomic, lanes: IndexedAddresses, counters: Register
) -> None:
    """Many lanes add to few cells, so the block sums them first and adds each total once."""
    code, tile, threads = s.code, s.tiles[op.value], 32 * s.warps
    extent = code.trunc(code.intrinsic("smax", s.index(op.view.extents[0]), B64(0)), B32)

    def counter(cell: Register) -> Register:
        return code.add(counters, code.times(cell, 4))

    def for_each_cell(action: Callable[[Register], None]) -> None:
        def step(carried: list[Register]) -> tuple[Register, list[Register]]:
            action(carried[0])
            following = code.plus(carried[0], threads)
            return code.compare(following, "<", extent), [following]

        code.loop(code.compare(s.thread, "<", extent), [s.thread], step)

    def hand_in(cell: Register) -> None:
        (total,) = ptx.load(code, "shared", counter(cell), 4, [B32(0)])
        address = lanes.element([code.zext(cell, B64)])
        is_needed = code.compare(total, "!=", 0)
        bits = tile.dtype.bits
        total = code.sext(total, ir.IntType(bits))
        ptx.reduction(code, f"relaxed.gpu.global.add.u{bits}", address, total, is_needed)

    for_each_cell(lambda cell: ptx.store(code, "shared", counter(cell), 4, [B32(0)]))
    s.barrier()
    for index, value in tile.registers.items():
        cell = code.trunc(s.tiles[op.indices[0]].registers[index], B32)
        part = code.trunc(value, B32)
        when = code.all_of(s.is_first_copy(tile.layout), lanes.is_inside(index))
        ptx.reduction(code, "relaxed.cta.shared.add.u32", counter(cell), part, when)
    s.barrier()
    for_each_cell(hand_in)


def _in_global_memory(s: State, op: ops.Atomic, lanes: IndexedAddresses) -> None:
    code, tile = s.code, s.tiles[op.value]
    is_first = s.is_first_copy(tile.layout)
    how = f"{'acq_rel' if s.kernel.atomics_order else 'relaxed'}.gpu.global"
    instruction = instruction_for(op.kind, tile.dtype, s.target)
    olds: dict[int, Register] = {}
    is_blind = not s.kernel.atomics_order and op.kind not in ("swap", "cas")
    for group in lanes.groups(min(lanes.vector, atomic_lanes(op, s.target))):
        index, values = group[0], [tile.registers[index] for index in group]
        address, when = lanes.address(index), code.all_of(is_first, lanes.is_inside(index))
        given = [s.tiles[op.expected].registers[index], *values] if op.expected else values
        if len(group) > 1:
            found = _add_vector(s, tile.dtype, how, address, values, when)
            olds.update(zip(group, found, strict=False))
        elif not instruction:
            olds[index] = by_swapping(s, op, how, address, given, when)
        elif is_blind:
            ptx.reduction(code, f"{how}.{instruction}", address, values[0], when)
        else:
            olds[index] = ptx.atomic(code, f"{how}.{instruction}", address, *given, when=when)
    if s.users[op.result]:
        old = HeldTile(tile.layout, tile.dtype, olds)
        s.tiles[op.result] = (
            exchange.through_shared(s, old, old.layout) if old.layout.copies else old
        )


def _add_vector(
    s: State, dtype: DType, how: str, address: Register, values: Sequence[Register], when: Register
) -> list[Register]:
    """Gives the old values, if the kernel reads any."""
    code, words = s.code, elements.pack(s.code, values, dtype)
    if not instruction_for("add", dtype, s.target):
        added = partial(packed.add, code, dtype, *words)
        olds = [_swap_until_done(code, how, address, B32(0), added, when)]
    else:
        vector = f".v{len(words)}" * (len(words) > 1)
        kind = f"{vector}.f32" if dtype is F32 else f".noftz{vector}.{dtype.name.lower()}x2"
        olds = ptx.vector_add(
            code, f"{how}.add{kind}", address, words, when, s.kernel.atomics_order
        )
    return olds and elements.unpack(code, olds, dtype, len(values))


def _swap_until_done(
    code: Code,
    how: str,
    address: Register,
    guess: Register,
    change: Callable[[Register], Register],
    when: Register,
) -> Register:
    """Gives the word that was replaced by `change` of it."""

    def attempt(carried: list[Register]) -> tuple[Register, list[Register]]:
        (old,) = carried
        found = ptx.atomic(code, f"{how}.cas.b{old.type.width}", address, old, change(old))
        return code.compare(found, "!=", old), [found]

    return code.loop(when, [guess], attempt)[0]


def _updated(s: State, op: ops.Atomic, old: Register, given: list[Register]) -> Register:
    code, dtype, target = s.code, op.value.dtype, s.target
    if op.kind == "cas":
        return code.select(code.compare(old, "==", given[0]), given[1], old)
    if op.kind == "swap":
        return given[0]
    wide = casts.cast(code, target, [old, *given], dtype, dtype.widened)
    combined = functions.apply(code, op.kind, dtype.widened, *wide)
    return casts.cast(code, target, [combined], dtype.widened, dtype)[0]


def by_swapping(
    s: State, op: ops.Atomic, how: str, address: Register, given: list[Register], when: Register
) -> Register:
    """A byte is swapped as half of the smallest word that can be, its other half unchanged."""
    code, dtype = s.code, op.value.dtype
    word = ir.IntType(max(dtype.bits, 16))
    shift = word(0)
    if dtype.size == 1:
        shift = code.times(code.and_(code.trunc(address, B16), B16(1)), 8)
        address = code.and_(address, B64(-2))

    def element(bits: Register) -> Register:
        return elements.from_bits(code, code.lshr(bits, shift), dtype)

    def changed(guess: Register) -> Register:
        old = element(guess)
        before, after = (
            elements.to_bits(code, v, dtype) for v in (old, _updated(s, op, old, given))
        )
        return code.xor(guess, code.shl(code.zext(code.xor(before, after), word), shift))

    return element(_swap_until_done(code, how, address, word(0), changed, when))
