"""Ways to make a tile of a given shape. Each takes the writer, the shape and a depth to go to."""

import math

from tests.random_kernels.arrays import LARGEST
from tests.random_kernels.writer import COMMON_TYPES, EXACT, ROUNDING, Term

RECIPES = {}
_WORST_ERROR = 0.01  # past this, a comparison would be too blunt to be worth making
_NARROW_ROUNDING = {"F16": 2.0**-10, "BF16": 2.0**-7}


def recipe(weight):
    def register(function):
        RECIPES[function] = weight
        return function

    return register


def tile(w, shape, depth, exact=False):
    """Any tile, or one of integers."""
    while True:
        made = [v for v in w.variables if v.shape == shape and not (exact and v.error)]
        made = [v for v in made if v.error <= _WORST_ERROR and v.bound <= EXACT]
        if made and w.chance(0.35):
            return w.pick(made)
        if depth <= 0:
            return w.pick([load] * 6 + [sliced, positions])(w, shape, 0)
        (make,) = w.random.choices(list(RECIPES), list(RECIPES.values()))
        if not (exact and make is smooth):
            term = make(w, shape, depth - 1, exact)
            if term.error <= _WORST_ERROR:
                return term
        depth -= 1


def within(w, term, bound):
    """Integers no larger than `bound`, which still depend on all of the term's digits."""
    if term.bound <= bound:
        return term
    half = min(int(bound), 500)
    return w.let(f"I32({term}) MOD {2 * half + 1} - {half}", term.shape, half)


def bounded(w, shape, depth, bound, exact=True):
    term = tile(w, shape, depth, exact)
    if term.error and term.bound > bound:
        return w.let(f"CLAMP({term}, {-int(bound)}, {int(bound)})", shape, bound, term.error)
    return within(w, term, bound)


def smaller(w, shape):
    """A shape that broadcasts to this one."""
    return w.pick([shape, shape, shape, (shape[0], 1), (1, shape[1])])


def rounded(error, bound, count=1):
    """The error after `count` roundings, which integers are spared."""
    return error and error + count * bound * ROUNDING


def as_signed(array, text):
    """Most types mix with any other. These do not, or would wrap."""
    return f"I32({text})" if array.dtype.name[0] == "U" or array.dtype.name == "BOOL" else text


# ---------------------------------------------------------------- memory


def tile_of_array(w, shape, dtype=None, counters=None):
    """An array, and the text of one of its tiles."""
    counters = counters or [w.pick([*w.counters, w.counters[-1], ("0", 1)]) for _ in shape]
    lengths = [w.cover(n, count) for n, (_, count) in zip(shape, counters, strict=True)]
    indices = [text for text, _ in counters]
    if w.chance(0.2):
        batch, count = w.pick(w.counters)
        lengths, indices = [count, *lengths], [batch, *indices]
    array, pad = w.array(lengths, dtype), ""
    if w.chance(0.25):
        pad = f" PAD {w.padding(array)}"
        indices[-1] += w.pick(["", "", " - 1", " + 1"])
    w.head.append(f"TILE {array.name}({shape[0]}, {shape[1]}){pad}")
    return array, f"{array.name}({', '.join(indices)})"


@recipe(3)
def load(w, shape, depth, exact=True):
    array, text = tile_of_array(w, shape)
    if w.chance(0.1):
        return w.let(f"WHERE(INSIDE({text}), {as_signed(array, text)}, 2)", shape, LARGEST)
    return w.let(as_signed(array, text), shape, LARGEST)


def _padded_array(w, shape, dtype=None):
    array = w.array([w.random.randint(1, 2 * n + 3) for n in shape], dtype)
    w.head.append(f"PAD {array.name} = {w.padding(array)}")
    return array


@recipe(1)
def sliced(w, shape, depth, exact=True):
    array, parts = _padded_array(w, shape), []
    for n in shape:
        start = w.name("s")
        w.say(f"{start} = {w.pick(w.counters)[0]} * {w.pick([1, 3, 8])} - {w.pick([0, 0, 1, 2])}")
        step = w.pick([1, 1, 1, 2])
        parts.append(f"{start} TO {start} + {(n - 1) * step}" + f" STEP {step}" * (step > 1))
    return w.let(as_signed(array, f"{array.name}[{', '.join(parts)}]"), shape, LARGEST)


