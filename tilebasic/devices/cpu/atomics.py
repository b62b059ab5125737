"""Atomics, a lane at a time. Many that aim at a small array are first totalled in scratch.

So a tile of 4,096 additions to 256 bins takes 4,096 plain additions and at most 256 locked ones.
"""

from tilebasic.devices.cpu.functions import apply
from tilebasic.devices.cpu.indexed import EmittedView, inside
from tilebasic.devices.cpu.memory import Index, Pointer
from tilebasic.devices.cpu.tiles import Tiles
from tilebasic.devices.llvm.casts import cast
from tilebasic.devices.llvm.vectors import UNSIGNED, Variable, Vector
from tilebasic.ir import ops
from tilebasic.ir.core import Type
from tilebasic.semantics.functions import COMBINERS, identity

_FEWEST_LANES = 64  # that are worth totalling
_LANES_FOR_EACH_PLACE = 2


def update(tiles: Tiles, op: ops.Atomic) -> None:
    window, value = tiles.window(op.view), op.value
    if not value.shape:
        tiles.scalars[op.result] = _update_at(tiles, op, window, ())
        return
    olds = tiles.kept[op.result] = tiles.room_for(op.result)
    may_total = op.kind in COMBINERS and not (value.dtype.is_narrow or tiles.plan.users[op.result])
    if may_total and len(op.indices) == 1 and value.size >= _FEWEST_LANES:
        choices = tiles.code.branches(window.extents[0] <= value.size // _LANES_FOR_EACH_PLACE)
    else:
        choices = iter([False])
    for is_small in choices:
        if is_small:
            _total_then_update(tiles, op, window)
        else:
            for index in tiles.code.nest(value.shape):
                olds.write(index, _update_at(tiles, op, window, index))


def _update_at(tiles: Tiles, op: ops.Atomic, window: EmittedView, index: Index) -> Vector:
    *place, value = tiles.all_at([*op.indices, op.value], index)
    expected = tiles.at(op.expected, index) if op.expected else None
    return _update_one(window, op.kind, tuple(place), value, expected)


def _total_then_update(tiles: Tiles, op: ops.Atomic, window: EmittedView) -> None:
    code, dtype, (extent,) = tiles.code, op.value.dtype, window.extents
    neutral = code.constant(identity(op.kind, dtype), dtype)
    with tiles.temporary(Type(dtype, (op.value.size // _LANES_FOR_EACH_PLACE,))) as totals:
        for place in code.count(0, extent):
            totals.write((place,), neutral)
        for index in code.nest(op.value.shape):
            place, value = tiles.all_at([*op.indices, op.value], index)
            with code.when(inside([place], [extent])):
                totals.write((place,), apply(op.kind, [totals.read((place,)), value]))
        code.write("fence seq_cst")  # it orders the block's accesses even if it changes nothing
        for place in code.count(0, extent):
            total = totals.read((place,))
            with code.when(total.differs(neutral)):
                _update_one(window, op.kind, (place,), total, None)


def _update_one(
    window: EmittedView, kind: str, index: Index, value: Vector, expected: Vector | None
) -> Vector:
    memory, extents = window
    code = value.code
    old = Variable(value.like(0))
    with code.when(inside(index, extents)):
        place = (memory.start + memory.offset(index)).to(UNSIGNED[value.dtype.bits])
        if expected is not None:
            bits = place.exchange_if(expected.bits, value.bits)
        elif kind == "swap":
            bits = place.update("xchg", value.bits)
        elif value.dtype.is_integer:
            is_unsigned_order = kind in ("min", "max") and not value.dtype.is_signed
            bits = place.update("u" * is_unsigned_order + kind, value.bits)
        else:
            bits = _update_float(place, kind, value)
        old.value = bits.view(value.dtype)
    return old.value


def _update_float(place: Pointer, kind: str, value: Vector) -> Vector:
    code, wide = value.code, value.dtype.widened
    seen = Variable(place.observe())
    with code.repeat() as done:
        before = seen.value
        new = apply(kind, [cast(before.view(value.dtype), wide), cast(value, wide)])
        seen.value = place.exchange_if(before, cast(new, value.dtype).bits)
        code.jump_if(seen.value.equals(before), done)
    return seen.value
