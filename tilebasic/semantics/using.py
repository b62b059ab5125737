"""PRINT USING's formats, and numbers as text that reads back the same.

A format is text with *fields* in it. Each value takes the next field, and the format starts again
when they run out. The text ends before the first field that has no value:

    "#.# m, "  with  1.25 and 20     gives     "1.3 m, %20.0 m, "

Numbers are rounded in decimal, half away from zero, from the shortest digits that identify them.
"""

import math
import re
from collections.abc import Sequence
from decimal import ROUND_HALF_UP, Context, Decimal
from typing import TypeAlias

import numpy as np

from tilebasic.errors import TileBasicError
from tilebasic.semantics.casts import cast
from tilebasic.semantics.dtypes import BY_NUMPY_NAME
from tilebasic.semantics.formatting import format_element

Printable: TypeAlias = str | np.generic | np.ndarray

_PART = re.compile(
    r"""_(?P<escaped>.) | (?P<text>[!&]|\\[ ]*\\)
    | (?P<number>(?P<plus>\+)?
        (?P<digits>(?:\*\*\$?|\$\$|\#)(?:[\#,]*(?=\.)|[\#,]*\#|) | (?=\.\#))
        (?P<decimals>\.\#*)? (?P<exponent>\^{4,5})? (?(plus)|(?P<trailing>[-+])?))
    | .""",
    re.VERBOSE | re.DOTALL,
)


def exact_text(x: np.generic | np.ndarray) -> str:
    """The fewest digits that give the same value of its type. An array is a literal."""
    if isinstance(x, np.ndarray) and x.ndim:
        return f"[{', '.join(map(exact_text, x))}]"
    dtype = BY_NUMPY_NAME[x.dtype.name]
    if not dtype.is_float or not math.isfinite(number := float(x)):
        return format_element(x)
    for digits in range(0 if dtype.bits < 64 else 16, 17):
        # A narrow cast saturates, so the greatest value must not stand for those above it.
        short = float(f"{number:.{digits}e}")
        if cast(np.asarray(short), dtype) == x and abs(short - number) <= abs(number) / 8:
            break
    return repr(short).upper()


def format_using(form: str, values: Sequence[Printable]) -> str:
    """An array stands for its elements. Each row of a matrix has a line to itself."""
    parts = list(_PART.finditer(form))
    if not any(part["text"] or part["number"] for part in parts):
        hint = "##.## is a field for a number, and & for a string"
        raise TileBasicError(f'the format "{form}" has no field for a value', hint=hint)
    lines: list[list[Printable]] = [[]]
    for x in values:
        if isinstance(x, str) or x.ndim < 2:
            lines[-1].extend([x] if isinstance(x, str) else np.atleast_1d(x))
        elif x.size:
            first, *rest = map(list, np.reshape(x, (-1, x.shape[-1])))
            lines[-1:] = [lines[-1] + first, *rest]
    return "\n".join(_line(parts, line) for line in lines)


def _line(parts: Sequence[re.Match[str]], values: Sequence[Printable]) -> str:
    texts, waiting = [], list(reversed(values))
    while waiting:
        for part in parts:
            if not (part["text"] or part["number"]):
                texts.append(part["escaped"] or part[0])
            elif not waiting:
                break
            else:
                texts.append(_field(part, waiting.pop()))
    return "".join(texts)


def _field(field: re.Match[str], x: Printable) -> str:
    if field[0] == "&":
        return x if isinstance(x, str) else exact_text(x)
    if isinstance(x, str) != bool(field["text"]):
        wanted, found = ("a number", "a string") if isinstance(x, str) else ("a string", "a number")
        message = f'the field "{field[0]}" is for {wanted}, but its value is {found}'
        raise TileBasicError(message, hint="& takes either")
    width = len(field[0])
    if isinstance(x, str):
        return x[:width].ljust(width)
    number = Decimal(int(x) if x.dtype.kind == "b" else exact_text(x))
    sign = "-" if not number.is_nan() and number < 0 else "+" if "+" in field[0] else ""
    before, after = ("", sign or " ") if field["trailing"] else (sign, "")
    if not number.is_finite():
        return (before + format_element(np.float64(number.copy_abs())) + after).rjust(width)
    before += "$" * ("$" in field["digits"])
    digits = _digits(field, number.copy_abs())
    if digits.startswith("0.") and len(before + digits + after) > width:
        digits = digits[1:]
    text = before + digits + after
    return "%" + text if len(text) > width else text.rjust(width, "*" if "*" in field[0] else " ")


def _digits(field: re.Match[str], size: Decimal) -> str:
    point = field["decimals"] or ""
    decimals, power = len(point[1:]), ""
    if field["exponent"]:  # one place is kept for the sign, unless that has its own
        places = len(field["digits"]) - (not (field["plus"] or field["trailing"]))
        places = max(places - ("$" in field["digits"]), 0 if decimals else 1)
        size = Context(places + decimals, ROUND_HALF_UP).plus(size)
        exponent = size.adjusted() + 1 - places if size else 0
        size, power = size.scaleb(-exponent), f"E{exponent:+0{len(field['exponent']) - 1}}"
    room = Context(max(size.adjusted(), 0) + decimals + 2, ROUND_HALF_UP)
    size = size.quantize(Decimal(1).scaleb(-decimals), context=room)
    commas = "," * ("," in field["digits"] and not power)
    return f"{size:{commas}f}" + "." * (point == ".") + power
