"""What a kernel's code and the threads that run it agree on.

A kernel has two functions. `count(arguments)` gives the number of blocks, and
`run(member, arguments, first, stop)` runs a range of them in row-major order. The arguments are
8 bytes each: the arrays' addresses, then the scalars, with every float as an F64.
"""

import ctypes

PRINT_BYTES = 4 << 20  # of records, for each thread
MAX_BLOCKS = 1 << 62
DECLINED = -1  # what `try_launch` gives for a pool that is missing, taken or short of scratch
FUEL = 1 << 26  # work between two polls, in rough cycles
LOOP_LABEL = "tilebasic.loop."  # with a number after it, in the metadata of a scalar loop
VECTORISE = "; vectorise\n"  # the first line of a module that asks for all of LLVM's passes


def _words(*names: str) -> list[tuple[str, type[ctypes.c_int64]]]:
    return [(name, ctypes.c_int64) for name in names]


class Team(ctypes.Structure):
    """The threads of one launch. Padding keeps the fields that change often in lines apart."""

    _fields_ = (
        *_words("size", "members", "run", "arguments", "blocks"),
        *_words("spins"),  # how often a waiting thread looks before it sleeps
        *_words("limit"),  # no block from this one on need run: the lowest to fail, or -1 to stop
        *_words("invited", "python_state", "interrupted"),
        *_words("taken", "scratch_bytes"),  # whether a launch has it, and each member's scratch
        *_words("in_order"),  # whether each thread must take its blocks in rising order
        ("_padding_1", ctypes.c_int64 * 15),
        *_words("gate"),  # the launch's number, whether workers may join, and how many have
        ("_padding_2", ctypes.c_int64 * 15),
    )


class Member(ctypes.Structure):
    """One thread. The first is the one that launches."""

    _fields_ = (
        *_words("team", "scratch", "lock", "asleep"),
        # Code counts down `fuel` as it works, and below 0 calls `poll(member, block, in_while)`.
        # That gives new fuel, or less than 0 if the block is to be abandoned.
        *_words("fuel", "poll", "patience"),
        # A failed check leaves its block here (else -1), and its values at the start of `scratch`.
        *_words("failed", "site"),
        # `overflowed` is 1 more than the first block whose record did not fit, or 0.
        *_words("prints", "printed", "overflowed"),
        # `run` sets this to be called again, with an empty range, when there are no more blocks.
        *_words("has_totals"),
        ("_padding_1", ctypes.c_int64 * 11),
        *_words("next", "end"),  # the blocks of its part that nobody has taken
        ("_padding_2", ctypes.c_int64 * 6),
    )
