"""ldmatrix, stmatrix, mma.sync and wgmma, from the fragment figures of the PTX ISA.

In every fragment, lane `4 * g + t` holds part `t` of row `g` of a matrix of 8 rows.
"""

import re
from functools import lru_cache

import numpy as np

from tests.emulator.barriers import shared_address_reader
from tests.emulator.faults import require
from tests.emulator.memory import KNOWN, swizzled
from tests.emulator.numbers import PRED, U32, U64, UNSIGNED, bits_of, poison
from tests.emulator.operands import decodes, elements, reader, types_of, uniform, writer

_MOVE_WORDS = "sync aligned x1 x2 x4 trans shared shared::cta"


def _whole_warp(w):
    require(w.mask is None, "every lane of the warp must run this")


def _matrix_rows(i, operand, count):
    require(f"x{count}" in i.words, f"{count} registers")
    address = shared_address_reader(i, operand)
    return lambda w: w.cta.shared.rows(address(w)[: 8 * count], 16)


def _transposed(data):
    return data.view(np.uint16).reshape(-1, 8, 8).transpose(0, 2, 1).copy()


@decodes("ldmatrix", _MOVE_WORDS, collective=True)
def load_matrices(i):
    writes = [writer(i, text, U32) for text in elements(i.operands[0])]
    rows, transposes = _matrix_rows(i, i.operands[1], len(writes)), "trans" in i.words

    def step(w):
        _whole_warp(w)
        data = w.cta.shared.read(rows(w), 16, w.clock, w.agent, w.time)
        data = _transposed(data) if transposes else data
        for write, value in zip(writes, data.view(np.uint32).reshape(-1, 32), strict=True):
            write(w, value)

    return step


@decodes("stmatrix", _MOVE_WORDS, collective=True)
def store_matrices(i):
    reads = [reader(i, text, U32) for text in elements(i.operands[1])]
    rows, transposes = _matrix_rows(i, i.operands[0], len(reads)), "trans" in i.words

    def step(w):
        _whole_warp(w)
        data = np.array([read(w) for read in reads])
        data = (_transposed(data) if transposes else data).view(np.uint8).reshape(-1, 16)
        w.cta.shared.write(rows(w), data, w)

    return step


def _shape(i):
    (word,) = (word for word in i.words if re.fullmatch(r"m\d+n\d+k\d+", word))
    return map(int, re.findall(r"\d+", word))


def _numbers(data, kind):
    """Bits as float64, which holds every sum of integer products exactly too."""
    bits = data.view(UNSIGNED[kind.bits])
    return (kind.decode(bits) if kind.decode else bits).astype(np.float64, copy=False)


