"""Moves, logic, comparisons, and arithmetic on integers and floats."""

import ctypes
import ctypes.util
import operator
from functools import cache

import numpy as np

from tests.emulator.faults import require
from tests.emulator.numbers import PRED, TYPES, U32, bits_of, flush, round_toward
from tests.emulator.operands import (
    decodes,
    elements,
    elementwise,
    reader,
    types_of,
    word_among,
    writer,
)


@decodes("mov")
def move(i):
    kind = bits_of(types_of(i)[0])
    targets, sources = map(elements, i.operands)
    if len(targets) == len(sources) == 1:
        read, write = reader(i, sources[0], kind), writer(i, targets[0], kind)
        return lambda w: write(w, read(w))
    part = TYPES[f"b{kind.bits // max(len(targets), len(sources))}"]
    if len(sources) > 1:
        reads, write = [reader(i, text, part) for text in sources], writer(i, targets[0], kind)
        return lambda w: write(w, np.array([r(w) for r in reads]).T.ravel().view(kind.element))
    read, writes = reader(i, sources[0], kind), [writer(i, text, part) for text in targets]

    def unpack(w):
        parts = read(w).view(part.element).reshape(32, -1).T.copy()
        for write, value in zip(writes, parts, strict=True):
            write(w, value)

    return unpack


@decodes("selp")
def select(i):
    kind = bits_of(types_of(i)[0])
    return elementwise(i, lambda a, b, p: np.where(p, a, b), kind, kind, kind, PRED)


_LOGIC = {"and": operator.and_, "or": operator.or_, "xor": operator.xor, "not": operator.invert}


@decodes("and or xor not")
def logic(i):
    return elementwise(i, _LOGIC[i.opcode], *types_of(i) * len(i.operands))


@decodes("lop3")
def three_way_logic(i):
    def apply(a, b, c, table):
        result = np.zeros(32, np.uint32)
        for row in range(8):
            if table[0] >> row & 1:
                result |= (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c)
        return result

    return elementwise(i, apply, *[U32] * 5)


@decodes("shl shr")
def shift(i):
    (kind,) = types_of(i)
    by = operator.lshift if i.opcode == "shl" else operator.rshift
    if i.operands[2].isdigit():
        amount = kind.element(min(int(i.operands[2]), kind.bits))
        return elementwise(i, lambda a, _: by(a, amount), kind, kind, U32)
    return elementwise(
        i, lambda a, n: by(a, np.minimum(n, kind.bits).astype(a.dtype)), kind, kind, U32
    )


@decodes("shf", "l r wrap clamp")
def funnel_shift(i):
    left, wrap = "l" in i.words, "wrap" in i.words

    def apply(low, high, n):
        both, n = high.astype(np.uint64) << 32 | low, n & 31 if wrap else np.minimum(n, 32)
        return both << n >> 32 if left else both >> n

    return elementwise(i, apply, *[U32] * 4)


@decodes("prmt")
def permute_bytes(i):
    nibbles, rows = np.arange(0, 16, 4, dtype=np.uint32), np.arange(32)[:, None]

    def apply(a, b, selector):
        choice = selector[:, None] >> nibbles
        picked = np.array([a, b]).T.copy().view(np.uint8)[rows, choice & 7]
        return np.where(choice & 8, (picked >> 7) * 255, picked).ravel().view(np.uint32)

    return elementwise(i, apply, *[U32] * 4)


@decodes("bfe")
def extract_field(i):
    (kind,) = types_of(i)

    def apply(a, start, length):
        start, length = (np.minimum(x & 255, kind.bits).astype(a.dtype) for x in (start, length))
        spare = kind.bits - length
        return a >> start << spare >> spare

    return elementwise(i, apply, kind, kind, U32, U32)


@decodes("bfi")
def insert_field(i):
    (kind,) = types_of(i)

    def apply(a, b, start, length):
        start, length = (start & 255).astype(a.dtype), (length & 255).astype(a.dtype)
        field = ~(~np.zeros_like(a) << length) << start
        return b & ~field | a << start & field

    return elementwise(i, apply, kind, kind, kind, U32, U32)


