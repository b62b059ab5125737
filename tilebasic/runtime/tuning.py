"""The winners of TUNE, on disk. Whatever goes wrong here costs a tuning and nothing more.

An entry is a JSON file of its own, replaced whole, so processes need no lock. It is named for the
device, the kernel's text and the arguments' types and layouts. It holds while the FUNCTIONs and
constants that the kernel uses are the same, or else its IR is. A new release may change the IR.
"""

import contextlib
import hashlib
import json
import operator
from functools import lru_cache, reduce
from pathlib import Path
from typing import Any

from tilebasic.atomic import write_file, writing
from tilebasic.check.arguments import Argument, ConstantArgument, ScalarArgument
from tilebasic.devices.base import Device
from tilebasic.errors import TileBasicError
from tilebasic.folders import cache_folder
from tilebasic.ir.printer import format_kernel
from tilebasic.runtime.binding import Call
from tilebasic.runtime.plans import forget_plans
from tilebasic.runtime.variants import Variant
from tilebasic.values.core import Routine

VERSION = 1


def choose(call: Call, device: Device) -> Variant:
    """The tuned alternative if there is one, and otherwise the untuned rule's."""
    return recall(call, device) or call.choose(device)


def recall(call: Call, device: Device) -> Variant | None:
    if not call.variants.signature.choices:
        return None
    with contextlib.suppress(OSError, ValueError, RecursionError, TileBasicError):
        if not _may_be_tuned(call):
            return None
        entry = json.loads(_path(call, device).read_bytes())
        for choice in call.choices:
            if isinstance(entry, dict) and entry.get("choice") == list(choice):
                variant = call.variant(choice)
                if _holds(entry, _entry(call, variant)):
                    variant.executable(device)
                    return variant
    return None


def _may_be_tuned(call: Call) -> bool:
    """An entry's name pins every size. So the sizes that no entry has are ruled out without it."""
    kernel, sizes = _digest(repr(_content(call.variants.routine))), _sizes(call)
    unlabelled = []  # release 0.2.0 stored no "kernel" and no "sizes"
    for entry in _entries(_folder(), _folder().stat().st_mtime_ns):
        if "kernel" not in entry:
            unlabelled.append(entry)
        elif entry["kernel"] == kernel and len(entry["sizes"]) == len(sizes):
            differences = (a - b for a, b in zip(sizes, entry["sizes"], strict=True))
            if not reduce(operator.or_, differences, 0):
                return True
    for choice in call.choices:
        if alike := [entry for entry in unlabelled if entry.get("choice") == list(choice)]:
            now = _entry(call, call.variant(choice))
            if any(_holds(entry, now) for entry in alike):
                return True
    return False


@lru_cache(maxsize=1)
def _entries(folder: Path, changed: int) -> list[dict[str, Any]]:
    entries = []
    for path in folder.glob("*.json"):
        with contextlib.suppress(OSError, ValueError, RecursionError, TypeError):
            entry = dict(json.loads(path.read_bytes()))
            entries.append(entry | {"sizes": list(map(operator.index, entry.get("sizes", ())))})
    return entries


def _sizes(call: Call) -> list[Any]:
    return [*(n for array in call.arrays.values() for n in array.shape), *call.over]


def remember(call: Call, device: Device, winner: Variant) -> None:
    """Launches from now on take the winner."""
    path = _path(call, device)
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
    label = {"kernel": _digest(repr(_content(call.variants.routine))), "sizes": _sizes(call)}
    write_file(path, json.dumps(_entry(call, winner) | label))
    _entries.cache_clear()
    forget_plans()


def _entry(call: Call, variant: Variant) -> dict[str, Any]:
    lowered = variant.lowered
    given = (a.value for a in call.arguments.values() if isinstance(a, ConstantArgument))
    uses = {repr((key, _content(x))) for _, key, x in lowered.resolved if x is not None}
    uses |= {repr(_content(x)) for x in given if _content(x) != _spelt(x)}
    return {
        "version": VERSION,
        "choice": list(variant.choice),
        "ir": _digest(format_kernel(lowered.kernel)),
        "uses": _digest("".join(sorted(uses))),
    }


def _holds(stored: dict[str, Any], now: dict[str, Any]) -> bool:
    is_same = stored.get("uses") == now["uses"] or stored.get("ir") == now["ir"]
    return bool(is_same and stored.get("version") == VERSION)


def _path(call: Call, device: Device) -> Path:
    text = _content(call.variants.routine)
    arrays = [(key, a.dtype, a.shape, a.strides) for key, a in call.arrays.items()]
    others = [(key, _form(x)) for key, x in call.arguments.items() if key not in call.arrays]
    key = (device.name, device.description, device.processors, text, arrays, others, call.over)
    return _folder() / f"{_digest(repr(key))}.json"


def _folder() -> Path:
    return cache_folder() / f"tuning-{VERSION}"


class _Unquoted(str):
    __repr__ = str.__str__


def _form(argument: Argument) -> object:
    """The names of stored entries rest on this text, so it is not left to a class's `repr`."""
    if isinstance(argument, ConstantArgument):
        return _spelt(argument.value)
    assert isinstance(argument, ScalarArgument)
    dtype, weak, facts = argument
    known = facts and f"Whole(divisor=1, small={facts.small}, negative={facts.negative})"
    return _Unquoted(f"ScalarArgument(dtype={dtype.name}, weak={weak}, whole={known})")


def _content(constant: Any) -> Any:
    """As `_spelt`, with a definition's words in place of its name."""
    if isinstance(constant, Routine):
        span = constant.node.span
        return " ".join(span.source.text.split("\n")[span.line - 1 : span.end_line]).upper().split()
    return tuple(map(_content, constant)) if isinstance(constant, tuple) else _spelt(constant)


def _spelt(constant: Any) -> Any:
    """The same in every process."""
    if isinstance(constant, tuple):
        return tuple(map(_spelt, constant))
    return getattr(constant, "name", None) or repr(constant)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