@recipe(2)
def gathered(w, shape, depth, exact):
    m, n = shape
    if w.chance(0.3):
        table = w.array((w.random.randint(1, 9), n))
        ids = f"RESHAPE(I32({tile(w, (m, 1), depth, True)}), {m}) MOD {table.shape[0]}"
        return w.let(as_signed(table, f"{table.name}[{ids}, _]"), shape, LARGEST)
    array = _padded_array(w, shape)
    rows, columns = f"COLUMN(ARANGE({m}))", f"ARANGE({n}) + {w.pick(w.counters)[0]} - 1"
    if w.chance(0.6):
        rows = f"I32({tile(w, w.pick([shape, (m, 1)]), depth, True)})"
    if w.chance(0.4):
        columns = f"I64({tile(w, w.pick([shape, (1, n)]), depth, True)})"
    return w.let(as_signed(array, f"{array.name}[{rows}, {columns}]"), shape, LARGEST)


# ---------------------------------------------------------------- lane by lane


@recipe(1)
def positions(w, shape, depth, exact=True):
    (m, n), (counter, count), step = shape, w.pick(w.counters), w.pick([1, -1, 2, 5])
    text = f"COLUMN(ARANGE({m})) * {step} + ARANGE({n}) + {counter}"
    return w.let(text, shape, m * abs(step) + n + count)


def scalar(w, depth):
    counter, count = w.pick(w.counters)
    choice = w.random.randrange(5)
    if choice == 0:
        array = w.array((count,))
        return w.let(as_signed(array, f"{array.name}[{counter}]"), (), LARGEST)
    if choice == 1 and depth > 0:
        source = bounded(w, (w.extent(), w.extent()), depth - 1, 100)
        function = w.pick(["SUM", "MAX", "MIN"])
        total = w.let(f"{function}({source})", (), source.bound * math.prod(source.shape))
        return within(w, total, 100)
    return w.pick([Term(counter, (), count), Term("three", (), 3), Term("2", (), 2)])


@recipe(8)
def arithmetic(w, shape, depth, exact):
    a = bounded(w, shape, depth, 1000, exact)
    b = scalar(w, depth) if w.chance(0.25) else bounded(w, smaller(w, shape), depth, 1000, exact)
    a, b = (a, b) if w.chance(0.5) else (b, a)
    form = w.pick(
        ["{} + {}", "{} - {}", "{} * {}", "{0} * {1} + {0}", "MIN({}, {})", "MAX({}, {})"]
    )
    bound, error = a.bound + b.bound, a.error + b.error
    if "*" in form:
        bound, error = a.bound * (b.bound + 1), a.error * (b.bound + 1) + b.error * a.bound
    return w.let(form.format(a, b), shape, bound, rounded(error, bound, 2))


@recipe(2)
def unary(w, shape, depth, exact):
    a = bounded(w, shape, depth, 100)
    form = w.pick(["-({} + 0)", "ABS({})", "SGN({})", "INT(F32({}) * 0.25)", "ROUND({} * 0.5)"])
    return w.let(
        w.pick([form, "CEIL({} * 0.125)", "CLAMP({}, 1, 3)"]).format(a), shape, a.bound + 3
    )


@recipe(3)
def integer_arithmetic(w, shape, depth, exact):
    kind = w.pick(["I32", "I32", "I64", "U32", "U64"])
    a, b = (f"{kind}(I32({tile(w, s, depth, True)}))" for s in (shape, smaller(w, shape)))
    form = w.pick(
        [
            *(f"{{}} {operator} {{}}" for operator in ("AND", "OR", "XOR")),
            *(f"WHERE({{1}} = 0, 0, {{0}} {operator} {{1}})" for operator in ("\\", "MOD")),
            "{} SHL ({} AND 63)",
            "{} * 1664525 * {} SHR 7",
            "(NOT {}) \\ 8 + {} MOD 4",
            "{} * 1103515245 \\ 7 + {}",
        ]
    )
    return w.let(f"I32(({form.format(a, b)}) MOD 251) - 125", shape, 125)


@recipe(3)
def converted(w, shape, depth, exact):
    a, kind = bounded(w, shape, depth, 20_000, exact), w.pick(COMMON_TYPES)
    if a.error:
        kind = w.pick(["F16", "BF16", "F64"])
        error = a.error + a.bound * _NARROW_ROUNDING.get(kind, 0)
        return w.let(f"{kind}({a})", shape, a.bound * 1.01, error)
    if kind in ("U8", "U16", "U32", "U64", "BOOL"):
        return w.let(f"I32({kind}({a}) MOD 1000)", shape, 1000)
    return w.let(f"{kind}({a})", shape, a.bound * 1.25)


