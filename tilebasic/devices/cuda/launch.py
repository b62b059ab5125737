"""Puts the launch of a `Program` on a tape: its grid, its tensor maps and its parameters.

Sizes here may be `Symbol`s. A Python `if` on one splits the sizes between two tapes, so that is
kept for rare cases, and `compute("select", ...)` chooses among the common ones.
"""

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tilebasic.devices.base import ArrayRef, Executable
from tilebasic.devices.cuda.driver import (
    ENCODE,
    IS_CAPTURING,
    LAUNCH,
    TENSOR_MAP_BYTES,
    Driver,
    LoadedProgram,
)
from tilebasic.devices.cuda.memory import GpuAllocation
from tilebasic.devices.cuda.program import Program, TensorMap
from tilebasic.devices.cuda.status import Mailbox, Monitor
from tilebasic.devices.tape import FIRST_INPUT, Playback, Tape
from tilebasic.errors import TileBasicError
from tilebasic.ir import ops
from tilebasic.ir.core import Kernel, Number
from tilebasic.ir.evaluate import evaluate_formula, evaluate_grid
from tilebasic.ir.symbols import Integer, Symbol, compute, pinned, word_of
from tilebasic.semantics.dtypes import F32, I64, DType

MAX_BLOCKS = 2**31 - 1
_LIGHT_BLOCK = 256  # threads
_LOW_HALF = (1 << 32) - 1

# From cuda.h. A launch attribute is an id and then 8 words for its value.
CLUSTER_DIMENSION, PROGRAMMATIC_STREAM_SERIALIZATION, ATTRIBUTE_WORDS = 4, 6, 9
ELEMENT_TYPES = {1: 0, 2: 1, 4: 2, 8: 4}  # the unsigned CUtensorMapDataType of each size
NUMBER_TYPES = {"FLOAT16": 6, "FLOAT32": 7, "BFLOAT16": 9, "TFLOAT32": 11}
PREFETCH_BIT = 1 << 21  # in a tensor map's second word
SWIZZLES = {0: 0, 32: 1, 64: 2, 128: 3}
L2_PROMOTION_128B = 2


class _LaunchResources:
    """What a launch needs while it runs. When no tape holds it any more, it goes into `retired`."""

    def __init__(self, module: LoadedProgram, number: int, retired: list[Any]) -> None:
        self.module, self.number, self._retired = module, number, retired
        self.zeros: dict[TensorMap, GpuAllocation] = {}

    def __del__(self) -> None:
        self._retired.append((self.module, self.number, self.zeros))


