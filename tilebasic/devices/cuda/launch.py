"""Puts the launch of a `Program` on a tape: its grid, its tensor maps and its parameters.

Sizes here may be `Symbol`s. A Python `if` on one splits the sizes between two tapes, so that is
kept for rare cases, and `compute("select", ...)` chooses among the common ones.
"""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tilebasic.devices.base import Executable
from tilebasic.devices.cuda.driver import (
    ENCODE,
    LAUNCH,
    TENSOR_MAP_BYTES,
)
from tilebasic.devices.cuda.program import Program, TensorMap
from tilebasic.devices.tape import Tape
from tilebasic.errors import TileBasicError
from tilebasic.ir.core import Kernel
from tilebasic.ir.evaluate import evaluate_formula
from tilebasic.ir.symbols import Integer, Symbol, compute, pinned, word_of
from tilebasic.semantics.dtypes import F32, I64, DType

MAX_BLOCKS = 2**31 - 1
_LIGHT_BLOCK = 256  # threads
_SEVERAL_WAVES = 16384  # CUDA blocks, even of one warp on the largest GPU
LOW_HALF = (1 << 32) - 1
_SMALL_PRIMES = (2, 3, 5, 7, 11, 13)

# From cuda.h. A launch attribute is an id and then 8 words for its value.
CLUSTER_DIMENSION, PROGRAMMATIC_STREAM_SERIALIZATION, ATTRIBUTE_WORDS = 4, 6, 9
ELEMENT_TYPES = {1: 0, 2: 1, 4: 2, 8: 4}  # the unsigned CUtensorMapDataType of each size
NUMBER_TYPES = {"FLOAT16": 6, "FLOAT32": 7, "BFLOAT16": 9, "TFLOAT32": 11}
PREFETCH_BIT = 1 << 21  # in a tensor map's second word
SWIZZLES = {0: 0, 32: 1, 64: 2, 128: 3}
L2_PROMOTION_128B = 2


class Loaded(NamedTuple):
    """What a launch needs of the GPU that the program is loaded on."""

    function: Integer  # its CUfunction
    resident_blocks: Callable[[int], Integer]  # how many run at once, in clusters of a size
    status: Integer  # the address of the launch's `Status`
    number: Integer  # of the launch
    spare: Integer  # any valid address
    zeros_for: Callable[[TensorMap], Integer]  # the address of 16 bytes that stand for no elements