@recipe(2)
def dequantised(w, shape, depth, exact):
    """One operation between 16-bit casts, on operands that the type holds or just does not."""
    kind, a = w.pick(["F16", "BF16"]), bounded(w, shape, depth, 100)
    codes = f"{w.pick(['U8', 'I8', 'I16', 'I32'])}(I32({a}))"
    field = w.pick(["{}", "({} AND 15)", "(({} SHR 4) AND 7)", "({} SHR 2)", f"{kind}({{}})"])
    other = f"{kind}({bounded(w, smaller(w, shape), 0, 4)})"
    form = w.pick(["({} - 8) * {}", "{} * {}", "{} - {}", "{} + 200 + {}", "MAX({} * 1.0, {})"])
    return w.let(f"{kind}({form.format(field.format(codes), other)})", shape, 1100)


def condition(w, shape, depth):
    a, b = tile(w, shape, depth, True), tile(w, smaller(w, shape), 0, True)
    text = f"{a} {w.pick(['<', '<=', '=', '<>', '>', '>='])} {b}"
    return w.pick([text, text, f"NOT {text}", f"{text} {w.pick(['AND', 'OR', 'XOR'])} {a} > 0"])


@recipe(3)
def selected(w, shape, depth, exact):
    test = condition(w, smaller(w, shape), depth)
    a, b = tile(w, shape, depth, exact), tile(w, smaller(w, shape), depth - 1, exact)
    return w.let(f"WHERE({test}, {a}, {b})", shape, max(a.bound, b.bound), max(a.error, b.error))


@recipe(5)
def smooth(w, shape, depth, exact):
    """Each form stays below 4 in size and slope, for arguments up to 4."""
    a = bounded(w, shape, depth, LARGEST, exact=False)
    forms = ["EXP({} / 4)", "EXP2({} / 4)", "LOG({} + 5)", "LOG2({} + 5)", "SQR({} + 5)"]
    forms += ["RSQRT({} + 5)", "SIN({})", "COS({})", "TAN({} / 4)", "ATN({})", "ATAN2({}, 2)"]
    forms += ["TANH({})", "ERF({})", "SINH({} / 4)", "COSH({} / 4)", "1 / ({} + 5)"]
    forms += ["({} + 5) ^ 0.6", "{} * 0.3"]
    return w.let(w.pick(forms).format(a), shape, 4, 4 * a.error + 5e-5)


# ---------------------------------------------------------------- shapes


@recipe(3)
def transposed(w, shape, depth, exact):
    a = tile(w, shape[::-1], depth, exact)
    return w.let(f"TRANSPOSE({a})", shape, a.bound, a.error)


def _divisor(w, number):
    return w.pick([d for d in range(1, min(number, 128) + 1) if number % d == 0])


