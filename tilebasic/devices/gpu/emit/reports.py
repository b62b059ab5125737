"""Failed checks and PRINT, by the conventions of `program.py`.

Nothing here traps, which would end the CUDA context, or calls, which would serialise `wgmma`.
"""

import math
from typing import Any

from tilebasic.devices.cuda.program import PRINT_BYTES, Signals, Status
from tilebasic.devices.gpu.emit import elements, exchange, ptx
from tilebasic.devices.gpu.emit.code import B32, B64, BIT, TRUE, Register
from tilebasic.devices.gpu.emit.state import HeldTile, State
from tilebasic.devices.gpu.layouts import RegisterLayout, coordinate
from tilebasic.devices.gpu.units import Unit
from tilebasic.devices.numbering import NumberedCheck, NumberedPrint
from tilebasic.ir.core import Shape
from tilebasic.semantics.dtypes import I64

_VOLATILE = "volatile.global"


def status_field(s: State, name: str, extra: int = 0) -> Register:
    return s.code.plus(s.parameters.status, getattr(Status, name).offset + extra)


def read_status(s: State, name: str) -> Register:
    size = getattr(Status, name).size
    return ptx.load(
        s.code, _VOLATILE, status_field(s, name), size, [B64(0) if size == 8 else B32(0)]
    )[0]


def _write(s: State, address: Register, word: Register) -> None:
    ptx.store(s.code, _VOLATILE, address, word.type.width // 8, [word])


class Exits:
    """Failed checks after which a thread ends. They share one copy of the code that records."""

    def __init__(self, s: State) -> None:
        self.s = s
        self._failed = s.code.append_basic_block("failed")
        self._ways_in: list[tuple[Any, list[Register]]] = []

    def leave(self, site: int, words: list[Register]) -> None:
        code = self.s.code
        # Opaque, so that the words are worked out here, and not before the branch just in case.
        words = [ptx.opaque(code, word) for word in words]
        self._ways_in.append((code.block, [self.s.block_number, B64(site), *words]))
        code.branch(self._failed)

    def finish(self, copies: int) -> None:
        """Threads whose numbers differ only in the bits of `copies` fail alike."""
        s, code = self.s, self.s.code
        code.position_at_end(self._failed)
        if self._ways_in:
            count = max(len(words) for _, words in self._ways_in)
            s.block_number, site, *values = merged = [code.phi(B64) for _ in range(count)]
            for block, words in self._ways_in:
                for phi, word in zip(merged, [*words, *[B64(0)] * count], strict=False):
                    phi.add_incoming(word, block)
            _record_failure(s, site, values, code.masked_is(ptx.special(code, "tid.x"), copies, 0))
        code.ret_void()


def emit_check(s: State, exits: Exits, op: NumberedCheck) -> None:
    code, condition = s.code, s.tiles[op.condition]
    with code.if_then(code.not_(code.all_of(*condition.in_order())), likely=False):
        words = []
        for tile in (s.tiles[value] for value in op.shown):
            *earlier, value = tile.in_order()
            for holds, other in reversed(list(zip(condition.in_order(), earlier, strict=False))):
                value = code.select(holds, value, other)
            words.append(code.zext(elements.to_bits(code, value, tile.dtype), B64))
        # A block can stop only if all its threads do, and no copy or multiply is counting on them.
        if not condition.layout.bits and not s.kernel.producer and Unit.WGMMA not in s.units:
            exits.leave(op.site, words)
        else:
            # What follows a WHILE that was cut short is not the program's fault.
            is_sound = code.not_(code.load(s.stopped, typ=BIT)) if s.stopped else TRUE
            when = code.all_of(s.is_first_copy(condition.layout), is_sound)
            _record_failure(s, B64(op.site), words, when)


def _record_failure(s: State, site: Register, words: list[Register], when: Register) -> None:
    code, launch = s.code, s.parameters.launch

    def is_outranked() -> Register:
        has_failed = code.compare(read_status(s, "failed"), "!=", 0)
        ptx.fence(code)
        is_other_launch = code.compare(read_status(s, "launch"), "!=", launch)
        is_lower = code.compare(read_status(s, "block"), "<=", s.block_number)
        return code.and_(has_failed, code.or_(is_other_launch, is_lower))

    def attempt(_: list[Register]) -> tuple[Register, list[Register]]:
        # Most threads give up here, without ever holding the lock.
        is_wanted = code.not_(is_outranked())
        holder = ptx.atomic(
            code, "acq_rel.gpu.global.exch.b32", status_field(s, "lock"), B32(1), when=is_wanted
        )
        with code.if_then(code.and_(is_wanted, code.compare(holder, "==", 0))):
            with code.if_then(code.not_(is_outranked())):
                for name, word in (("launch", launch), ("block", s.block_number), ("site", site)):
                    _write(s, status_field(s, name), word)
                for place, word in enumerate(words):
                    _write(s, status_field(s, "values", 8 * place), word)
                ptx.fence(code)
                _write(s, status_field(s, "failed"), B64(1))
                _write(s, status_field(s, "stop"), B32(1))
                ptx.fence(code, "sys")
                _write(s, code.plus(read_status(s, "signals"), Signals.failed.offset), B32(1))
            ptx.atomic(code, "acq_rel.gpu.global.exch.b32", status_field(s, "lock"), B32(0))
        return code.compare(holder, "!=", 0), []

    code.loop(when, [], attempt)


def emit_print(s: State, op: NumberedPrint) -> None:
    code, uniform = s.code, RegisterLayout.uniform(s.warps)
    values = list(zip(op.operands, op.shapes, strict=True))
    sizes = [-(-math.prod(shape) * value.dtype.size // 8) * 8 for value, shape in values]
    total, is_first = 16 + sum(sizes), s.is_first_copy(uniform)
    start = ptx.atomic(
        code, "relaxed.gpu.global.add.u64", status_field(s, "printed"), B64(total), when=is_first
    )
    start = exchange.through_shared(s, HeldTile(uniform, I64, {0: start}), uniform).registers[0]
    with code.if_then(code.compare(start, "<=", PRINT_BYTES - total)):
        address = code.add(read_status(s, "prints"), start)
        for word in (s.block_number, B64(op.site)):
            ptx.store(code, "global", address, 8, [word], is_first)
            address = code.plus(address, 8)
        for (value, shape), size in zip(values, sizes, strict=True):
            _print_tile(s, s.tiles[value], value.shape, shape, address)
            address = code.plus(address, size)


def _print_tile(s: State, tile: HeldTile, rounded: Shape, shape: Shape, start: Register) -> None:
    code, is_first = s.code, s.is_first_copy(tile.layout)
    own = [s.coordinate(tile.layout, rounded, axis) for axis in range(len(shape))]
    for index, value in tile.registers.items():
        place, is_inside = B32(0), TRUE
        for axis, extent in enumerate(shape):
            at = code.plus(own[axis], coordinate(rounded, axis, index))
            place = code.add(code.times(place, extent), at)
            is_inside = code.all_of(is_inside, code.compare(at, "<", extent))
        address = code.add(start, code.zext(code.times(place, tile.dtype.size), B64))
        words = elements.pack(code, [value], tile.dtype)
        ptx.store(code, "global", address, tile.dtype.size, words, code.all_of(is_first, is_inside))