class GpuLaunch(Executable):
    kernel: Kernel
    program: Program

    @abstractmethod
    def call_driver(self, tape: Tape, function: str, *arguments: Integer) -> None:
        """Put the call on the tape, with what is to happen if it fails."""

    def record_launch(
        self,
        tape: Tape,
        loaded: Loaded,
        grid: Sequence[Integer],
        pointers: Sequence[Integer],
        scalars: Sequence[Any],
    ) -> None:
        """The grid is not empty."""
        specs = self.program.tensor_maps
        maps = [self._tensor_map(tape, loaded, spec, pointers, scalars) for spec in specs]
        dtypes = (scalar.value.dtype for scalar in self.kernel.scalars)
        values = [*pointers, *map(_low_bytes, scalars, dtypes), loaded.status, loaded.number]
        first = tape.block(values)
        table = tape.block([*maps, *map(tape.address, range(first, first + len(values)))])
        configuration = self._configuration(tape, *self._cuda_grid(loaded.resident_blocks, grid))
        self.call_driver(tape, LAUNCH, configuration, loaded.function, tape.address(table), 0)

    def _configuration(self, tape: Tape, blocks: Integer, cluster: Integer) -> Symbol:
        """The cluster's attribute comes last, so the count can leave it out."""
        early = [_attribute(PROGRAMMATIC_STREAM_SERIALIZATION, 1)] * self.program.starts_early
        words = [x for each in (*early, cluster_attribute(cluster)) for x in each]
        count = len(early) + compute("lt", 1, cluster)
        attributes = tape.address(tape.block(words))
        fields = [*launch_sizes(self.program, blocks), tape.stream, attributes, count]
        return tape.address(tape.block(fields))

    def _cuda_grid(
        self, resident: Callable[[int], Integer], grid: Sequence[Integer]
    ) -> tuple[Integer, Integer]:
        """How many CUDA blocks to launch, and how many of them make a cluster."""
        program = self.program
        total: Any = math.prod(grid)
        if program.merged > 1:
            total = -(-total // program.merged)
        if (self.kernel.threads or program.cubin) and total > MAX_BLOCKS:
            message = f"the grid of {self.kernel.name} has {total:,} blocks"
            whose = "a Tile IR" if program.cubin else "a thread"
            raise TileBasicError(f"{message}, and {whose} kernel's may have {MAX_BLOCKS:,}")
        # A cluster takes about a microsecond longer to start, which one wave does not win back.
        is_long = compute("lt", resident(1), total) if program.persistent else 1
        limit, cluster = resident(1) if program.persistent else MAX_BLOCKS, 1
        if program.cluster_axis is not None:
            is_even = compute("eq", grid[program.cluster_axis] & 1, 0)
            is_paired = is_long & is_even & compute("lt", 0, resident(2))
            cluster = 1 + is_paired
            limit = (
                compute("select", is_paired, resident(2), limit) if program.persistent else limit
            )
        # The fewest that need no more waves: idle SMs leave power for the others' clocks.
        waves = -(-total // (limit // cluster * cluster))
        blocks = -(-total // (waves * cluster)) * cluster
        if program.threads <= _LIGHT_BLOCK:  # it waits for memory, which each SM helps to read
            blocks = compute("min", total, limit // cluster * cluster)
        if program.repeats > 1:
            fewer = compute("max", -(-total // program.repeats), _SEVERAL_WAVES)
            blocks = compute("min", blocks, fewer)
        if program.uneven_axis is None:
            return blocks, cluster
        # With no factor in common, each CUDA block meets every kind of pair in turn.
        most = resident(1) if program.persistent else MAX_BLOCKS
        coprime = _coprime_up_to(most, (grid[program.uneven_axis] + 1) // 2)
        return compute("select", is_long, coprime, blocks), compute("select", is_long, 1, cluster)

    def _tensor_map(
        self,
        tape: Tape,
        loaded: Loaded,
        spec: TensorMap,
        pointers: Sequence[Integer],
        scalars: Sequence[Any],
    ) -> Symbol:
        offset, *extents = (
            evaluate_formula(x, self.kernel, scalars) for x in (spec.offset, *spec.extents)
        )
        size, rank = spec.dtype.size, len(extents)
        start = pointers[spec.array] + offset * size
        # An empty array may have no address, and TMA needs one even for a box that is outside.
        start = compute("select", compute("eq", start, 0), loaded.spare, start)
        if any(extent <= 0 for extent in extents):
            start, extents = loaded.zeros_for(spec), [1] * rank
        # An axis of one element is never stepped along, and may have come with any stride.
        strides = (evaluate_formula(stride, self.kernel, scalars) for stride in spec.strides)
        steps = [
            compute("select", compute("lt", 1, extent), stride, 16 // size) * size
            for extent, stride in zip(extents[1:], strides, strict=True)
        ]
        gaps = spec.steps or (1,) * rank
        reach = [n * gap for n, gap in zip(spec.box, gaps, strict=True)]
        lists = extents, [*steps, 0], _halves(reach), _halves(gaps)
        encoded: Symbol = (tape.address(tape.block([], TENSOR_MAP_BYTES // 8 + 7)) + 63) & -64
        self.call_driver(
            tape,
            ENCODE,
            *(encoded, NUMBER_TYPES.get(spec.number_type, ELEMENT_TYPES[size]), rank, start),
            *(tape.address(tape.block(words)) for words in lists),
            *(0, SWIZZLES[spec.swizzle], L2_PROMOTION_128B, 0),
        )
        if spec.prefetches:  # NVIDIA's advice for Blackwell, which otherwise faults on small arrays
            tape.store(encoded + 8, tape.load(encoded + 8) & ~PREFETCH_BIT)
        return encoded


def _low_bytes(number: Any, dtype: DType) -> Integer:
    """A scalar as the kernel's parameter holds it."""
    if isinstance(number, Symbol) and not (dtype.is_float and dtype.is_narrow):
        bits: Integer = compute("f32_bits", number) if dtype is F32 else number
        return bits
    with np.errstate(over="ignore"):
        held = np.asarray(pinned(number), dtype.numpy)
    return word_of(int.from_bytes(held.tobytes(), "little"), I64)


def launch_sizes(program: Program, blocks: Integer) -> list[Integer]:
    """The start of a CUlaunchConfig. The stream, the attributes' address and their count follow."""
    return _halves([blocks, 1, 1, program.threads, 1, 1, program.shared_bytes])


def cluster_attribute(size: Integer) -> list[Integer]:
    return _attribute(CLUSTER_DIMENSION, *_halves([size, 1, 1]))


def _attribute(*words: Integer) -> list[Integer]:
    return [*words, *[0] * (ATTRIBUTE_WORDS - len(words))]


def _halves(fields: Sequence[Integer]) -> list[Integer]:
    """32-bit fields, two to a word."""
    return [low | high << 32 for low, high in zip(fields[::2], (*fields[1::2], 0), strict=False)]


def _coprime_up_to(most: Integer, number: Integer) -> Integer:
    """The greatest of the last few counts up to `most` with no small factor of the number's."""
    best = most
    for count in (compute("max", most - less, 1) for less in range(7, -1, -1)):
        shared = compute("eq", number % count, 0) & compute("lt", 1, count)
        for prime in _SMALL_PRIMES:
            divides = compute("eq", count % prime, 0)
            shared = shared | compute("select", divides, compute("eq", number % prime, 0), 0)
        best = compute("select", shared, best, count)
    return best