@decodes("popc clz brev")
def count_bits(i):
    (kind,) = types_of(i)
    of_one = {
        "popc": int.bit_count,
        "clz": lambda x: kind.bits - x.bit_length(),
        "brev": lambda x: int(f"{x:0{kind.bits}b}"[::-1], 2),
    }[i.opcode]
    result = kind if i.opcode == "brev" else U32
    return elementwise(i, lambda a: np.array([*map(of_one, a.tolist())], a.dtype), result, kind)


# ---------------------------------------------------------------- comparisons

_ORDERED = {
    **{name: getattr(operator, name) for name in ("eq", "lt", "le", "gt", "ge")},
    "lo": operator.lt,
    "ls": operator.le,
    "hi": operator.gt,
    "hs": operator.ge,
    "ne": lambda a, b: (a < b) | (a > b),
    "num": lambda a, b: (a == a) & (b == b),
}
_OPPOSITE = {"equ": "ne", "neu": "eq", "ltu": "ge", "leu": "gt", "gtu": "le", "geu": "lt"}
_OPPOSITE["nan"] = "num"


@decodes("setp", " ".join([*_ORDERED, *_OPPOSITE, "ftz", "and", "or", "xor"]))
def compare(i):
    (kind,) = types_of(i)
    name = i.words[0]
    test = _ORDERED.get(name) or (lambda a, b: ~_ORDERED[_OPPOSITE[name]](a, b))
    if name == "ne" and not kind.is_float:
        test = operator.ne
    if "ftz" in i.words and kind.name == "f32":
        test = _on_flushed(test)
    join = _LOGIC.get(word_among(i, _LOGIC))
    if not join and "|" not in i.operands[0]:
        return elementwise(i, test, PRED, kind, kind)
    writes = [writer(i, text.strip(), PRED) for text in i.operands[0].split("|")]
    a, b = (reader(i, text, kind) for text in i.operands[1:3])
    other = reader(i, i.operands[3], PRED) if join else None

    def step(w):
        result = test(a(w), b(w))
        results = result.T.copy() if kind.is_pair else (result, ~result)
        results = [join(value, other(w)) for value in results] if join else results
        for write, value in zip(writes, results, strict=False):
            write(w, value)

    return step


_CLASSES = {
    "finite": np.isfinite,
    "infinite": np.isinf,
    "number": lambda x: x == x,
    "notanumber": np.isnan,
}


@decodes("testp", " ".join(_CLASSES))
def classify(i):
    return elementwise(i, _CLASSES[i.words[0]], PRED, *types_of(i))


# ---------------------------------------------------------------- arithmetic


@cache
def _fused_f64():
    fma = ctypes.CDLL(ctypes.util.find_library("m")).fma
    fma.argtypes, fma.restype = [ctypes.c_double] * 3, ctypes.c_double
    return fma


def _fused(a, b, c):
    return a.astype(np.promote_types(a.dtype, np.float64), copy=False) * b + c


def _fused_exactly(a, b, c):
    return np.array([*map(_fused_f64(), a.tolist(), b.tolist(), c.tolist())])


def _extreme(pick, negative_zero_wins):
    def apply(a, b):
        return np.where(a == b, np.where(np.signbit(a) == negative_zero_wins, a, b), pick(a, b))

    return apply


def _truncated_quotient(a, b):
    return (a - np.fmod(a, b)) // b


_SHARED = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "neg": operator.neg,
    "abs": np.abs,
}
_ON_INTEGERS = {
    **_SHARED,
    "mad": lambda a, b, c: a * b + c,
    "div": _truncated_quotient,
    "rem": np.fmod,
    "min": np.minimum,
    "max": np.maximum,
}
_ON_FLOATS = {
    **_SHARED,
    "fma": _fused,
    "mad": _fused,
    "div": operator.truediv,
    "min": _extreme(np.fmin, True),
    "max": _extreme(np.fmax, False),
    "copysign": lambda sign, x: np.copysign(x, sign),
    "rcp": np.reciprocal,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x.astype(np.float64)),
    "ex2": np.exp2,
    "lg2": np.log2,
    "sin": np.sin,
    "cos": np.cos,
    "tanh": np.tanh,
}
_KEEPING_NAN = {"min": _extreme(np.minimum, True), "max": _extreme(np.maximum, False)}


