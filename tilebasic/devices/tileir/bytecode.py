"""Writes a module with one entry point in Tile IR's bytecode.

Nearly everything is a varint. An op is its opcode, its result types, its attributes, its operands
and then its regions. Types, strings and constants are places in tables, and values are numbered in
order of definition. If type 4 is `tile<8xf32>`, this op is the bytes 02 04 00 00 05 06:

    %7 = addf %5, %6 : tile<8xf32>      opcode, type, no flags, round to nearest, operands

The format is described in NVIDIA's cuda-tile repository.
"""

import struct
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import IntEnum

VERSION = 13, 4
_MAGIC = b"\x7fTileIR\0"
_STRINGS, _FUNCTIONS, _DEBUG, _CONSTANTS, _TYPES, _GLOBALS = range(1, 7)  # the sections
_IS_ALIGNED, _FILLER = 0x80, b"\xcb"
_ENTRY_WITH_HINTS = 6
_UNIT, _FILE, _LOCATION, _SUBPROGRAM = 1, 2, 4, 5  # the debug attributes


class Opcode(IntEnum):
    ABSF, ABSI, ADDF, ADDI, ANDI = range(5)
    ASSUME, ATOMIC_CAS, ATOMIC_RMW, BITCAST, BREAK, BROADCAST, CAT, CEIL, CMPF, CMPI = range(6, 16)
    CONSTANT, CONTINUE, COS, COSH, DIVF, DIVI = range(16, 22)
    EXP, EXP2 = 23, 24
    EXTI, EXTRACT, FLOOR, FMA, FOR, FTOF, FTOI = range(37, 44)
    GET_GLOBAL, GET_TILE_BLOCK_ID, IF, INT_TO_PTR = 44, 48, 50, 51
    IOTA, ITOF, JOIN_TOKENS, LOAD_PTR, LOAD_VIEW, LOG, LOG2, LOOP = range(58, 66)
    MAKE_PARTITION_VIEW, MAKE_TENSOR_VIEW, MAKE_TOKEN, MAXF, MAXI, MINF, MINI = range(66, 73)
    MMAF, MMAI, MULF = 73, 74, 76
    MULI, NEGF, NEGI, OFFSET, ORI, PERMUTE, POW = range(78, 85)
    PTR_TO_INT, PTR_TO_PTR, REDUCE, REMF, REMI, RESHAPE, RETURN, RSQRT, SCAN = range(86, 95)
    SELECT, SHLI, SHRI, SIN, SINH, SQRT, STORE_PTR, STORE_VIEW, SUBF, SUBI = range(95, 105)
    TAN, TANH, TRUNCI, XORI, YIELD, ATAN2 = range(105, 111)
    MMAF_SCALED, MAKE_STRIDED_VIEW = 114, 116


# Those whose result types are preceded by their count.
_COUNTED = {
    Opcode[name]
    for name in (
        *("BREAK", "CONTINUE", "RETURN", "YIELD", "FOR", "IF", "LOOP", "REDUCE", "SCAN"),
        *("EXTRACT", "JOIN_TOKENS", "LOAD_VIEW", "STORE_VIEW", "MAKE_TENSOR_VIEW"),
    )
}


class TypeTag(IntEnum):
    I1, I8, I16, I32, I64, F16, BF16, F32, TF32, F64, F8E4M3, F8E5M2 = range(12)
    POINTER, TILE, TENSOR_VIEW, PARTITION_VIEW, FUNCTION, TOKEN, F8E8M0 = range(12, 19)
    STRIDED_VIEW = 21


class AttributeTag(IntEnum):
    INTEGER, FLOAT, BOOL = 1, 2, 3
    DIV_BY, DICTIONARY, HINTS, BOUNDED = 8, 10, 11, 12


@dataclass(frozen=True)
class Numbered:
    """An SSA value."""

    number: int


# An integer is a varint, a sequence is preceded by its length, and bytes are encoded already.
Field = int | bytes | Numbered | Sequence["Field"]


def encode(*fields: Field) -> bytes:
    out = bytearray()
    for each in fields:
        if isinstance(each, bytes):
            out += each
        elif isinstance(each, Sequence):
            out += encode(len(each), *each)
        else:
            number = each.number if isinstance(each, Numbered) else each
            while number > 0x7F:
                out.append(number & 0x7F | 0x80)
                number >>= 7
            out.append(number)
    return bytes(out)


def signed(number: int) -> int:
    """Zigzag: 0, -1, 1 and -2 become 0, 1, 2 and 3."""
    return ~(number << 1) if number < 0 else number << 1


