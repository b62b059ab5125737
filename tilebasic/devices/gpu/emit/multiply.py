"""Multiplies, on each of the three units."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice

from tilebasic.devices.gpu import layouts, units
from tilebasic.devices.gpu.emit import casts, elements, functions, ptx, shared
from tilebasic.devices.gpu.emit.code import B32, B64, Register
from tilebasic.devices.gpu.emit.state import HeldTile, State
from tilebasic.devices.gpu.layouts import (
    RegisterLayout,
    SharedLayout,
    axis_bits,
    log2,
    subsets,
    union,
)
from tilebasic.devices.gpu.ops import Await, LaggingMultiply, Multiply, PingPongWait
from tilebasic.devices.gpu.units import COLUMNS, INSTRUCTIONS, MmaInstruction, Unit
from tilebasic.ir import ops
from tilebasic.semantics.dtypes import F64, I32

_FMA_STEPS = (4, 16)  # the fewest and most terms of each sum in one trip of the loop
_FMA_UNROLLED = 1024  # multiply-adds, among which the next terms' reads can hide
_FIRST_PING_PONG_BARRIER = 2
_SWIZZLE_MODES = {128: 1, 64: 2, 32: 3}
_WIDTH_STEP = 16  # of the columns that `wgmma` takes, for every type
_WARPGROUP_BITS = 7  # of a thread's number


class _Product:
    """Where the operands' elements are, for an element of the result."""

    def __init__(self, s: State, op: Multiply) -> None:
        self.s, self.op, self.depth = s, op, op.depth
        self.rows, self.columns = op.shape[-2:]

    @property
    def instruction(self) -> MmaInstruction:
        """Where F64 may have 16 rows, an instruction with 8 takes just as long."""
        usual, second_half = INSTRUCTIONS[self.op.dtype], axis_bits(self.op.shape, -2)[3:4]
        is_tall = self.s.target.has_tall_f64 and union(second_half) & self.op.layout.registers
        return usual._replace(rows=16) if is_tall else usual

    def a_index(self, index: int, k: int = 0) -> int:
        return index // self.columns * self.depth + k

    def b_index(self, index: int, k: int = 0) -> int:
        batch = index // (self.rows * self.columns)
        return (batch * self.depth + k) * self.columns + index % self.columns

    def reader(self, is_a: bool, step: int, counter: Register | None = None) -> shared.Reader:
        """Reads what this thread needs of an operand, for `step` terms of the sum at a time."""
        op = self.op
        address, stored = (op.a, op.a_layout) if is_a else (op.b, op.b_layout)
        shape, k = (op.a_shape, -1) if is_a else (op.b_shape, -2)
        assert isinstance(stored, SharedLayout)
        layout = units.operand_layout(op.unit, op.dtype, op.layout, op.shape, shape, k)
        later = axis_bits(shape, k)[log2(step) :]
        moving = None if counter is None else shared.Moving(counter, later)
        # mma.sync wants a word's elements along the sum, then A's rows 8 apart, then the sum again.
        along, in_word = axis_bits(shape, k)[: log2(step)], log2(units.per_word(op.dtype))
        order = [*along[:in_word], *(axis_bits(shape, -2)[3:4] if is_a else ()), *along[in_word:]]
        base = self.s.scalar(address)
        return shared.Reader(
            self.s, layout.without(union(later)), op.dtype, stored, base, order, moving
        )

    def words(self, tile: HeldTile, firsts: Sequence[int], stride: int) -> list[Register]:
        """An operand's registers for one instruction, each of neighbours along the summed axis."""
        dtype, count = self.op.dtype, units.per_word(self.op.dtype)
        groups = [[tile.registers[first + i * stride] for i in range(count)] for first in firsts]
        if dtype is F64:
            return [group[0] for group in groups]
        return [elements.pack(self.s.code, group, dtype)[0] for group in groups]

    def fragment(self, index: int, width: int, rows: int = 16) -> list[int]:
        """The accumulator's registers for one instruction, in its order."""
        return [
            index + column + row * self.columns + pair
            for column in range(0, width, COLUMNS)
            for row in range(0, rows, 8)
            for pair in (0, 1)
        ]

    def a_words(self, tile: HeldTile, index: int, k: int) -> list[Register]:
        instruction = self.instruction
        firsts = [
            self.a_index(index + row * self.columns, k + half)
            for half in range(0, instruction.depth, 4 * units.per_word(self.op.dtype))
            for row in range(0, instruction.rows, 8)
        ]
        return self.words(tile, firsts, 1)


def emit_multiply(s: State, op: Multiply) -> None:
    to_acc, given = op.to_acc, s.tiles[op.acc].registers
    moved = {index: layouts.apply(to_acc, index) for index in subsets(op.layout.registers)}
    acc = {index: given[place] for index, place in moved.items()}
    _UNITS[op.unit](s, op, _Product(s, op), acc)
    sums = {place: acc[index] for index, place in moved.items()}
    s.tiles[op.results[0]] = HeldTile(op.acc_layout, op.acc.dtype, sums)