@recipe(2)
def reshaped(w, shape, depth, exact):
    m, n = shape
    if w.chance(0.5):
        a, part = tile(w, shape, depth, exact), _divisor(w, n)
        order = ", ".join(map(str, w.random.sample(range(3), 3)))
        text = f"PERMUTE(RESHAPE({a}, {m}, {part}, {n // part}), {order})"
    else:
        part = _divisor(w, n)
        rows, columns = (m * part, n // part) if m * part <= 256 else (n, m)
        text = a = tile(w, (rows, columns), depth, exact)
    return w.let(f"RESHAPE({text}, {m}, {n})", shape, a.bound, a.error)


@recipe(1)
def joined(w, shape, depth, exact):
    axis = w.random.randrange(2)
    if shape[axis] == 1:
        a = tile(w, (1, 1), depth, exact)
        return w.let(f"BROADCAST({a}, {shape[0]}, {shape[1]})", shape, a.bound, a.error)
    cut = w.pick([shape[axis] // 2, w.random.randrange(1, shape[axis])])
    a, b = (tile(w, resized(shape, axis, n), depth, exact) for n in (cut, shape[axis] - cut))
    text = f"CAT({a}, {b} ALONG {axis})"
    return w.let(text, shape, max(a.bound, b.bound), max(a.error, b.error))


@recipe(2)
def rearranged(w, shape, depth, exact):
    """By indices that are known when compiling, along one axis."""
    axis = w.random.randrange(2)
    n, times = shape[axis], w.pick([1, 1, 2]) if math.prod(shape) <= 2048 else 1
    a, at = tile(w, resized(shape, axis, n * times), depth, exact), f"ARANGE({n})"
    mask = w.random.randrange(n * times)
    forms = [f"({at} XOR {mask})", f"({n * times - 1} - {at})", f"({at} * {times} + {times - 1})"]
    index = f"{w.pick([*forms, f'({at} SHR 1)', f'({at} * 0 + {mask})'])} MOD {n * times}"
    return w.let(f"{a}[{', '.join(resized('__', axis, index))}]", shape, a.bound, a.error)


def resized(shape, axis, length):
    return (length, shape[1]) if axis == 0 else (shape[0], length)


@recipe(2)
def part_of_tile(w, shape, depth, exact):
    (m, n), choice = shape, w.random.randrange(3)
    if choice == 0 and m * n <= 4096 and n <= 128:
        a, start = tile(w, (m, 2 * n), depth, exact), w.pick([0, n, w.random.randint(0, n)])
        return w.let(f"{a}[_, {start} TO {start + n - 1}]", shape, a.bound, a.error)
    a = tile(w, shape, depth, exact)
    if choice == 1:
        rows = f"I32({tile(w, shape, depth - 1, True)}) MOD {m}"
        return w.let(f"{a}[{rows}, {n - 1} - ARANGE({n})]", shape, a.bound, a.error)
    changed = w.let(f"F32({a})", shape, max(a.bound, 3), rounded(a.error, a.bound))
    w.say(f"{changed}[{w.pick(w.counters)[0]} MOD {m}, {w.pick(['_', f'0 TO {n // 2}'])}] = 3")
    return changed


# ---------------------------------------------------------------- across lanes

_LAST_NONZERO = "FUNCTION Latest(a, b)\n  RETURN WHERE(b <> 0, b, a)\nEND FUNCTION"
_COMPOSE = "FUNCTION Chain(a, b, c, d)\n  RETURN a * c, b * c + d\nEND FUNCTION"


def _custom_fold(w, name, a, axis):
    """By functions that are associative and not commutative."""
    if w.chance(0.5):
        w.functions["Latest"] = _LAST_NONZERO
        return f"{name}(Latest, {a} ALONG {axis})", a.bound
    w.functions["Chain"] = _COMPOSE
    product, total = w.name("t"), w.name("t")
    w.say(f"{product}, {total} = {name}(Chain, I32({a}) OR 1, I32({a}) ALONG {axis})")
    return f"({product} + {total}) MOD 101", 101


@recipe(5)
def reduced(w, shape, depth, exact):
    axis = w.random.randrange(2)
    length = shape[axis] if shape[axis] > 1 and w.chance(0.7) else w.extent()
    a = bounded(w, resized(shape, axis, length), depth, 1000, exact)
    function = w.pick(["SUM", "SUM", "MAX", "MIN"] + ["MEAN"] * (not exact))
    text, bound, error = f"{function}({a} ALONG {axis})", a.bound, a.error
    if function == "SUM":
        bound, error = bound * length, rounded(error * length, bound * length, length)
    elif function == "MEAN":
        error += bound * (length * ROUNDING + 1e-5)
    elif not a.error and w.chance(0.7):
        spoilt = f"WHERE({a} = 3, NAN, F32({a}))"
        forms = [f"ARGMAX({a}", f"ARGMIN({a}", f"ARGMAX({spoilt}", f"ANY({a} > 3", f"ALL({a} < 4"]
        forms.append(f"PROD(WHERE({a} < 0, -1, 1)")
        text, bound = f"I32({w.pick(forms)} ALONG {axis}))", length
        if w.chance(0.15):
            text = f"I32(ISNAN({function}({spoilt} ALONG {axis})))"
        elif w.chance(0.3):
            text, bound = _custom_fold(w, "REDUCE", a, axis)
    folded = w.let(text, resized(shape, axis, 1), bound, error)
    if folded.shape == shape:
        return folded
    other = a if a.shape == shape else bounded(w, shape, 0, 1000)
    bound += other.bound
    return w.let(f"{other} - {folded}", shape, bound, rounded(error + other.error, bound))


@recipe(2)
def scanned(w, shape, depth, exact):
    a, axis = bounded(w, shape, depth, 1000), w.random.randrange(2)
    choice = w.random.randrange(8)
    if choice < 3:
        return w.let(f"CUMSUM({a} ALONG {axis})", shape, a.bound * shape[axis])
    if choice == 3:
        return w.let(f"CUMPROD(WHERE({a} < 0, -1, 1) ALONG {axis})", shape, 1)
    if choice in (4, 5) and math.prod(shape) <= 1024:
        keys = f"{w.pick(['F32', 'BF16', 'F16', 'I16', 'I64'])}({a})"
        text = f"{w.pick(['SORT', 'ARGSORT'])}({keys} ALONG {axis})"
        return w.let(text, shape, a.bound + 256)
    text, bound = _custom_fold(w, "SCAN", a, axis)
    return w.let(text, shape, bound)
