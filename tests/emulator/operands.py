"""What decoders share: their table, and closures that read and write operands.

A decoder takes an `Instruction` and returns a step, which is a function of a warp. A register's
vector is replaced and never changed, so a move is the copy of a reference.
"""

import re
import struct
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tests.emulator.faults import Fault, require
from tests.emulator.numbers import LANES, PRED, SIGNED, TYPES, U32, U64, UNSIGNED
from tests.emulator.parse import Register, Symbol, split_operands


class Decoder(NamedTuple):
    decode: Callable
    words: frozenset[str]  # the modifiers that it understands, types aside
    collective: bool  # the warp's lanes run it together
    waits: bool  # it may leave the lanes waiting


DECODERS = {}
_SHAPE = re.compile(r"m\d+n\d+(k\d+)?")


def decodes(names, words="", collective=False, waits=False):
    """Registers a decoder for opcodes, each of which may include its first modifiers."""

    def register(decode):
        for name in names.split():
            known = frozenset(words.split() + name.split("."))
            DECODERS[name] = Decoder(decode, known, collective, waits)
        return decode

    return register


def decoder_of(instruction):
    words = instruction.words
    for count in range(len(words), -1, -1):
        if decoder := DECODERS.get(".".join([instruction.opcode, *words[:count]])):
            for word in words:
                known = word in decoder.words or word in TYPES or _SHAPE.fullmatch(word)
                require(known or word.startswith(("L1::", "L2::")), f"unknown modifier .{word}")
            return decoder
    raise Fault(f"unknown instruction {instruction.opcode}")


def types_of(instruction):
    return [TYPES[word] for word in instruction.words if word in TYPES]


def word_among(instruction, choices, default=None):
    return next((word for word in instruction.words if word in choices), default)


def elements(operand):
    """The parts of {a, b}, or an operand alone."""
    return split_operands(operand[1:-1]) if operand[0] == "{" else [operand]


def literal(text):
    """An integer, or the bits of a float."""
    if text[:2].lower() in ("0f", "0d"):
        return int(text[2:], 16)
    return int(text.rstrip("U"), 0)


_SPECIAL = {
    "%tid.x": lambda w: LANES + 32 * w.number,
    "%ntid.x": lambda w: 32 * len(w.cta.warps),
    "%laneid": lambda w: LANES,
    "%warpid": lambda w: w.number,
    "%ctaid.x": lambda w: w.cta.number,
    "%nctaid.x": lambda w: w.launch.blocks,
    "%clusterid.x": lambda w: w.cta.number // w.launch.cluster_size,
    "%nclusterid.x": lambda w: w.launch.blocks // w.launch.cluster_size,
    "%cluster_ctarank": lambda w: w.cta.rank,
    "%cluster_ctaid.x": lambda w: w.cta.rank,
    "%cluster_nctarank": lambda w: w.launch.cluster_size,
    "%cluster_nctaid.x": lambda w: w.launch.cluster_size,
    "%lanemask_lt": lambda w: (1 << LANES) - 1,
    "%lanemask_eq": lambda w: 1 << LANES,
    "%dynamic_smem_size": lambda w: w.launch.program.shared_bytes,
    "%clock": lambda w: w.launch.executed,
    "%clock64": lambda w: w.launch.executed,
    "%globaltimer": lambda w: time.monotonic_ns(),
    **{f"%{name}.{axis}": lambda w: 0 for name in ("tid", "ctaid") for axis in "yz"},
    **{f"%{name}.{axis}": lambda w: 1 for name in ("ntid", "nctaid") for axis in "yz"},
}


def _constant(number, kind):
    bits = np.full(32, number & (1 << kind.bits) - 1, UNSIGNED[kind.bits])
    value = kind.decode(bits) if kind.decode else bits
    return lambda w: value


def reader(instruction, text, kind):
    """A function from a warp to the operand's numbers."""
    if text[0] == "!":
        plain = reader(instruction, text[1:], PRED)
        return lambda w: ~plain(w)
    if text[0].isdigit() or text[0] == "-":
        if "." in text:
            text = "0f" + struct.pack(">f" if kind.bits == 32 else ">d", float(text)).hex()
        return _constant(literal(text), kind)
    found = instruction.scope.find(text)
    if isinstance(found, Register):
        return _register_reader(instruction, found, kind)
    if isinstance(found, Symbol) and found.space != "shared":
        return _constant(found.address, kind)
    value = (lambda w: w.cta.window + found.address) if found else _SPECIAL.get(text)
    require(value, f"unknown operand {text}")
    return lambda w: np.broadcast_to(value(w), 32).astype(kind.element)


def _check_width(instruction, register, kind):
    may_be_wider = instruction.opcode in ("ld", "st", "cvt") and register.bits > kind.bits
    require(may_be_wider, f"a register of {register.bits} bits is used as .{kind.name}")


def _register_reader(instruction, register, kind):
    index, decode = register.index, kind.decode
    if register.bits == kind.bits:
        return (lambda w: decode(w.registers[index])) if decode else lambda w: w.registers[index]
    _check_width(instruction, register, kind)
    raw, decode = UNSIGNED[kind.bits], decode or np.asarray
    return lambda w: decode(w.registers[index].astype(raw))


def writer(instruction, text, kind):
    """A function that puts numbers into the running lanes of a warp's register."""
    if text == "_":
        return lambda w, value: None
    register = instruction.scope.find(text)
    require(isinstance(register, Register), f"{text} is not a register")
    index, raw, encode = register.index, np.dtype(UNSIGNED[register.bits]), kind.encode
    if register.bits != kind.bits:
        _check_width(instruction, register, kind)
        if kind.is_signed:
            encode = lambda x: x.astype(SIGNED[kind.bits])  # noqa: E731

    def write(w, value):
        if encode:
            value = encode(value)
        if value.dtype is not raw:
            value = value.astype(raw, copy=False)
        if w.mask is not None:
            value = np.where(w.mask, value, w.registers[index])
        w.registers[index] = value

    return write


def address_reader(instruction, operand):
    """A function from a warp to the int64 addresses of [base+offset]."""
    base, _, offset = operand.strip("[] ").replace(" ", "").partition("+")
    found = instruction.scope.find(base)
    narrow = isinstance(found, Register) and found.bits == 32
    read = reader(instruction, base, U32 if narrow else U64)
    offset = sum(map(literal, offset.split("+"))) if offset else 0
    if narrow:
        return lambda w: (read(w) + np.uint32(offset & 0xFFFFFFFF)).astype(np.int64)
    return lambda w: read(w).view(np.int64) + offset


def uniform(w, values, what):
    """The one value that the running lanes hold."""
    values = w.running(values)
    require((values == values[0]).all(), f"the lanes of a warp disagree on {what}")
    return int(values[0])


def elementwise(instruction, function, result, *kinds):
    """The step of `d, a, b, ...` for a function of vectors."""
    target, *sources = instruction.operands
    require(len(sources) == len(kinds), f"{len(kinds) + 1} operands were expected")
    write = writer(instruction, target, result)
    reads = [reader(instruction, text, kind) for text, kind in zip(sources, kinds, strict=True)]
    if len(reads) == 2:
        a, b = reads
        return lambda w: write(w, function(a(w), b(w)))
    return lambda w: write(w, function(*[read(w) for read in reads]))
