"""Turns what kernels report into what users read, in the same way for every device."""

import struct
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilebasic.errors import CheckFailed, TileBasicError
from tilebasic.evaluator.calls import is_in_library
from tilebasic.ir import ops, threads
from tilebasic.ir.core import Kernel, Shape, Value
from tilebasic.semantics.formatting import Cursor, format_value
from tilebasic.semantics.using import format_using

MAX_CHECK_VALUES = 24  # in one message
PRINT_LIMIT = 1 << 20
CUT_NOTICE = "(PRINT was cut here: one launch may print 1 MB)"
_WORD = 8


def check_sites(kernel: Kernel) -> list[ops.Check]:
    """A report names a check by its place in this list."""
    checks = [op for op in kernel.walk() if isinstance(op, ops.Check)]
    meetings = (op for op in kernel.walk() if isinstance(op, threads.Meeting))
    return checks + [threads.missed(op, kernel.threads) for op in meetings]


def print_sites(kernel: Kernel) -> list[ops.Print]:
    return [op for op in kernel.walk() if isinstance(op, ops.Print)]


def block_coordinates(number: int, grid: Shape) -> tuple[int, ...]:
    coordinates = []
    for extent in reversed(grid):
        number, coordinate = divmod(number, extent)
        coordinates.append(coordinate)
    return tuple(reversed(coordinates))


def format_block(coordinates: Sequence[int]) -> str:
    joined = ", ".join(map(str, coordinates))
    return f"block {joined}" if len(coordinates) == 1 else f"block ({joined})"


def decode_values(check: ops.Check, words: Sequence[int]) -> list[NDArray[Any]]:
    """A message's values, from unsigned 64-bit words that hold them in their low bytes."""
    return [
        np.frombuffer(word.to_bytes(_WORD, "little"), value.dtype.numpy, 1).reshape(())
        for value, word in zip(check.shown, words, strict=False)
    ]


def check_failure(
    kernel: Kernel, check: ops.Check, values: Iterable[NDArray[Any]], block: Sequence[int]
) -> TileBasicError:
    """`values` has a scalar for each value in the message, and `block` is its coordinates."""
    given = iter(values)
    pieces = [p if isinstance(p, str) else format_value(next(given)) for p in check.message]
    where = f"{format_block(block)} of {kernel.name}"
    error = CheckFailed.by(pieces, check.span or kernel.span, check.hint, where)
    if error.reason and error.span and is_in_library(error.span):
        # It may be found after the call has returned, and its caller knows nothing of the kernel.
        error.message = error.reason
        error.args = (error.message,)
    return error


class PrintRecord(NamedTuple):
    """One PRINT by one block."""

    block: int  # row-major
    op: ops.Print
    values: Sequence[NDArray[Any]]


def padded_size(value: Value) -> int:
    return -(-value.size * value.dtype.size // _WORD) * _WORD


def record_size(op: ops.Print) -> int:
    """The bytes of the block's number, the op's place in `print_sites`, and the padded values."""
    return 2 * _WORD + sum(map(padded_size, op.operands))


def decode_records(kernel: Kernel, data: bytes, overflowed: bool = False) -> Iterator[PrintRecord]:
    """If the buffer `overflowed`, its end may hold no record, so the last ones are left out."""
    sites = print_sites(kernel)
    end = len(data) - (max(map(record_size, sites)) if overflowed else 0)
    forms = [[(v.shape, v.dtype.numpy, padded_size(v)) for v in op.operands] for op in sites]
    at = 0
    while at < end:
        block, site = struct.unpack_from("=2Q", data, at)
        at += 2 * _WORD
        values: list[NDArray[Any]] = []
        for shape, dtype, size in forms[site]:
            values.append(np.ndarray(shape, dtype, data, at))
            at += size
        yield PrintRecord(block, sites[site], values)


class Transcript:
    """Writes one launch's PRINTs to `sys.stdout` as they are given, up to the limit."""

    def __init__(self) -> None:
        self._cursor = Cursor()
        self._room = PRINT_LIMIT
        self.is_cut = False

    def add(self, op: ops.Print, values: Iterable[NDArray[Any]]) -> None:
        if self.is_cut:
            return
        column = self._cursor.column
        text = self._format(op, values)
        self._room -= len(text.encode())
        if self._room >= 0:
            sys.stdout.write(text)
        else:
            self._cursor.column = column
            self.cut()

    def cut(self) -> None:
        if not self.is_cut:
            self.is_cut = True
            sys.stdout.write(("\n" if self._cursor.column else "") + CUT_NOTICE + "\n")

    def _format(self, op: ops.Print, values: Iterable[NDArray[Any]]) -> str:
        cursor, given, parts = self._cursor, iter(values), []
        pieces = op.pieces
        if ops.Spacing.USING in pieces[:1]:
            shown = (x for x in pieces[2:] if not isinstance(x, ops.Spacing))
            text = format_using(
                str(pieces[1]), [x if isinstance(x, str) else next(given) for x in shown]
            )
            pieces = (text, *(x for x in pieces[2:] if isinstance(x, ops.Spacing)))
        for piece in pieces:
            if isinstance(piece, Value):
                parts.append(cursor.value(next(given)))
            elif isinstance(piece, str):
                parts.append(cursor.text(piece))
            else:
                parts.append(cursor.zone() if piece is ops.Spacing.ZONE else cursor.newline())
        return "".join(parts)


def in_block_order(records: Iterable[PrintRecord]) -> list[PrintRecord]:
    """Those of one block keep the order given."""
    return sorted(records, key=lambda record: record.block)


def write_prints(records: Iterable[PrintRecord], overflowed: bool = False) -> None:
    """Print one launch's records, which are in block order. None is read after the cut."""
    transcript = Transcript()
    for record in records:
        transcript.add(record.op, record.values)
        if transcript.is_cut:
            break
    if overflowed:
        transcript.cut()