def emit_await(s: State, op: Await) -> None:
    s.unflatten(op.values, ptx.wgmma_await(s.code, op.pending, s.flatten(op.values)))


def _meet(s: State, action: str, of_other: bool) -> None:
    warpgroup = s.code.xor(s.code.lshr(s.warp, B32(2)), B32(int(of_other)))
    ptx.named_barrier(
        s.code, action, s.code.plus(warpgroup, _FIRST_PING_PONG_BARRIER), 32 * s.warps
    )


def wait_for_other(s: State) -> None:
    _meet(s, "sync", of_other=False)


def signal_other(s: State) -> None:
    _meet(s, "arrive", of_other=True)


@contextmanager
def ping_pong(s: State) -> Iterator[None]:
    """The first warpgroup starts with the tensor cores, and takes the last signal at the end."""
    is_played = any(isinstance(op, PingPongWait) for op in s.kernel.walk())
    if is_played:
        with s.code.if_then(s.code.compare(s.warp, ">=", units.WARPGROUP)):
            signal_other(s)
    yield
    if is_played:
        with s.code.if_then(s.code.compare(s.warp, "<", units.WARPGROUP)):
            wait_for_other(s)


def _by_threads(s: State, op: Multiply, product: _Product, acc: dict[int, Register]) -> None:
    code, dtype, (fewest, most) = s.code, op.acc.dtype, _FMA_STEPS
    step = min(max(_FMA_UNROLLED // len(acc), fewest), most, op.depth)

    def operand(is_a: bool, counter: Register) -> dict[int, Register]:
        tile = product.reader(is_a, step, counter).read()
        wide = casts.cast(code, s.target, tile.in_order(), op.dtype, dtype)
        return HeldTile.of(tile.layout, dtype, wide).registers

    def add_terms(counter: Register, sums: list[Register]) -> list[Register]:
        a, b, sums = operand(True, counter), operand(False, counter), list(sums)
        for k in range(step):
            for place, index in enumerate(acc):
                factors = a[product.a_index(index, k)], b[product.b_index(index, k)]
                if dtype.is_float:
                    sums[place] = code.intrinsic("fma", *factors, sums[place])
                else:
                    term = functions.apply(code, "mul", dtype, *factors)
                    sums[place] = code.add(term, sums[place])
        return sums

    sums = code.counted(B32(0), B32(op.depth // step), list(acc.values()), add_terms)
    acc.update(zip(list(acc), sums, strict=True))


def _by_warps(s: State, op: Multiply, product: _Product, acc: dict[int, Register]) -> None:
    operand, accumulator, rows, depth = product.instruction
    sums = "s32" if accumulator is I32 else accumulator.name.lower()
    shape, types = f"m{rows}n{COLUMNS}k{depth}", f"{sums}.{operand}.{operand}.{sums}"
    firsts = subsets(op.layout.registers & ~union(product.fragment(0, COLUMNS, rows)))
    halves = range(0, depth, 4 * units.per_word(op.dtype))
    rows_at = {product.a_index(first): first for first in firsts}
    columns_at = list(dict.fromkeys(map(product.b_index, firsts)))
    # Down one column and up the next, so that each instruction shares a fragment with the last.
    lines = ([first for first in firsts if product.b_index(first) == at] for at in columns_at)
    firsts = [first for place, line in enumerate(lines) for first in line[:: (-1) ** place]]
    a_count, b_count = len(halves) * rows // 8, len(halves)  # words, for one instruction
    only_finishes = isinstance(op, LaggingMultiply) and op.only_finishes
    steps = range(0, 0 if only_finishes else op.depth, depth)
    a_reader, b_reader = (
        product.reader(is_a, depth) if steps and isinstance(layout, SharedLayout) else None
        for is_a, layout in ((True, op.a_layout), (False, op.b_layout))
    )

    def fragments(k: int) -> list[Register]:
        """The words of one step along the sum: A's for each 16 rows, and B's for each 8 columns."""
        a, a_k = (a_reader.read(k), 0) if a_reader else (s.tiles[op.a], k)
        b, b_k = (b_reader.read(product.b_index(0, k)), 0) if b_reader else (s.tiles[op.b], k)
        starts = [at + product.b_index(0, b_k + half) for at in columns_at for half in halves]
        words = [word for first in rows_at.values() for word in product.a_words(a, first, a_k)]
        return words + product.words(b, starts, product.columns)

    def multiply(words: list[Register], copies: int) -> None:
        left = iter(words)
        a = {at: [*islice(left, a_count)] for at in rows_at}
        b = {at: [*islice(left, b_count)] for at in columns_at}
        starts, s.deferred = s.deferred[:copies], s.deferred[copies:]
        for done, first in enumerate(firsts):
            due = -(-copies * (len(firsts) - 1 - done) // len(firsts))  # after this instruction
            while len(starts) > due:
                starts.pop(0)()
            indices = product.fragment(first, COLUMNS, rows)
            factors = a[product.a_index(first)], b[product.b_index(first)]
            results = ptx.mma(s.code, shape, types, *factors, [acc[index] for index in indices])
            acc.update(zip(indices, results, strict=True))

    # With two stages, copies go out in the first half, so that they land in time.
    share = -(-len(s.deferred) // max(len(steps) // (1 if s.kernel.stages > 2 else 2), 1))
    if not isinstance(op, LaggingMultiply):
        for k in steps:
            multiply(fragments(k), share)
        return
    held = blank = s.tiles[op.held].in_order()
    for k in steps:
        held, ready = fragments(k), held
        multiply(ready, share)
    if only_finishes:
        multiply(held, 0)
    s.define(op.results[1], [*held, *[B32(0)] * (len(blank) - len(held))])


class _Descriptors:
    """Says to `wgmma` where an operand is in shared memory, for this warpgroup."""

    def __init__(self, product: _Product, is_a: bool) -> None:
        s, op = product.s, product.op
        address, layout = (op.a, op.a_layout) if is_a else (op.b, op.b_layout)
        assert isinstance(layout, SharedLayout)
        self.code, self.layout = s.code, layout
        self.index = product.a_index if is_a else product.b_index
        size, length = op.dtype.size, product.rows if is_a else product.columns
        self.is_transposed = layout.offset(self.index(0, 1)) != size
        width = min((length if self.is_transposed else op.depth) * size, layouts.BANK_BYTES)
        next_box = width // size * (product.columns if is_a else 1)
        has_boxes = self.is_transposed and length * size > width
        leading = layout.offset(self.index(next_box)) if has_boxes else 16
        self.high = 8 * width >> 4 | _SWIZZLE_MODES[width] << 30

        offsets = [layout.offset(self.index(bit)) for bit in op.layout.threads[_WARPGROUP_BITS:]]
        start = s.code.add(s.scalar(address), s.code.linear(s.warp, [0, 0, *offsets]))
        start = s.code.lshr(s.code.and_(start, B32(0x3FFFF)), B32(4))
        self.low = s.code.or_(start, B32(leading >> 4 << 16))

    def at(self, index: int, k: int) -> Register:
        low = self.code.plus(self.low, self.layout.offset(self.index(index, k)) >> 4)
        return self.code.or_(self.code.zext(low, B64), B64(self.high << 32))


def _by_warpgroups(s: State, op: Multiply, product: _Product, acc: dict[int, Register]) -> None:
    code, (operand, accumulator, _, depth) = s.code, INSTRUCTIONS[op.dtype]
    in_warp = RegisterLayout(op.layout.registers | union(op.layout.lanes), ())
    width = min(in_warp.run_in_registers(op.shape, -1), 256 if s.warps <= 8 else 128)
    firsts = subsets(op.layout.registers & ~union(product.fragment(0, width)))
    columns, terms = op.used or (width, op.depth)
    if width == product.columns and not op.is_flipped:  # one instruction spans a row
        width = -(-columns // _WIDTH_STEP) * _WIDTH_STEP
    steps = [(first, k) for k in range(0, terms, depth) for first in firsts]
    b, words = _Descriptors(product, False), {}
    a = _Descriptors(product, True) if isinstance(op.a_layout, SharedLayout) else None
    if not a:
        words = {product.a_index(*step): product.a_words(s.tiles[op.a], *step) for step in steps}

    starts_at_zero = ops.constant_of(op.acc) == 0
    held = [word for group in words.values() for word in group]
    fenced = ptx.wgmma_fence(code, held, [] if starts_at_zero else list(acc.values()))
    acc.update(zip(list(acc), fenced, strict=False))

    how = f"m64n{width}k{depth}.{'s32' if accumulator is I32 else 'f32'}.{operand}.{operand}"
    options = [1, 1] if op.dtype.is_float else []  # the operands' signs
    options += [int(x.is_transposed) for x in (a, b) if x and op.dtype.size == 2]
    for first, k in steps:
        indices = product.fragment(first, width)
        left = [a.at(first, k)] if a else words[product.a_index(first, k)]
        sums, accumulates = [acc[index] for index in indices], k > 0 or not starts_at_zero
        results = ptx.wgmma(code, how, left, b.at(first, k), sums, accumulates, options)
        acc.update(zip(indices, results, strict=True))
    ptx.wgmma_commit(code)


_UNITS: dict[Unit, Callable[[State, Multiply, _Product, dict[int, Register]], None]] = {
    Unit.FMA: _by_threads,
    Unit.MMA: _by_warps,
    Unit.WGMMA: _by_warpgroups,
}