class GpuExecutable(Executable):
    def __init__(
        self, kernel: Kernel, program: Program, driver: Driver, monitor: Monitor, retired: list[Any]
    ) -> None:
        self.kernel, self.program = kernel, program
        self._driver, self._monitor = driver, monitor
        self._module = driver.load(program)
        self._loaded = _LaunchResources(self._module, monitor.enrol(kernel), retired)
        self._prints = any(isinstance(op, ops.Print) for op in kernel.walk())
        self._may_stick = any(isinstance(op, ops.While) for op in kernel.walk())
        self._playback: Playback | None = None  # the last that `launch` needed

    def record(self, tape: Tape, arrays: Sequence[ArrayRef], scalars: Sequence[Any]) -> None:
        if self._prints:
            super().record(tape, arrays, scalars)
        else:
            self._record(tape, [array.pointer for array in arrays], scalars)

    def launch(
        self, arrays: Sequence[ArrayRef], scalars: Sequence[Number], stream: int = 0
    ) -> None:
        dtypes = [I64] * len(arrays) + [scalar.value.dtype for scalar in self.kernel.scalars]
        words = list(map(word_of, (*(array.pointer for array in arrays), *scalars), dtypes))
        playback = self._playback
        while playback is None or (frame := playback.check(words)) is None:
            tape = Tape(len(words))
            inputs = list(map(tape.input, range(FIRST_INPUT, tape.registers), words, dtypes))
            self._record(tape, inputs[: len(arrays)], inputs[len(arrays) :])
            playback = self._playback = tape.finish()
        if not self._prints:
            playback.run(frame, stream)
            return
        if self._driver.is_capturing(stream):
            message = f"{self.kernel.name} has a PRINT, so a CUDA graph cannot capture it"
            raise TileBasicError(message, self.kernel.span)
        with self._monitor.lock:
            playback.run(frame, stream)
            self._monitor.write_prints(self.kernel, stream)
        self._monitor.raise_failure()

    def _record(self, tape: Tape, pointers: Sequence[Integer], scalars: Sequence[Any]) -> None:
        monitor, stream = self._monitor, tape.stream
        mailbox = monitor.record_mailbox(tape)
        capturing = tape.block([0])  # the default stream never is
        self._call(tape, IS_CAPTURING, stream, tape.address(capturing), when=stream)
        is_capturing = tape.late(capturing)
        failed = tape.load(mailbox) & _LOW_HALF
        tape.stop(monitor.before_launch, self._loaded, is_capturing, when=failed | is_capturing)
        grid = evaluate_grid(self.kernel, scalars)
        if 0 in grid:
            return
        maps = [self._tensor_map(tape, m, pointers, scalars) for m in self.program.tensor_maps]
        dtypes = (scalar.value.dtype for scalar in self.kernel.scalars)
        values = [
            *pointers,
            *map(_low_bytes, scalars, dtypes),
            tape.load(mailbox + Mailbox.status.offset),
            monitor.record_number(tape, mailbox, self._loaded.number, grid),
        ]
        first = tape.block(values)
        table = tape.block([*maps, *map(tape.address, range(first, first + len(values)))])
        configuration = self._configuration(tape, *self._cuda_grid(grid))
        tape.store(ctypes.addressof(self._driver.has_other_streams), 1, when=stream)
        self._call(tape, LAUNCH, configuration, self._module.function, tape.address(table), 0)
        if self._may_stick:
            tape.store(ctypes.addressof(monitor.may_be_stuck), 1, when=compute("eq", stream, 0))

    def _call(self, tape: Tape, function: str, *arguments: Integer, when: Integer = 1) -> None:
        address = self._driver.address_of(function)
        # A launch blocks while the stream's queue is full.
        status = tape.call(address, *arguments, when=when, holds_gil=function != LAUNCH)
        tape.stop(self._driver.retry, function, arguments, when=status & _LOW_HALF)

    def _configuration(self, tape: Tape, blocks: Integer, cluster: Integer) -> Symbol:
        """A CUlaunchConfig. The cluster's attribute comes last, so the count can leave it out."""
        early = [[PROGRAMMATIC_STREAM_SERIALIZATION, 1]] * self.program.persistent
        attributes: list[Sequence[Integer]] = [
            *early,
            [CLUSTER_DIMENSION, *_halves([cluster, 1, 1])],
        ]
        words = [x for each in attributes for x in [*each, *[0] * (ATTRIBUTE_WORDS - len(each))]]
        sizes = [blocks, 1, 1, self.program.threads, 1, 1, self.program.shared_bytes]
        count = len(early) + compute("lt", 1, cluster)
        fields = [*_halves(sizes), tape.stream, tape.address(tape.block(words)), count]
        return tape.address(tape.block(fields))

    def _cuda_grid(self, grid: Sequence[Integer]) -> tuple[Integer, Integer]:
        """How many CUDA blocks to launch, and how many of them make a cluster."""
        program, resident = self.program, self._module.resident_blocks
        total: Any = math.prod(grid)
        if (self.kernel.threads or program.cubin) and total > MAX_BLOCKS:
            message = f"the grid of {self.kernel.name} has {total:,} blocks"
            whose = "a Tile IR" if program.cubin else "a thread"
            raise TileBasicError(f"{message}, and {whose} kernel's may have {MAX_BLOCKS:,}")
        # A cluster takes about a microsecond longer to start, which one wave does not win back.
        is_long = compute("lt", resident(1), total) if program.persistent else 1
        limit, cluster = resident(1) if program.persistent else MAX_BLOCKS, 1
        if program.cluster_axis is not None and resident(2) > 0:
            is_paired = is_long & compute("eq", grid[program.cluster_axis] & 1, 0)
            cluster = 1 + is_paired
            limit = (
                compute("select", is_paired, resident(2), limit) if program.persistent else limit
            )
        # The fewest that need no more waves: idle SMs leave power for the others' clocks.
        waves = -(-total // (limit // cluster * cluster))
        blocks = -(-total // (waves * cluster)) * cluster
        if program.threads <= _LIGHT_BLOCK:  # it waits for memory, which each SM helps to read
            blocks = compute("min", total, limit // cluster * cluster)
        if program.uneven_axis is None:
            return blocks, cluster
        # With no factor in common, each CUDA block meets every kind of pair in turn.
        most = resident(1) if program.persistent else MAX_BLOCKS
        coprime = _coprime_up_to(most, (grid[program.uneven_axis] + 1) // 2)
        return compute("select", is_long, coprime, blocks), compute("select", is_long, 1, cluster)

    def _tensor_map(
        self, tape: Tape, spec: TensorMap, pointers: Sequence[Integer], scalars: Sequence[Any]
    ) -> Symbol:
        offset, *extents = (
            evaluate_formula(x, self.kernel, scalars) for x in (spec.offset, *spec.extents)
        )
        size, rank = spec.dtype.size, len(extents)
        start = pointers[spec.array] + offset * size
        # An empty array may have no address, and TMA needs one even for a box that is outside.
        start = compute("select", compute("eq", start, 0), self._monitor.print_buffer, start)
        if any(extent <= 0 for extent in extents):
            start, extents = self._zeros_for(spec), [1] * rank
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
        self._call(
            tape,
            ENCODE,
            *(encoded, NUMBER_TYPES.get(spec.number_type, ELEMENT_TYPES[size]), rank, start),
            *(tape.address(tape.block(words)) for words in lists),
            *(0, SWIZZLES[spec.swizzle], L2_PROMOTION_128B, 0),
        )
        if spec.prefetches:  # NVIDIA's advice for Blackwell, which otherwise faults on small arrays
            tape.store(encoded + 8, tape.load(encoded + 8) & ~PREFETCH_BIT)
        return encoded

    def _zeros_for(self, spec: TensorMap) -> int:
        """Each map has its own, since a bulk store writes to them."""
        if spec not in self._loaded.zeros:
            zeros = self._loaded.zeros[spec] = GpuAllocation(self._driver, 16, 0)
            self._driver.zero(zeros.pointer, 16, 0)
            self._monitor.wait(0)
        return self._loaded.zeros[spec].pointer


def _low_bytes(number: Any, dtype: DType) -> Integer:
    """A scalar as the kernel's parameter holds it."""
    if isinstance(number, Symbol) and not (dtype.is_float and dtype.is_narrow):
        bits: Integer = compute("f32_bits", number) if dtype is F32 else number
        return bits
    with np.errstate(over="ignore"):
        held = np.asarray(pinned(number), dtype.numpy)
    return word_of(int.from_bytes(held.tobytes(), "little"), I64)


def _halves(fields: Sequence[Integer]) -> list[Integer]:
    """32-bit fields, two to a word."""
    return [low | high << 32 for low, high in zip(fields[::2], (*fields[1::2], 0), strict=False)]


def _coprime_up_to(most: int, number: Integer) -> Integer:
    """The greatest of the last few counts up to `most` that has no factor in common with it."""
    best: Integer = most
    for count in range(max(most - 7, 1), most + 1):
        shared: Integer = 0
        for factor in _prime_factors(count):
            shared = shared | compute("eq", number % factor, 0)
        best = compute("select", shared, best, count)
    return best


def _prime_factors(number: int) -> list[int]:
    least = next((n for n in range(2, math.isqrt(number) + 1) if number % n == 0), number)
    return [least, *_prime_factors(number // least)] if number > 1 else []
