"""A whole kernel from a seed: some tiles, and a way for each to leave its block."""

import math
from dataclasses import dataclass

from tests.random_kernels import control
from tests.random_kernels.arrays import Argument
from tests.random_kernels.recipes import bounded, tile, within
from tests.random_kernels.writer import COMMON_TYPES, Writer
from tilebasic.semantics.dtypes import DType


@dataclass
class Case:
    seed: int
    source: str
    arguments: list[Argument]


def generate(seed, small=False):
    """A small kernel suits the GPU emulator."""
    w = Writer(seed, small)
    shape = (w.extent(), w.extent())
    for place in range(w.pick([1, 1, 2] if small else [1, 1, 2, 3])):
        shape = shape if w.chance(0.6) else (w.extent(), w.extent())
        depth = w.pick([1, 2, 2] if small else [1, 2, 2, 3, 3, 4])
        if place == 0 and w.favours_tensor_cores:
            first = w.pick([control.product_loop] * 3 + [control.product])(
                w, shape, depth - 1, True
            )
            if w.chance(0.5):
                _store(w, first)
                continue
        ends = [_stored] * 10 + [_stored_twice, _scattered, _atomic, _atomic, _reported]
        w.pick(ends)(w, shape, depth)
    return Case(seed, w.source(), w.arguments)


def _output(w, shape, dtype, cut=True):
    lengths = (
        w.cover(n, count) if cut else n * count for n, count in zip(shape, w.grid, strict=True)
    )
    array = w.array(lengths, dtype, is_output=True)
    w.head.append(f"TILE {array.name}({shape[0]}, {shape[1]})")
    return array, f"{array.name}(BID(0), BID(1))"


def _store(w, term):
    # A type that would saturate most values, or round them all alike, would hide faults.
    kinds = [kind for kind in COMMON_TYPES if term.bound <= 10 or not DType[kind].is_narrow]
    kinds += ["F16"] * 4 * (term.bound <= 4096)
    array, place = _output(w, term.shape, w.pick(["F32", "F32", "F64"] if term.error else kinds))
    array.tolerance = term.error and 2 * term.error + term.bound * 2.0**-22
    w.say(f"{place} = {term if array.dtype.is_float else f'{array.dtype}(I64({term}))'}")


def _stored(w, shape, depth):
    _store(w, tile(w, shape, depth))


def _stored_twice(w, shape, depth):
    """What a block reads of its own output depends on the order of its accesses."""
    _, place = _output(w, shape, w.pick(["F32", "I32", "F64"]))
    before = w.let(place, shape, 4)
    w.say(f"{place} += I32({bounded(w, shape, depth, 1000)})")
    after = f"TRANSPOSE({place})" if shape[0] == shape[1] else f"MAX({place} ALONG 0)"
    w.say(f"{place} = {after} + 2 * {before}")


def _scattered(w, shape, depth):
    (m, n), term = shape, tile(w, shape, depth, exact=True)
    array, _ = _output(w, shape, w.pick(["F32", "I32", "F64", "F16"]))
    w.head.append(f"PAD {array.name} = 0")
    rows = f"BID(0) * {m} + COLUMN({w.pick([f'ARANGE({m})', f'{m - 1} - ARANGE({m})'])})"
    columns = f"BID(1) * {n} + {w.pick([f'ARANGE({n})', f'(ARANGE({n}) + three) MOD {n}'])}"
    w.say(f"{array.name}[{rows}, {columns}] = I32({within(w, term, 1000)})")


def _atomic(w, shape, depth):
    kind = w.pick(["ADD", "ADD", "MIN", "MAX", "AND", "OR", "XOR", "SWAP", "CAS"])
    kinds = ["I32", "I64", "U32", "I8", "U16"]
    kinds += ["F32", "F32", "F64"] * (kind not in ("AND", "OR", "XOR"))
    kinds += ["F16", "BF16"] * (kind in ("MIN", "MAX", "SWAP"))
    dtype = w.pick(kinds)
    value = f"{dtype}(I32({bounded(w, shape, depth, 8)}))"
    if kind in ("SWAP", "CAS") or w.chance(0.3):  # only a block's own tile has known old values
        _, place = _output(w, shape, dtype)
        old = w.let(f"I32(ATOMIC_{kind}({place}, {'1, ' * (kind == 'CAS')}{value}))", shape, 4)
        _store(w, old)
        return
    if kind == "ADD" and w.chance(0.5):  # rows; sums of at most 256 ones are exact in any float
        dtype = w.pick(["F32", "F16", "BF16"] if shape[0] * math.prod(w.grid) <= 250 else ["F32"])
        array = w.array((w.random.randint(1, 9), shape[1]), dtype, is_output=True)
        ids = f"RESHAPE(I32({tile(w, (shape[0], 1), 0, True)}), -1) MOD {array.shape[0]}"
        w.say(f"ATOMIC_ADD({array.name}[{ids}, _], SGN({value}))")
        return
    array = w.array((w.random.randint(1, 40),), dtype, is_output=True)
    bins = f"I32({tile(w, shape, 0, exact=True)}) MOD {array.shape[0]}"
    w.say(f"ATOMIC_{kind}({array.name}[{bins}], {value})")


def _reported(w, shape, depth):
    term = bounded(w, shape, depth, 100)
    _store(w, term)
    if w.chance(0.7):
        w.say(f'PRINT BID; " has "; SUM(I32({term})), I32({term})[0, _]')
    else:
        w.say(f'ASSERT BID < 2 OR ALL({term} <> 3), "found a three"')
