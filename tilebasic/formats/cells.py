"""What the text in a table's cell means: a number, a missing value or a name."""

import re
import unicodedata

MISSING = frozenset({"", "NA", "N/A", "#N/A", "<NA>", "NULL"})
SPACERS = "'\u2019 \xa0\u202f"  # may separate thousands, with either decimal mark


def _number_pattern(mark: str, thousands: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}([{thousands}{SPACERS}])\d{{3}}(?:\1\d{{3}})*"
    digits = rf"(?:{grouped}|\d+)(?:[{mark}]\d*)?|[{mark}]\d+"
    return re.compile(rf"[-+\u2212]?(?:(?:{digits})(?:e[-+]?\d+)?|nan|inf|infinity)", re.I | re.A)


_NUMBERS = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}


def number_in(cell: str, mark: str) -> int | float | None:
    """With "," as the decimal mark, "1.234,5" is 1234.5. Anything but a number gives None."""
    if not (found := _NUMBERS[mark].fullmatch(cell)):
        return None
    plain = cell.replace(found[1], "") if found[1] else cell
    plain = plain.replace(",", ".").replace("\u2212", "-")
    is_integer = len(plain) < 64 and plain.lstrip("+-").isdigit() and plain != "-0"
    return int(plain) if is_integer and -(1 << 63) <= int(plain) < 1 << 64 else float(plain)


def marks_of(cell: str) -> str:
    """The decimal marks with which the cell is a number. Both fit "12", and also "1,234"."""
    return "".join(mark for mark, pattern in _NUMBERS.items() if pattern.fullmatch(cell))


def is_missing(cell: str) -> bool:
    return cell.upper() in MISSING and cell != "Na"  # sodium


def is_text(cell: str) -> bool:
    return not marks_of(cell) and not is_missing(cell)


def name_key(name: str) -> str:
    """Names that differ only in letter case, spacing or Unicode's form have one key."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def guarded(name: str) -> str:
    """A name that could pass for a formula or a number starts with ', as in a spreadsheet."""
    return "'" + name if _needs_guard(name) else name


def unguarded(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _needs_guard(cell[1:]) else cell


def _needs_guard(name: str) -> bool:
    start = name.lstrip("'")
    return bool(re.match(r"sep=|[-=+@#\s\uff1d\uff0b\uff0d\uff20]", start)) or not is_text(
        start.strip()
    )