def _on_flushed(function):
    return lambda *operands: function(*map(flush, operands))


def _then(function, after):
    return lambda *operands: after(function(*operands))


def _directed(function, kind, mode):
    """Worked out in the next wider type, which is exact in all but rare cases."""
    wider = np.longdouble if kind.name == "f64" else np.float64
    return lambda *xs: round_toward(function(*[x.astype(wider) for x in xs]), kind.element, mode)


def saturate(x):
    return np.fmin(np.fmax(x, 0), 1)


def _on_floats(i, kind):
    require(i.opcode in _ON_FLOATS, f"{i.opcode} takes no floats")
    function = (_KEEPING_NAN if "NaN" in i.words else _ON_FLOATS)[i.opcode]
    if mode := word_among(i, ("rz", "rm", "rp")):
        function = _directed(function, kind, mode)
    elif function is _fused and kind.name == "f64":
        function = _fused_exactly
    if "ftz" in i.words and kind.name == "f32":
        function = _then(_on_flushed(function), flush)
    if "sat" in i.words:
        function = _then(function, saturate)
    if "relu" in i.words:
        function = _then(function, lambda x: np.maximum(x, 0))
    return elementwise(i, function, *[kind] * len(i.operands))


def _long_product(i, kind):
    addends = len(i.operands) - 3
    if "wide" in i.words:
        wide = TYPES[f"{kind.name[0]}{2 * kind.bits}"]
        return elementwise(
            i, lambda a, b, c=0: a.astype(wide.element) * b + c, wide, kind, kind, *[wide] * addends
        )
    exact = object if kind.bits == 64 else np.int64 if kind.is_signed else np.uint64

    def high_half(a, b, c=0):
        return (a.astype(exact) * b.astype(exact) >> kind.bits).astype(a.dtype) + c

    return elementwise(i, high_half, *[kind] * len(i.operands))


@decodes(
    " ".join({*_ON_INTEGERS, *_ON_FLOATS}), "lo hi wide rn rz rm rp ftz sat relu approx full NaN"
)
def calculate(i):
    (kind,) = types_of(i)
    if kind.is_float:
        return _on_floats(i, kind)
    require(i.opcode in _ON_INTEGERS and "sat" not in i.words, "unknown form for integers")
    if "hi" in i.words or "wide" in i.words:
        return _long_product(i, kind)
    if i.opcode in ("add", "sub", "mul", "mad"):
        kind = bits_of(kind)
    function = _ON_INTEGERS[i.opcode]
    if "relu" in i.words:
        function = _then(function, lambda x: np.maximum(x, 0))
    return elementwise(i, function, *[kind] * len(i.operands))


@decodes("add.cc sub.cc addc subc mad.lo.cc mad.hi.cc madc", "cc lo hi")
def with_carry(i):
    kind = bits_of(types_of(i)[0])
    write, reads = writer(i, i.operands[0], kind), [reader(i, t, kind) for t in i.operands[1:]]
    sign = -1 if i.opcode.startswith("sub") else 1
    ones = (1 << kind.bits) - 1

    def step(w):
        *factors, addend = (read(w).astype(object) for read in reads)
        first = np.prod(factors, axis=0) >> (kind.bits if "hi" in i.words else 0) & ones
        total = first + sign * (addend + (w.carry if i.opcode.endswith("c") else 0))
        if "cc" in i.words:
            w.carry = np.where(w.lanes, total >> kind.bits & 1, w.carry)
        write(w, (total & ones).astype(kind.element))

    return step


@decodes("dp4a dp2a", "lo hi")
def dot_product(i):
    left, right = types_of(i)
    count = int(i.opcode[2])
    a_part = TYPES[f"{left.name[0]}{32 // count}"].element
    b_part = TYPES[f"{right.name[0]}8"].element
    used = slice(2, 4) if "hi" in i.words else slice(count)

    def apply(a, b, c):
        a, b = a.view(a_part).reshape(32, -1), b.view(b_part).reshape(32, 4)[:, used]
        return (a.astype(np.int64) * b).sum(1) + c

    return elementwise(i, apply, *[U32] * 4)
