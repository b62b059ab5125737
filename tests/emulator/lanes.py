"""Exchanges between the lanes of a warp."""

import numpy as np

from tests.emulator.faults import require
from tests.emulator.numbers import LANES, PRED, U32, poison
from tests.emulator.operands import decodes, reader, types_of, writer

_POISON = poison(128).view(np.uint32)


def _ballot(flags):
    return np.packbits(flags, bitorder="little").view(np.uint32).repeat(32)


def _members(i):
    """A function that checks the member mask, which must name the whole warp."""
    read = reader(i, i.operands[-1], U32)
    if i.operands[-1].lower() in ("-1", "0xffffffff", "4294967295"):
        return lambda w: None
    return lambda w: require((read(w) == 0xFFFFFFFF).all(), "partial member masks are not emulated")


@decodes("shfl.sync", "up down bfly idx", collective=True)
def shuffle(i):
    mode, check = i.words[1], _members(i)
    target, _, flag = i.operands[0].partition("|")
    write, write_flag = writer(i, target.strip(), U32), writer(i, flag.strip() or "_", PRED)
    value, lane, control = (reader(i, text, U32) for text in i.operands[1:4])

    def sources(w):
        b, c = lane(w).astype(int) & 31, control(w).astype(int)
        segment = c >> 8 & 31
        first = LANES & segment
        limit = first | c & 31 & ~segment
        source = {"up": LANES - b, "down": LANES + b, "bfly": LANES ^ b}.get(mode)
        source = first | b & ~segment if source is None else source
        valid = source >= limit if mode == "up" else source <= limit
        return np.where(valid, source, LANES), valid

    fixed = sources(None) if all(text[0].isdigit() for text in i.operands[2:4]) else None

    def step(w):
        check(w)
        source, valid = fixed or sources(w)
        offered = value(w) if w.mask is None else np.where(w.mask, value(w), _POISON)
        write(w, offered.take(source))
        write_flag(w, valid)

    return step


@decodes("vote.sync", "all any uni ballot", collective=True)
def vote(i):
    mode, check = i.words[1], _members(i)
    read, write = reader(i, i.operands[1], PRED), writer(i, i.operands[0], *types_of(i))

    def step(w):
        check(w)
        if mode == "ballot":
            return write(w, _ballot(read(w) & w.lanes))
        votes = w.running(read(w))
        result = {"all": votes.all(), "any": votes.any(), "uni": votes.all() or not votes.any()}
        return write(w, np.full(32, result[mode]))

    return step


@decodes("bar.warp.sync", collective=True)
def converge(i):
    return _members(i)


@decodes("elect.sync", collective=True)
def elect(i):
    check, write = _members(i), writer(i, i.operands[0].removeprefix("_|"), PRED)

    def step(w):
        check(w)
        return write(w, LANES == 0)

    return step