def _operand_reader(i, operand, kind, rows, depth):
    """A function from a warp to the `rows` x `depth` matrix in its registers."""
    register = U64 if kind.bits == 64 else U32
    reads = [reader(i, text, register) for text in elements(operand)]
    require(len(reads) * 32 * register.bits == rows * depth * kind.bits, "wrong operand count")

    def read(w):
        parts = _numbers(np.array([read(w) for read in reads]), kind)
        parts = parts.reshape(len(reads) * 8 // rows, rows, -1)
        return parts.transpose(1, 0, 2).reshape(rows, depth)

    return read


def _accumulate(vectors, product, kind):
    """Adds a matrix to the accumulator registers that hold one."""
    rows, columns = product.shape
    laid_out = product.reshape(rows // 8, 8, columns // 8, 4, 2).transpose(2, 0, 4, 1, 3)
    total = laid_out.reshape(-1, 32) + (0 if vectors is None else _numbers(np.array(vectors), kind))
    return kind.encode(total if kind.is_float else total.astype(np.int64))


def _accumulators(operand, kind, count):
    texts = elements(operand)
    require(kind.bits >= 32, "accumulators of 16 bits are not emulated")
    require(len(texts) == count, f"{count} accumulators were expected")
    return texts


@decodes("mma.sync", "aligned row col", collective=True)
def multiply(i):
    (m, n, k), (kind, a_kind, b_kind, _) = _shape(i), types_of(i)
    a = _operand_reader(i, i.operands[1], a_kind, m, k)
    b = _operand_reader(i, i.operands[2], b_kind, n, k)
    targets, sources = (_accumulators(i.operands[at], kind, m * n // 32) for at in (0, 3))
    writes = [writer(i, text, bits_of(kind)) for text in targets]
    reads = [reader(i, text, bits_of(kind)) for text in sources]

    def step(w):
        _whole_warp(w)
        totals = _accumulate([read(w) for read in reads], a(w) @ b(w).T, kind)
        for write, total in zip(writes, totals, strict=True):
            write(w, total)

    return step


# ---------------------------------------------------------------- wgmma


class Products:
    """A warp's wgmmas in flight.

    Until the wait, their registers hold stand-ins that are full of NaN and then filled in place.
    So a move, which ptxas would remove, does no harm, but arithmetic that comes too early does.
    """

    def __init__(self, agent):
        self.agent = agent  # one for the warpgroup
        self.issued = 0
        self.commits = []  # how many had been issued at each
        self.in_flight = []
        self.true_values = {}  # by the id of a stand-in
        self.operands = []  # registers that are still being read: the product, place and value

    def issue(self, totals):
        block = poison(totals.nbytes).view(np.uint32).reshape(totals.shape)
        stand_ins = list(block)
        self.true_values.update(zip(map(id, stand_ins), totals, strict=True))
        self.in_flight.append((self.issued, block, stand_ins, totals))
        return stand_ins

    def finish(self, count, registers):
        kept = all(registers[at] is value for _, at, value in self.operands)
        require(kept, "a register was written while a wgmma may still be reading it")
        self.operands = [operand for operand in self.operands if operand[0] > count]
        while self.in_flight and self.in_flight[0][0] <= count:
            _, block, stand_ins, totals = self.in_flight.pop(0)
            block[:] = totals
            for stand_in in stand_ins:
                del self.true_values[id(stand_in)]


@lru_cache(1024)
def _chunk_addresses(descriptor, first_row, rows, k_major):
    """The 16-byte chunks of some rows of an operand, row by row or else k by k."""
    start, leading, stride = ((descriptor >> shift & 0x3FFF) << 4 for shift in (0, 16, 32))
    span = (0, 128, 64, 32)[descriptor >> 62]
    require(not descriptor & 0x3FFFC000C000C000, f"the descriptor {descriptor:#x} has stray bits")
    if k_major:
        row, chunk = np.arange(first_row, first_row + rows)[:, None], np.arange(2)
        offsets = row // 8 * stride + row % 8 * (span or 16) + chunk * (16 if span else leading)
    else:
        k, chunk = np.arange(16)[:, None], np.arange(first_row // 8, (first_row + rows) // 8)
        if span:
            across = chunk // (span // 16) * leading + chunk % (span // 16) * 16
            offsets = across + k % 8 * span + k // 8 * stride
        else:
            offsets = chunk * stride + k % 8 * 16 + k // 8 * leading
    return swizzled(start + offsets, span).ravel()


def _shared_operand(i, operand, kind, rows, k_major):
    descriptor = reader(i, operand, U64)

    def read(w, first_row=0):
        shared, products = w.cta.shared, w.products
        chunks = _chunk_addresses(
            uniform(w, descriptor(w), "a descriptor"), first_row, rows, k_major
        )
        chunks = shared.rows(chunks + w.cta.window, 16)
        data = shared.read(chunks, 16, w.clock, products.agent, products.issued, by_proxy=True)
        numbers = _numbers(data, kind)
        return numbers.reshape(rows, -1) if k_major else numbers.reshape(-1, rows).T

    return read


@decodes("wgmma.mma_async", "sync aligned", collective=True)
def multiply_async(i):
    (m, n, k), (kind, a_kind, b_kind) = _shape(i), types_of(i)
    require(m == 64 and n % 8 == 0 and n <= 256 and k * a_kind.bits == 256, "no such shape")
    require(kind.is_float or n <= 32 or n % 16 == 0, "no such shape")
    target, a_text, b_text, keeps, *rest = i.operands
    in_registers, flags = a_text[0] == "{", [int(text) for text in rest]
    expected = (2 if kind.is_float else 0) + (2 - in_registers if a_kind.bits == 16 else 0)
    require(len(flags) == expected, f"{expected} immediates were expected after scale-d")
    sign = flags[0] * flags[1] if flags else 1
    a_transposed, b_transposed = [0, 0, *flags[2:]][-2:]
    if in_registers:
        a = _operand_reader(i, a_text, a_kind, 16, k)
    else:
        all_of_a = _shared_operand(i, a_text, a_kind, 16, not a_transposed)
        a = lambda w: all_of_a(w, w.number % 4 * 16)  # noqa: E731
    b, keeps = _shared_operand(i, b_text, b_kind, n, not b_transposed), reader(i, keeps, PRED)
    places = [i.scope.find(text).index for text in _accumulators(target, kind, n // 2)]
    a_places = [i.scope.find(text).index for text in elements(a_text)] if in_registers else []

    def step(w):
        _whole_warp(w)
        products, registers = w.products, w.registers
        require(w.has_fenced, "a wgmma with no wgmma.fence before it")
        products.issued += 1
        products.operands += [(products.issued, at, registers[at]) for at in a_places]
        before = None
        if uniform(w, keeps(w), "scale-d"):
            true_value = products.true_values.get
            before = [true_value(id(registers[at]), registers[at]) for at in places]
        totals = _accumulate(before, sign * a(w) @ b(w).T, kind)
        for at, stand_in in zip(places, products.issue(totals), strict=True):
            registers[at] = stand_in

    return step


@decodes("wgmma.fence", "sync aligned", collective=True)
def fence_registers(i):
    return lambda w: setattr(w, "has_fenced", True)


@decodes("wgmma.commit_group", "sync aligned", collective=True)
def commit_products(i):
    return lambda w: w.products.commits.append(w.products.issued)


@decodes("wgmma.wait_group", "sync aligned", collective=True, waits=True)
def wait_for_products(i):
    newest_kept = int(i.operands[0])

    def step(w):
        products, first = w.products, w.number // 4 * 4
        group = w.cta.warps[first : first + 4]
        require(len(group) == 4, "a warpgroup needs four warps")
        count = products.commits[-1 - newest_kept] if len(products.commits) > newest_kept else 0

        def finish():
            products.finish(count, w.registers)
            w.clock[KNOWN, products.agent] = max(count, w.clock[KNOWN, products.agent])

        # The four warps share one operation, so any one of them may then release its operands.
        w.wait_until(lambda: all(other.products.issued >= count for other in group), finish)

    return step