def fixed(width: int, numbers: Iterable[int]) -> list[bytes]:
    """Integers of `width` bytes each."""
    return [number.to_bytes(width, "little", signed=True) for number in numbers]


class Table(dict[bytes, int]):
    """Gives each distinct entry its place."""

    def __missing__(self, entry: bytes) -> int:
        self[entry] = len(self)
        return self[entry]

    def add(self, *fields: Field) -> int:
        return self[encode(*fields)]

    def encoded(self, width: int) -> bytes:
        out, offset = _padded(encode(len(self)), width), 0
        for entry in self:
            out += offset.to_bytes(width, "little")
            offset += len(entry)
        return out + b"".join(self)


def _padded(data: bytes, alignment: int) -> bytes:
    return data + _FILLER * (-len(data) % alignment)


@dataclass
class Region:
    argument_types: Sequence[int]
    arguments: list[int]
    ops: list[bytes] = field(default_factory=list)
    lines: list[int] = field(default_factory=list)  # of its ops at any depth, each before its own


class ModuleWriter:
    def __init__(self) -> None:
        self.strings, self.types, self.constants = Table(), Table(), Table()
        self.globals: list[bytes] = []
        self.line = 0  # of the ops to come, or 0 for none
        self._region = Region((), [])
        self._next_number = 0

    def _new_numbers(self, count: int) -> list[int]:
        self._next_number += count
        return list(range(self._next_number - count, self._next_number))

    @contextmanager
    def region(self, argument_types: Sequence[int]) -> Iterator[Region]:
        """Its values' numbers are used again after it."""
        outer, first, line = self._region, self._next_number, self.line
        self._region = Region(argument_types, self._new_numbers(len(argument_types)))
        yield self._region
        self._region, self._next_number, self.line = outer, first, line

    def op(
        self, opcode: Opcode, types: Sequence[int], *fields: Field, regions: Sequence[Region] = ()
    ) -> list[int]:
        """Appends an op to the current region, and gives its results' numbers."""
        results = encode(types) if opcode in _COUNTED else encode(*types)
        bodies = [encode(1, region.argument_types, region.ops) for region in regions]
        self._region.ops.append(encode(opcode, results, *fields, bodies or b""))
        self._region.lines += [self.line, *(line for region in regions for line in region.lines)]
        return self._new_numbers(len(types))

    def hints(self, **hints: int) -> bytes:
        """Optimisation hints, for any architecture."""
        integer = encode(AttributeTag.INTEGER, self.types.add(TypeTag.I32))
        entries = [
            encode(
                self.strings[name.encode()], AttributeTag.BOOL if type(x) is bool else integer, x
            )
            for name, x in hints.items()
        ]
        return encode(1, self.strings[b"default"], AttributeTag.DICTIONARY, entries)

    def finish(self, name: str, body: Region, hints: bytes) -> bytes:
        symbol, code = self.strings[name.encode()], b"".join(body.ops)
        signature = self.types.add(TypeTag.FUNCTION, body.argument_types, [])
        has_lines = any(body.lines)
        head = encode(symbol, signature, _ENTRY_WITH_HINTS, has_lines, AttributeTag.HINTS, hints)
        sections = [
            (_FUNCTIONS, 8, encode(1, head, len(code), code)),
            *([(_GLOBALS, 4, encode(self.globals))] if self.globals else []),
            (_CONSTANTS, 8, self.constants.encoded(8)),
            *([(_DEBUG, 8, _debug_section(symbol, body.lines))] if has_lines else []),
            (_TYPES, 4, self.types.encoded(4)),
            (_STRINGS, 4, self.strings.encoded(4)),
        ]
        out = _MAGIC + struct.pack("<BBH", *VERSION, 0)
        for tag, alignment, content in sections:
            heading = bytes([tag | _IS_ALIGNED]) + encode(len(content), alignment)
            out = _padded(out + heading, alignment) + content
        return out + b"\0"


def _debug_section(name: int, lines: Sequence[int]) -> bytes:
    """A location for the entry point, and for each op. The file has the entry point's name."""
    table = Table()

    def attribute(*fields: Field) -> int:
        return table.add(*fields) + 1

    file = attribute(_FILE, name, name)
    scope = attribute(_SUBPROGRAM, file, 0, name, name, attribute(_UNIT, file), 0)
    places = [attribute(_LOCATION, scope, name, line, 0) for line in (0, *lines)]
    heading = _padded(_padded(encode(1), 4) + bytes(4) + encode(len(places)), 8)
    return heading + b"".join(fixed(8, places)) + table.encoded(4)
