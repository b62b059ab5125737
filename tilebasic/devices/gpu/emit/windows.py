"""Loads a thread's patch of a `Window`, with one address for each row of it."""

from functools import reduce

from tilebasic.devices.gpu import layouts, patches
from tilebasic.devices.gpu.emit import elements, exchange, ptx
from tilebasic.devices.gpu.emit.code import B32, B64, TRUE, Register
from tilebasic.devices.gpu.emit.memory import index_is_inside
from tilebasic.devices.gpu.emit.state import HeldTile, State
from tilebasic.devices.gpu.ops import Window
from tilebasic.devices.gpu.patches import Element, Piece, Place
from tilebasic.ir.core import Value


def emit_window(s: State, op: Window) -> None:
    layout, dtype = s.layout(op.results[0]), op.pad.dtype
    # Another block may be writing it, and threads that disagreed could miss a barrier.
    must_agree = bool(layout.copies) and op.view.array.group in s.written
    patch = _Patch(s, op, s.is_first_copy(layout) if must_agree else TRUE)
    loaded = patch.read(patches.pieces(op, layout, s.facts))
    tiles = [HeldTile(layout, dtype, {}) for _ in op.results]
    for tap, register, element in patches.elements_of(op, layout.registers):
        tiles[tap].registers[register] = loaded[element]
    for result, tile in zip(op.results, tiles, strict=True):
        s.tiles[result] = exchange.through_shared(s, tile, layout) if must_agree else tile


class _Patch:
    def __init__(self, s: State, op: Window, when: Register) -> None:
        self.s, self.op, self.when = s, op, when
        self.axis = patches.memory_axis(op.view, op.shape)
        self.dtype, view = op.pad.dtype, op.view
        self.unbroken = {x[self.axis].function: x[self.axis].unbroken for x in op.shifts}
        self.indices: list[dict[Place, Register]] = [{} for _ in op.shape]
        self.inside: list[dict[Place, Register]] = [{} for _ in op.shape]
        for tiles, shifts in zip(op.indices, op.shifts, strict=True):
            for axis, (tile, shift) in enumerate(zip(tiles, shifts, strict=True)):
                for at in layouts.subsets(s.layout(tile).registers):
                    self._learn(axis, (shift.function, shift.by + at), tile, at)
        self.start = self._moved(s.parameters.arrays[view.array], s.index(view.offset))

    def _learn(self, axis: int, place: Place, tile: Value, at: int) -> None:
        if place not in self.indices[axis]:
            index = self.indices[axis][place] = self.s.tiles[tile].registers[at]
            extent = self.op.view.extents[axis]
            self.inside[axis][place] = index_is_inside(self.s, tile, index, extent)

    def read(self, pieces: list[Piece]) -> dict[Element, Register]:
        code, dtype = self.s.code, self.dtype

        def whole(piece: Piece) -> list[Register]:
            return self._load(piece.elements[0], piece.first, piece.length)

        def singly(piece: Piece) -> list[Register]:
            values = [self.s.scalar(self.op.pad)] * piece.length
            for element in piece.elements:
                _, at = element[self.axis]
                word = self._load(element, at, 1)
                values[at - piece.first] = elements.unpack(code, word, dtype, 1)[0]
            return elements.pack(code, values, dtype)

        # The branch passes packed words on, so that nothing in it waits for the loads.
        words = code.branches(
            code.all_of(*map(self._is_whole, pieces)),
            lambda: [word for piece in pieces for word in whole(piece)],
            lambda: [word for piece in pieces for word in singly(piece)],
        )
        loaded: dict[Element, Register] = {}
        for first, length, wanted in pieces:
            own = [words.pop(0) for _ in elements.blank_words(dtype, length)]
            values = elements.unpack(code, own, dtype, length)
            loaded.update({x: values[x[self.axis][1] - first] for x in wanted})
        return loaded

    def _is_whole(self, piece: Piece) -> Register:
        """Whether its elements are where one aligned vector has them. A clamp breaks a run."""
        code, places = self.s.code, [element[self.axis] for element in piece.elements]
        if (self.unbroken[places[0][0]] or piece.length) >= piece.length:
            return TRUE
        start, *others = (
            code.plus(self.indices[self.axis][place], piece.first - place[1]) for place in places
        )
        agree = (code.compare(other, "==", start) for other in others)
        return code.all_of(code.masked_is(start, piece.length - 1, 0), *agree)

    def _load(self, element: Element, first: int, length: int) -> list[Register]:
        """The neighbours from position `first` on, among which the element is."""
        s, code, size = self.s, self.s.code, self.dtype.size
        padding = elements.pack(code, [s.scalar(self.op.pad)] * length, self.dtype)
        inside = (known[place] for known, place in zip(self.inside, element, strict=True))
        address, when = self._address(element, first), code.all_of(self.when, *inside)
        return ptx.load(code, "global", address, length * size, padding, when)

    def _address(self, element: Element, position: int) -> Register:
        s, code, view = self.s, self.s.code, self.op.view
        strides = list(map(s.index, view.strides))
        column = element[self.axis]
        if self.unbroken[column[0]] is None:  # then the whole row is at constant distances
            column = next(place for place in self.indices[self.axis] if place[0] == column[0])
        along = self.indices[self.axis][column]
        address = self._moved(self.start, code.mul(along, strides[self.axis]))
        kind = B32 if view.array.small else B64  # the offset of a row that is inside fits
        rows = [
            code.mul(code.trunc(self.indices[axis][place], kind), code.trunc(strides[axis], kind))
            for axis, place in enumerate(element)
            if axis != self.axis
        ]
        if rows and kind is B32:  # LLVM would make three instructions of this
            row, size = reduce(code.add, rows), B32(self.dtype.size)
            address = ptx.compute(code, "mad.wide.s32", B64, row, size, address)
        else:
            address = reduce(self._moved, rows, address)
        return self._moved(address, code.times(strides[self.axis], position - column[1]))

    def _moved(self, address: Register, count: Register) -> Register:
        return self.s.code.add(address, self.s.code.times(count, self.dtype.size))
